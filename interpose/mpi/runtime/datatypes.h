// The layouts of the datatypes that the program has used, by handle.
//
// A reused handle must never meet an old layout. So an attribute on each derived type tells when it
// is freed, through whichever binding (but see `prepare`). An operation in flight keeps its layout
// alive by itself.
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
  explicit Datatypes(const std::atomic<Comm>& private_comm);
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

  // Of a good type.
  ptrdiff_t extent_of(Datatype type) PINION_WITHOUT_LOCK;

  // The rest is for setup/type_constructors.cc, and for types that need not be committed.

  // Null unless the type has been used, learned or prepared.
  const FlatType* find_flat(Datatype type) const PINION_NEEDS_LOCK {
    const KnownType* known = find(type);
    if (known == nullptr) known = unused_.find(key_of(type));
    return known ? &known->flat() : nullptr;
  }

  // Flattens a type now, and keeps that. False if it cannot.
  bool learn(Datatype type) PINION_WITHOUT_LOCK;

  // Keeps the layout of a type that has just been made. That gets no attribute, which in Open MPI
  // costs as much as making the type: the caller will see it freed, and call `forget` before that.
  void prepare(Datatype type, FlatType flat) PINION_WITHOUT_LOCK;
  static void forget(Datatype type) PINION_WITHOUT_LOCK;

 private:
  static int on_free(Datatype type, int key, void* value, void* extra);
  bool native_accepts(Datatype type, int count) const;
  std::optional<FlatType> flatten(Datatype type) PINION_WITHOUT_LOCK;
  bool watch(Datatype type, const FlatType& flat) const;
  void keep(Datatype type, std::unique_ptr<KnownType> known, bool used) PINION_WITHOUT_LOCK;
  void erase(Datatype type) PINION_NEEDS_LOCK;

  const std::atomic<Comm>& private_comm_;
  int key_ = 0;
  std::atomic<bool> has_key_{true};
  PointerMap<KnownType> used_ PINION_GUARDED;
  PointerMap<KnownType> unused_ PINION_GUARDED;
};

}  // namespace pinion::mpi::PINION_ABI
