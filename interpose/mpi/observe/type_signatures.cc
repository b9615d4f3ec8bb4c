#include "interpose/mpi/observe/type_signatures.h"

#include <map>
#include <mutex>

#include "interpose/mpi/runtime/type_contents.h"

namespace pinion::mpi::PINION_ABI {
namespace {

using SharedSignature = std::shared_ptr<const check::Signature>;

// An attribute on each derived type tells when it is freed.
class KnownSignatures {
 public:
  KnownSignatures() { native.Type_create_keyval(never_copy<Datatype>, on_free, &key_, this); }

  std::optional<SharedSignature> find(Datatype type) {
    const std::lock_guard guard(mutex_);
    const auto found = by_handle_.find(key_of(type));
    return found == by_handle_.end() ? std::nullopt : std::optional(found->second);
  }

  void keep(Datatype type, SharedSignature signature) {
    if (!TypeEnvelope(type).predefined()) native.Type_set_attr(type, key_, nullptr);
    const std::lock_guard guard(mutex_);
    by_handle_[key_of(type)] = std::move(signature);
  }

 private:
  static int on_free(Datatype type, int, void*, void* self) {
    auto& known = *static_cast<KnownSignatures*>(self);
    const std::lock_guard guard(known.mutex_);
    known.by_handle_.erase(key_of(type));
    return kSuccess;
  }

  int key_ = 0;
  std::mutex mutex_;
  std::map<uint64_t, SharedSignature> by_handle_;
};

uint64_t bytes_in(Datatype type) {
  long long size = 0;
  native.Type_size_x(type, &size);
  return size;
}

// Every constructor but that of a struct only repeats its member. `budget` bounds the types
// visited. NOLINTNEXTLINE(misc-no-recursion)
std::optional<check::Signature> read_signature(Datatype type, int& budget) {
  if (--budget < 0) return std::nullopt;
  const TypeEnvelope envelope(type);
  if (envelope.predefined()) {
    std::array<char, 512> name{};  // Above MPI_MAX_OBJECT_NAME of every native MPI.
    int length = 0;
    if (envelope.combiner == Combiner::kNamed) native.Type_get_name(type, name.data(), &length);
    return check::Signature::of(name.data(), bytes_in(type));
  }
  TypeContents contents(type, envelope);
  const bool is_struct = contents.combiner == Combiner::kStruct;
  std::optional<check::Signature> whole;
  if (is_struct) {
    whole.emplace();
    const TypeContents::Integers lengths = contents.several(&TypeContents::count, contents.count());
    for (size_t i = 0; whole && i < lengths.size(); ++i) {
      const uint64_t bytes = lengths[i] * bytes_in(contents.member_handles[i]);
      if (bytes == 0) continue;
      const auto member = read_signature(contents.member_handles[i], budget);
      if (!member || !whole->append(*member, bytes)) whole.reset();
    }
  } else if (contents.member_handles.size() == 1) {
    whole = read_signature(contents.member_handles[0], budget);
  }
  for (Datatype& member : contents.member_handles) {
    if (!TypeEnvelope(member).predefined()) native.ask<Call::Type_free>(&member);
  }
  return whole;
}

}  // namespace

SharedSignature signature_of(Datatype type) {
  constexpr int kMostTypesVisited = 500;
  static auto& known = *new KnownSignatures;
  if (auto found = known.find(type)) return *found;
  int budget = kMostTypesVisited;
  auto read = read_signature(type, budget);
  SharedSignature signature = read ? std::make_shared<check::Signature>(std::move(*read)) : nullptr;
  known.keep(type, signature);
  return signature;
}

}  // namespace pinion::mpi::PINION_ABI
