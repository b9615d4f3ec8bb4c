// The device's physical memory: extents of one sparse file in memory, which has no name.
//
// Another process, or a dma-buf, holds an extent by a lock on its own opening of that file. The
// kernel drops the lock with the last descriptor or mapping, and until then the extent stays in
// use.
#pragma once

#include <sys/types.h>
#include <unistd.h>

#include <cstddef>
#include <memory>
#include <span>

#include "tests/fake_cuda/call.h"

namespace fake_cuda {

inline size_t page_size() { return sysconf(_SC_PAGESIZE); }
inline size_t round_up(size_t size, size_t unit) { return (size + unit - 1) / unit * unit; }

// Names a block to other processes.
struct BlockName {
  pid_t process;
  int descriptor;
  ino_t file;
  size_t offset;
  size_t size;
  unsigned long long id;

  bool operator==(const BlockName&) const = default;
};

// Whole pages, which start as zeros.
class Block {
 public:
  // Null if the device is out of memory.
  static std::shared_ptr<Block> create(size_t size);
  // Null if its owner has freed it.
  static std::shared_ptr<Block> open(const BlockName& name);

  Block(char* bytes, size_t size, bool foreign) : bytes_(bytes), size_(size), foreign_(foreign) {}
  Block(const Block&) = delete;
  Block& operator=(const Block&) = delete;
  ~Block();

  char* bytes() const { return bytes_; }
  size_t size() const { return size_; }
  unsigned long long id() const { return id_; }

  BlockName publish();

  // A descriptor that holds `size` bytes from `offset` of the blocks laid end to end, and whose
  // position is at the first of them. Negative if blocks would have to move, but are in use.
  static int export_range(std::span<Block* const> blocks, size_t offset, size_t size);

  // A lasting view of the blocks laid end to end, or null.
  static char* alias(std::span<Block* const> blocks);

 private:
  static bool make_adjacent(std::span<Block* const> blocks);

  char* bytes_;
  size_t size_;
  bool foreign_;
  bool published_ = false;
  bool aliased_ = false;
  unsigned long long id_ = new_id();
};

size_t free_memory();

}  // namespace fake_cuda
