// The layouts of the datatypes that the program has used, by handle.
//
// An attribute on each derived type tells when it is freed, through whichever binding, so a reused
// handle never meets an old layout. An operation in flight keeps its layout alive by itself.
#pragma once

#include "base/data/buffer.h"
#include "base/engine_lock.h"
#include "base/pointer_map.h"
#include "interpose/mpi/runtime/flatten.h"

namespace pinion::mpi::PINION_ABI {

class KnownType {
 public:
  explicit KnownType(const FlatType& flat);

  // Makes `buffer`, which has no layout yet, describe `count` elements at `data`.
  void describe(const void* data, size_t count, Buffer& buffer) const {
    buffer.size = count * size_;
    buffer.base = address_of(data) + offset_;
    if (!dense_) describe_scattered(data, count, buffer);
  }

  // The same for a type whose elements are one block; for any other, nothing.
  std::optional<Range> range_of(const void* data, size_t count) const {
    if (!dense_) return std::nullopt;
    return Range::of(pointer_to(address_of(data) + offset_), count * size_);
  }

  ptrdiff_t extent() const { return extent_; }

 private:
  void describe_scattered(const void* data, size_t count, Buffer& buffer) const;

  Layout::Ref layout_;
  ptrdiff_t extent_;
  size_t size_;
  ptrdiff_t offset_;
  bool dense_;  // Any number of elements are one block.
};

class Datatypes {
 public:
  enum class Verdict { kGood, kInvalid, kUnsupported };

  // Errors on `private_comm` must return.
  Datatypes(EngineLock& lock, const Comm& private_comm);
  Datatypes(const Datatypes&) = delete;
  Datatypes& operator=(const Datatypes&) = delete;
  ~Datatypes();

  // New derived types are then flattened on every use.
  void free_key();

  // Needs the engine's lock.
  const KnownType* find(Datatype type) const { return types_.find(key_of(type)); }

  // Like KnownType::describe, for a type that may be new. Takes the lock, and calls the native MPI.
  Verdict describe(const void* data, size_t count, Datatype type, Buffer& buffer);

 private:
  static int on_free(Datatype type, int key, void* value, void* extra);
  bool native_accepts(Datatype type, int count) const;

  EngineLock& lock_;
  const Comm& private_comm_;
  int key_ = 0;
  bool has_key_ = true;
  PointerMap<KnownType> types_;
};

}  // namespace pinion::mpi::PINION_ABI
