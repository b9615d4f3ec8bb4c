// The calls that make and free datatypes, under Open MPI.
//
// A type is usually flattened at its first use. But Open MPI's MPI_Type_get_contents returns a new
// copy of each derived member, so a struct with one member a thousand times would be flattened from
// a thousand copies. A struct is therefore flattened here, while its members' own handles are at
// hand, and so is every type that is made from one. So is a duplicate or a resized type, which
// shares its member's layout. But a large member that is used only once can wait: it may be of a
// file view, which Pinion never needs.

#include "interpose/mpi/abi/implement.h"
#include "interpose/mpi/runtime/runtime.h"

namespace pinion::mpi::PINION_ABI {
namespace {

bool is_large(Datatype type) {
  long long size = 0;
  native.Type_size_x(type, &size);
  return std::cmp_greater(size, 64 * kKiB);
}

// Null if a member cannot be flattened, or had better not be yet.
Layout::Ref struct_layout(int count, const int* lengths, const Aint* offsets,
                          const Datatype* members) {
  auto layout = std::make_shared<Layout>();
  layout->reserve(count);
  for (int i = 0; i < count;) {
    EngineGuard guard;
    for (const FlatType* member; i < count && (member = runtime->datatypes.find_flat(members[i]));
         ++i) {
      layout->append(offsets[i], member->layout, lengths[i], member->extent);
    }
    guard.unlock();
    if (i == count) break;
    const bool can_wait =
        is_large(members[i]) && std::count(members, members + count, members[i]) == 1;
    if (can_wait || !runtime->datatypes.learn(members[i])) return nullptr;
  }
  return layout;
}

int create_struct(int count, const int* lengths, const Aint* offsets, const Datatype* members,
                  Datatype* result) {
  Datatype made{};  // `result` may point to one of `members`.
  const int error = native.ask<Call::Type_create_struct>(count, lengths, offsets, members,
                                                         result ? &made : nullptr);
  if (error != kSuccess || result == nullptr) return error;
  if (runtime) {
    auto flat = with_layout(made, struct_layout(count, lengths, offsets, members));
    if (flat) runtime->datatypes.prepare(made, std::move(*flat));
  }
  *result = made;
  return kSuccess;
}

std::optional<FlatType> find_member(Datatype type) {
  const EngineGuard guard;
  const FlatType* flat = runtime->datatypes.find_flat(type);
  return flat ? std::optional(*flat) : std::nullopt;
}

void prepare_with_same_layout(Datatype made, Datatype handle) {
  auto member = find_member(handle);
  if (!member && !is_large(handle) && runtime->datatypes.learn(handle))
    member = find_member(handle);
  auto flat = member ? with_layout(made, std::move(member->layout)) : std::nullopt;
  if (flat) runtime->datatypes.prepare(made, std::move(*flat));
}

void prepare_if_member_is(Datatype made, Datatype handle) {
  const auto member = find_member(handle);
  auto flat = member && member->prepared ? flatten_around(made, *member) : std::nullopt;
  if (flat) runtime->datatypes.prepare(made, std::move(*flat));
}

// The new type is the last argument. The member comes just before it, or else first.
template <Call call>
int create_from_one(const Words& words) {
  constexpr size_t kLast = kCalls[index_of(call)].arguments - 1;
  const int error = [&]<size_t... each>(std::index_sequence<each...>) {
    return native.ask<call>(words[each]...);
  }
  (std::make_index_sequence<kLast + 1>());
  if (error != kSuccess || runtime == nullptr) return error;
  constexpr bool kKeepsLayout = call == Call::Type_dup || call == Call::Type_create_resized;
  const auto member = word_as<Datatype>(words[kKeepsLayout ? 0 : kLast - 1]);
  const Datatype made = *word_as<Datatype*>(words[kLast]);
  kKeepsLayout ? prepare_with_same_layout(made, member) : prepare_if_member_is(made, member);
  return kSuccess;
}

int free_type(Datatype* type) {
  if (type) Datatypes::forget(*type);
  return native.ask<Call::Type_free>(type);
}

template <Call... calls>
void set_type_constructors(CallTable& table) {
  (set<calls, create_from_one<calls>>(table), ...);
}

}  // namespace

void implement_type_constructors(CallTable& table) {
  using enum Call;
  if (!kCopiesMemberTypes) return;
  set<Type_free>(table, free_type);
  set<Type_create_struct>(table, create_struct);
  set_type_constructors<Type_create_resized, Type_dup, Type_contiguous, Type_vector,
                        Type_create_hvector, Type_indexed, Type_create_hindexed,
                        Type_create_indexed_block, Type_create_hindexed_block, Type_create_subarray,
                        Type_create_darray>(table);
}

}  // namespace pinion::mpi::PINION_ABI
