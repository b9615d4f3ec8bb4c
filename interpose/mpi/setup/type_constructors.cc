// The constructors of datatypes, under Open MPI.
//
// A type is usually flattened at its first use. But Open MPI's MPI_Type_get_contents returns a new
// copy of each derived member, so a struct with one member a thousand times would be flattened from
// a thousand copies. Such a struct is flattened here instead, while its members' own handles are at
// hand, and so is every type that is made from it.

#include <unordered_map>

#include "interpose/mpi/abi/implement.h"
#include "interpose/mpi/runtime/runtime.h"

namespace pinion::mpi::PINION_ABI {
namespace {

void prepare_struct(Datatype made, std::span<const Datatype> handles, const int* lengths,
                    const Aint* offsets) {
  struct Member {
    bool predefined;
    std::optional<FlatType> flat;
  };
  Datatypes& datatypes = runtime->datatypes;
  if (std::ranges::all_of(handles, is_predefined)) return;
  std::unordered_map<Datatype, Member> distinct;
  bool is_worth_it = false;
  for (const Datatype handle : handles) {
    const auto [entry, is_new] = distinct.try_emplace(handle);
    Member& member = entry->second;
    if (is_new) member = {is_predefined(handle), datatypes.find_prepared(handle)};
    is_worth_it = is_worth_it || member.flat || (!is_new && !member.predefined);
  }
  if (!is_worth_it) return;

  std::vector<const FlatType*> members;
  members.reserve(handles.size());
  for (const Datatype handle : handles) {
    std::optional<FlatType>& flat = distinct[handle].flat;
    if (!flat) flat = datatypes.flatten(handle);
    if (!flat) return;
    members.push_back(&*flat);
  }
  if (auto flat = flatten_struct(made, members, lengths, offsets)) {
    datatypes.prepare(made, std::move(*flat));
  }
}

int create_struct(int count, const int* lengths, const Aint* offsets, const Datatype* members,
                  Datatype* made) {
  // The program may give one variable as a member and for the result.
  const std::vector<Datatype> handles(members, members + (members ? std::max(count, 0) : 0));
  const int error = native.ask<Call::Type_create_struct>(count, lengths, offsets, members, made);
  if (error == kSuccess && runtime) prepare_struct(*made, handles, lengths, offsets);
  return error;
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
  const auto handle = word_as<Datatype>(words[call == Call::Type_create_resized ? 0 : kLast - 1]);
  const Datatype made = *word_as<Datatype*>(words[kLast]);
  const auto member = runtime->datatypes.find_prepared(handle);
  if (auto flat = member ? flatten_around(made, *member) : std::nullopt) {
    runtime->datatypes.prepare(made, std::move(*flat));
  }
  return kSuccess;
}

template <Call... calls>
void set_type_constructors(CallTable& table) {
  (set<calls, create_from_one<calls>>(table), ...);
}

}  // namespace

void implement_type_constructors(CallTable& table) {
  using enum Call;
  if (!kCopiesMemberTypes) return;
  set<Type_create_struct>(table, create_struct);
  set_type_constructors<Type_create_resized, Type_dup, Type_contiguous, Type_vector,
                        Type_create_hvector, Type_indexed, Type_create_hindexed,
                        Type_create_indexed_block, Type_create_hindexed_block, Type_create_subarray,
                        Type_create_darray>(table);
}

}  // namespace pinion::mpi::PINION_ABI
