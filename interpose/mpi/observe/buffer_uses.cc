#include "interpose/mpi/observe/buffer_uses.h"

namespace pinion::mpi::PINION_ABI {
namespace {

// The places of arguments. A buffer is followed by its count and its type, a rank by its tag.
struct Signature {
  static constexpr int kAbsent = -1;

  struct Half {
    int buffer_at = kAbsent;
    int rank_at = kAbsent;
  };

  Half send;
  Half receive;
  int comm_at = kAbsent;
  std::optional<Completion> ending;
};

constexpr auto kSignatures = [] {
  using enum Call;
  using enum Completion;
  std::array<Signature, kCalls.size()> all;
  all.fill({});  // With `all{}`, GCC 12 emits zeros for most entries that are not assigned below.
  const auto enter = [&](std::initializer_list<Call> calls, Signature signature) {
    for (const Call call : calls) all[index_of(call)] = all[index_of(large_form(call))] = signature;
  };
  enter({Send, Ssend, Bsend, Rsend}, {{0, 3}, {}, 5, kReturn});
  enter({Isend, Issend, Ibsend, Irsend}, {{0, 3}, {}, 5, kRequest});
  enter({Send_init, Ssend_init, Bsend_init, Rsend_init}, {{0, 3}, {}, 5, kPersistent});
  enter({Recv}, {{}, {0, 3}, 5, kReturn});
  enter({Irecv}, {{}, {0, 3}, 5, kRequest});
  enter({Recv_init}, {{}, {0, 3}, 5, kPersistent});
  enter({Sendrecv}, {{0, 3}, {5, 8}, 10, kReturn});
  enter({Isendrecv}, {{0, 3}, {5, 8}, 10, kRequest});
  enter({Sendrecv_replace}, {{0, 3}, {0, 5}, 7, kReturn});
  enter({Isendrecv_replace}, {{0, 3}, {0, 5}, 7, kRequest});
  enter({Mrecv}, {{}, {0}, Signature::kAbsent, kReturn});
  enter({Imrecv}, {{}, {0}, Signature::kAbsent, kRequest});
  return all;
}();

std::optional<BufferUse> half_of(const ObservedCall& call, Signature::Half half, Flow flow) {
  const int at = half.buffer_at;
  if (at == Signature::kAbsent) return std::nullopt;
  BufferUse use{flow, {}, std::nullopt, true};
  if (half.rank_at != Signature::kAbsent) {
    use.message = {call.get<int>(half.rank_at), call.get<int>(half.rank_at + 1),
                   call.get<Comm>(kSignatures[index_of(call.call)].comm_at)};
    if (use.message->rank == kProcNull) return std::nullopt;
  }
  const long long count =
      is_large_form(call.call) ? call.get<long long>(at + 1) : call.get<int>(at + 1);
  if (count < 0) return std::nullopt;
  const auto verdict = runtime->datatypes.describe(call.get<void*>(at), count,
                                                   call.get<Datatype>(at + 2), use.buffer);
  if (verdict == Datatypes::Verdict::kInvalid) return std::nullopt;
  use.described = verdict == Datatypes::Verdict::kGood;
  return use;
}

}  // namespace

std::optional<Completion> completion_of_buffers(Call call) {
  const Recipe& recipe = recipes[index_of(call)];
  if (recipe.shape) return recipe.ending;
  if (call == Call::Comm_idup || call == Call::Comm_idup_with_info) return Completion::kRequest;
  return kSignatures[index_of(call)].ending;
}

std::array<std::optional<BufferUse>, 2> messages_of(const ObservedCall& call) {
  const Signature& signature = kSignatures[index_of(call.call)];
  return {half_of(call, signature.send, Flow::kIn), half_of(call, signature.receive, Flow::kOut)};
}

std::vector<BufferUse> buffers_of(const ObservedCall& call) {
  std::vector<BufferUse> uses;
  for (auto& use : messages_of(call)) {
    if (use) uses.push_back(std::move(*use));
  }
  if (const Recipe& recipe = recipes[index_of(call.call)]; recipe.shape) {
    for (auto& [flow, buffer] : Invocation::list(recipe, {call.words.data(), call.last() + 1})) {
      uses.push_back({flow, std::move(buffer), std::nullopt});
    }
  }
  return uses;
}

}  // namespace pinion::mpi::PINION_ABI
