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
  explicit KnownType(FlatType flat);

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

  const FlatType& flat() const { return flat_; }

 private:
  void describe_scattered(const void* data, size_t count, Buffer& buffer) const;

  FlatType flat_;
  size_t size_;
  ptrdiff_t offset_;
  bool dense_;  // Any number of elements are one block.
};

class Datatypes {
 public:
  enum class Verdict { kGood, kInvalid, kUnsupported };

  // Errors on `private_comm` must return.
  explicit Datatypes(const Comm& private_comm);
  Datatypes(const Datatypes&) = delete;
  Datatypes& operator=(const Datatypes&) = delete;
  ~Datatypes();

  // New derived types are then flattened on every use.
  void free_key();

  // Null unless the type has been used, and so is committed.
  const KnownType* find(Datatype type) const PINION_NEEDS_LOCK {
    engine_lock.assert_held();
    return used_.find(key_of(type));
  }

  // Like KnownType::describe, for a type that may be new.
  Verdict describe(const void* data, size_t count, Datatype type, Buffer& buffer)
      PINION_WITHOUT_LOCK;

  // Of a good type. These two call the native MPI for one that is new.
  ptrdiff_t extent_of(Datatype type) PINION_WITHOUT_LOCK;
  std::optional<FlatType> flatten(Datatype type) PINION_WITHOUT_LOCK;

  // Keeps the layout of a type that has just been made, for its first use.
  void prepare(Datatype type, FlatType flat) PINION_WITHOUT_LOCK;
  std::optional<FlatType> find_prepared(Datatype type) PINION_WITHOUT_LOCK;

 private:
  static int on_free(Datatype type, int key, void* value, void* owner);
  bool native_accepts(Datatype type, int count) const;
  bool watch(Datatype type) const;

  const Comm& private_comm_;
  int key_ = 0;
  std::atomic<bool> has_key_{true};
  PointerMap<KnownType> used_ PINION_GUARDED;
  PointerMap<FlatType> prepared_ PINION_GUARDED;
};

}  // namespace pinion::mpi::PINION_ABI
