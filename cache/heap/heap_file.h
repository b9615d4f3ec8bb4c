// The file behind a rank's shared heap.
#pragma once

#include "base/shared_file.h"

namespace pinion::cache::heap {

// Where private memory gets transparent huge pages, and so where the heap should.
enum class HugePages { kNever, kWhereAdvised, kAlways };

class HeapFile {
 public:
  // Sparse, and of `size` bytes or as many as `ulimit -f` allows.
  static Result<HeapFile> create(size_t size);

  // -1 if the program has closed it, or put another file in its place.
  int descriptor() const { return shared_.address.is_of(shared_.file) ? shared_.file.get() : -1; }
  const FileAddress& address() const { return shared_.address; }
  void close_in_child();

  size_t size = 0;
  HugePages huge_pages = HugePages::kNever;
  bool lacks_huge_pages = false;  // Private memory gets them, and this file cannot.

 private:
  explicit HeapFile(SharedFile shared) : shared_(std::move(shared)) {}

  SharedFile shared_;
};

}  // namespace pinion::cache::heap
