#include "interpose/mpi/runtime/datatypes.h"

#include <mutex>

#include "interpose/mpi/native/native.h"

namespace pinion::mpi::PINION_ABI {
namespace {

// The tables that exist: at most one for the world and one for sessions.
constinit std::mutex tables_mutex;
constinit std::array<Datatypes*, 2> tables{};

}  // namespace

KnownType::KnownType(FlatType flat)
    : flat_(std::move(flat)),
      size_(flat_.layout->size()),
      offset_(flat_.layout->first_offset()),
      dense_(flat_.layout->contiguous() && flat_.extent == static_cast<ptrdiff_t>(size_)) {}

void KnownType::describe_scattered(const void* data, size_t count, Buffer& buffer) const {
  Layout::Ref whole = Layout::repeat(flat_.layout, count, flat_.extent);
  if (whole->contiguous()) return;
  buffer.base = address_of(data);
  buffer.layout = std::move(whole);
}

Datatypes::Datatypes(const std::atomic<Comm>& private_comm) : private_comm_(private_comm) {
  native.Type_create_keyval(never_copy<Datatype>, on_free, &key_, nullptr);
  const std::lock_guard guard(tables_mutex);
  *std::find(tables.begin(), tables.end(), nullptr) = this;
}

Datatypes::~Datatypes() {
  const std::lock_guard guard(tables_mutex);
  *std::find(tables.begin(), tables.end(), this) = nullptr;
  used_.for_each([](KnownType* type) { delete type; });
  unused_.for_each([](KnownType* type) { delete type; });
}

void Datatypes::free_key() {
  native.Type_free_keyval(&key_);
  has_key_ = false;
}

void Datatypes::erase(Datatype type) {
  delete used_.erase(key_of(type));
  delete unused_.erase(key_of(type));
}

void Datatypes::forget(Datatype type) {
  const std::lock_guard tables_guard(tables_mutex);
  const EngineGuard guard;
  for (Datatypes* table : tables) {
    if (table) table->erase(type);
  }
}

int Datatypes::on_free(Datatype type, int, void*, void*) {
  forget(type);
  return kSuccess;
}

// Whether the handle is good, and the type committed.
bool Datatypes::native_accepts(Datatype type, int count) const {
  return native.ask<Call::Send>(&count, count, type, kProcNull, 0, private_comm_.load()) ==
         kSuccess;
}

// Has `on_free` called for the type, if it can be freed. False if that cannot be arranged.
bool Datatypes::watch(Datatype type, const FlatType& flat) const {
  return flat.predefined || (has_key_ && native.Type_set_attr(type, key_, nullptr) == kSuccess);
}

void Datatypes::keep(Datatype type, std::unique_ptr<KnownType> known, bool used) {
  const EngineGuard guard;
  erase(type);  // Another thread may have flattened it meanwhile.
  (used ? used_ : unused_).insert(key_of(type), known.release());
}

Datatypes::Verdict Datatypes::describe(const void* data, size_t count, Datatype type,
                                       Buffer& buffer) {
  {
    const EngineGuard guard;
    if (const KnownType* known = find(type)) {
      known->describe(data, count, buffer);
      return Verdict::kGood;
    }
  }
  if (!native_accepts(type, 1)) {  // MPICH takes any type for an empty message.
    return count == 0 && native_accepts(type, 0) ? Verdict::kGood : Verdict::kInvalid;
  }
  {
    const EngineGuard guard;
    if (KnownType* known = unused_.erase(key_of(type))) {
      used_.insert(key_of(type), known);
      known->describe(data, count, buffer);
      return Verdict::kGood;
    }
  }
  auto flat = flatten(type);
  if (!flat) return Verdict::kUnsupported;
  auto known = std::make_unique<KnownType>(std::move(*flat));
  known->describe(data, count, buffer);
  if (watch(type, known->flat())) keep(type, std::move(known), true);
  return Verdict::kGood;
}

ptrdiff_t Datatypes::extent_of(Datatype type) {
  {
    const EngineGuard guard;
    if (const KnownType* known = find(type)) return known->flat().extent;
  }
  long long lower_bound = 0;
  long long extent = 0;
  native.Type_get_extent_x(type, &lower_bound, &extent);
  return extent;
}

std::optional<FlatType> Datatypes::flatten(Datatype type) {
  return PINION_ABI::flatten(type, [this](Datatype each) -> std::optional<FlatType> {
    const EngineGuard guard;
    const FlatType* flat = find_flat(each);
    return flat ? std::optional(*flat) : std::nullopt;
  });
}

bool Datatypes::learn(Datatype type) {
  auto flat = flatten(type);
  if (!flat || !watch(type, *flat)) return false;
  keep(type, std::make_unique<KnownType>(std::move(*flat)), false);
  return true;
}

void Datatypes::prepare(Datatype type, FlatType flat) {
  flat.prepared = true;
  keep(type, std::make_unique<KnownType>(std::move(flat)), false);
}

}  // namespace pinion::mpi::PINION_ABI
