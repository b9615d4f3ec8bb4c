#include "interpose/mpi/runtime/datatypes.h"

#include <mutex>

#include "interpose/mpi/native/native.h"

namespace pinion::mpi::PINION_ABI {
namespace {

// Types, and their attributes, outlive a table. There is one for the world and one for sessions.
constinit std::mutex tables_mutex;
constinit std::array<Datatypes*, 2> tables{};

}  // namespace

KnownType::KnownType(const FlatType& flat)
    : layout_(flat.layout),
      extent_(flat.extent),
      size_(layout_->size()),
      offset_(layout_->first_offset()),
      dense_(layout_->contiguous() && extent_ == static_cast<ptrdiff_t>(size_)) {}

void KnownType::describe_scattered(const void* data, size_t count, Buffer& buffer) const {
  Layout::Ref whole = Layout::repeat(layout_, count, extent_);
  if (whole->contiguous()) return;
  buffer.base = address_of(data);
  buffer.layout = std::move(whole);
}

Datatypes::Datatypes(EngineLock& lock, const Comm& private_comm)
    : lock_(lock), private_comm_(private_comm) {
  native.Type_create_keyval(never_copy<Datatype>, on_free, &key_, this);
  const std::lock_guard guard(tables_mutex);
  *std::find(tables.begin(), tables.end(), nullptr) = this;
}

Datatypes::~Datatypes() {
  const std::lock_guard guard(tables_mutex);
  *std::find(tables.begin(), tables.end(), this) = nullptr;
  types_.for_each([](KnownType* type) { delete type; });
}

void Datatypes::free_key() {
  native.Type_free_keyval(&key_);
  has_key_ = false;
}

int Datatypes::on_free(Datatype type, int, void*, void* owner) {
  const std::lock_guard tables_guard(tables_mutex);
  for (Datatypes* table : tables) {
    if (table == nullptr || table != owner) continue;
    const std::lock_guard guard(table->lock_);
    delete table->types_.erase(key_of(type));
  }
  return kSuccess;
}

// Whether the handle is good, and the type committed.
bool Datatypes::native_accepts(Datatype type, int count) const {
  return native.ask<Call::Send>(&count, count, type, kProcNull, 0, private_comm_) == kSuccess;
}

Datatypes::Verdict Datatypes::describe(const void* data, size_t count, Datatype type,
                                       Buffer& buffer) {
  {
    const std::lock_guard guard(lock_);
    if (const KnownType* known = find(type)) {
      known->describe(data, count, buffer);
      return Verdict::kGood;
    }
  }
  if (!native_accepts(type, 1)) {  // MPICH takes any type for an empty message.
    return count == 0 && native_accepts(type, 0) ? Verdict::kGood : Verdict::kInvalid;
  }
  const auto flat = flatten(type);
  if (!flat) return Verdict::kUnsupported;
  auto known = std::make_unique<KnownType>(*flat);
  known->describe(data, count, buffer);
  if (!flat->predefined && (!has_key_ || native.Type_set_attr(type, key_, nullptr) != kSuccess)) {
    return Verdict::kGood;
  }
  const std::lock_guard guard(lock_);
  delete types_.erase(key_of(type));  // Another thread may have flattened it meanwhile.
  types_.insert(key_of(type), known.release());
  return Verdict::kGood;
}

}  // namespace pinion::mpi::PINION_ABI
