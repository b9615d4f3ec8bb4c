// The numbers are the places of arguments.

#include "interpose/mpi/collectives/carried.h"

#include "interpose/mpi/runtime/waiting.h"
#include "transport/collectives/collectives.h"

namespace pinion::mpi::PINION_ABI::own {
namespace {

namespace algorithms = transport::collectives;
using algorithms::Kind;
using algorithms::Team;

void wait_for(const transport::Transfer& transfer) {
  wait_until([&] { return transfer.done(); });
}

// One call, on a communicator that may be Pinion's to serve.
class Collective {
 public:
  Collective(Call call, bool large, const Words& words, size_t comm_at)
      : call_(call), large_(large), words_(words), comm_at_(comm_at) {
    if (runtime == nullptr) return;
    const std::lock_guard guard(runtime->lock);
    communicator_ = runtime->communicators.find_carried(comm());
  }

  bool is_ours() const { return communicator_ != nullptr && communicator_->runs_collectives; }
  int rank() const { return communicator_->rank; }
  int size() const { return communicator_->members.size(); }
  bool has_rank(int other) const { return communicator_->has_rank(other); }

  template <class T>
  T get(size_t at) const {
    return word_as<T>(words_[at]);
  }
  long long count(size_t at) const { return large_ ? get<long long>(at) : get<int>(at); }
  Numbers numbers(size_t at) const { return {get<const void*>(at), large_}; }
  bool is_in_place(size_t at) const { return words_[at] == kInPlace; }

  // Some native MPIs refuse a call whose two buffers are one, and others let it pass. This tries it
  // on the native MPI with only this rank, where it could at most copy the buffer onto itself.
  bool native_refuses_alias(size_t output_at, std::optional<size_t> root_at = std::nullopt) const {
    Words alone = words_;
    alone[output_at] = alone[0];
    alone[comm_at_] = key_of(runtime->private_self());
    if (root_at) alone[*root_at] = 0;
    return call_native(call_, alone) != kSuccess;
  }

  template <class Algorithm>
  int run(Kind kind, Algorithm algorithm) const {
    Team team({runtime->engine, runtime->lock, process().pool, wait_for}, communicator_->context,
              communicator_->members, rank(), kind);
    runtime->lock.is_biased() ? counters.collectives.add() : counters.collectives.add_shared();
    algorithm(team);
    return team.failed() ? raise(team) : kSuccess;
  }

 private:
  int raise(const Team& team) const {
    if (team.failure) return raise_error(call_, comm(), error_for(*team.failure));
    const auto [from, size, room] = *team.truncated;
    const MessageFacts facts{MessageFacts::Role::kReceive, from, MessageFacts::kNoTag, size, room};
    return raise_error(call_, comm(), kErrTruncate, facts.describe());
  }

  Comm comm() const { return get<Comm>(comm_at_); }

  const Call call_;
  const bool large_;
  const Words& words_;
  const size_t comm_at_;
  const Communicator* communicator_ = nullptr;
};

// False for a bad argument.
bool describe(Buffer& buffer, uintptr_t data, long long count, Datatype type) {
  using Verdict = Datatypes::Verdict;
  const Verdict verdict = count < 0 || data == kInPlace
                              ? Verdict::kInvalid
                              : runtime->datatypes.describe(pointer_to(data), count, type, buffer);
  if (verdict == Verdict::kUnsupported) {
    fatal("a collective's datatype was made by a constructor that Pinion does not know");
  }
  return verdict == Verdict::kGood && (buffer.size == 0 || buffer.first_address() != 0);
}

// For a buffer that is followed by its count and its type.
bool describe(Buffer& buffer, const Collective& call, size_t at) {
  return describe(buffer, call.get<Word>(at), call.count(at + 1), call.get<Datatype>(at + 2));
}

long long extent_of(Datatype type) {
  {
    const std::lock_guard guard(runtime->lock);
    if (const KnownType* known = runtime->datatypes.find(type)) return known->extent();
  }
  long long lower_bound = 0;
  long long extent = 0;
  native.Type_get_extent_x(type, &lower_bound, &extent);
  return extent;
}

// One side of an all-to-all or an allgather. With displacements, the counts are an array too.
class Side {
 public:
  Side(const Collective& call, size_t at, bool displaced)
      : data_(call.get<Word>(at)),
        type_(call.get<Datatype>(at + (displaced ? 3 : 2))),
        each_(displaced ? 0 : call.count(at + 1)),
        counts_(displaced ? call.numbers(at + 1) : Numbers{}),
        offsets_(displaced ? call.numbers(at + 2) : Numbers{}) {
    if (displaced && (counts_.start == nullptr || offsets_.start == nullptr)) return;
    long long most = each_;
    for (int i = 0; displaced && i < call.size() && most >= 0; ++i) {
      most = counts_[i] < 0 ? -1 : std::max(most, counts_[i]);
    }
    // Under MPI_BOTTOM the displacements may be the addresses.
    if (!describe(largest_, displaced && data_ == 0 ? kCacheLine : data_, most, type_)) return;
    if (most > 0) extent_ = extent_of(type_);
    valid_ = true;
  }

  bool valid() const { return valid_; }
  bool empty() const { return largest_.size == 0; }

  Buffer operator()(int rank) const {
    Buffer block;
    if (counts_.start == nullptr) {
      block = largest_;
      block.base += rank * each_ * extent_;
    } else if (counts_[rank] > 0) {
      // The displacement comes last: under MPI_BOTTOM the sum could be MPI_IN_PLACE's value.
      runtime->datatypes.describe(pointer_to(data_), counts_[rank], type_, block);
      block.base += offsets_[rank] * extent_;
    }
    return block;
  }

 private:
  const uintptr_t data_;
  const Datatype type_;
  const long long each_;
  const Numbers counts_;
  const Numbers offsets_;
  Buffer largest_;
  long long extent_ = 0;
  bool valid_ = false;
};

std::optional<int> exchange_blocks(const Collective& call, size_t output_at, bool displaced) {
  if (!call.is_ours()) return std::nullopt;
  const bool in_place = call.is_in_place(0);
  const Side out(call, in_place ? output_at : 0, displaced);
  const Side in(call, output_at, displaced);
  if (!out.valid() || !in.valid()) return std::nullopt;
  if (!displaced && out.empty() && in.empty()) return kSuccess;
  const bool aliased = call.get<Word>(0) == call.get<Word>(output_at) && call.get<Word>(0) != 0 &&
                       !out.empty() && !in.empty();
  // Native MPIs look no further where the blocks differ, and may well lie apart.
  const bool alike = call.get<Word>(1) == call.get<Word>(output_at + 1) || !displaced;
  if (aliased && alike && call.native_refuses_alias(output_at)) return std::nullopt;
  return call.run(Kind::kAlltoall, [&](Team& team) {
    // Where the native MPI sends empty blocks, a program may give a receive count that is only a
    // bound.
    team.skips_empty_blocks = displaced && kSkipsEmptyBlocks;
    algorithms::alltoall(team, std::cref(out), std::cref(in), in_place || aliased);
  });
}

// Needs no lock, so the native MPI's reductions reach it sooner.
bool is_known_reduction(const Words& words) {
  return runtime && runtime->reductions &&
         runtime->reductions->find(word_as<Datatype>(words[3]), word_as<Op>(words[4])).combine;
}

// Nothing if the native MPI must have the call.
std::optional<algorithms::Reduction> reduction_of(const Collective& call, bool has_output,
                                                  std::optional<size_t> root_at) {
  const auto [combine, width] = runtime->reductions->find(call.get<Datatype>(3), call.get<Op>(4));
  const long long count = call.count(2);
  if (combine == nullptr || count < 0 || call.is_in_place(has_output ? 1 : 0)) return std::nullopt;
  auto* output = call.get<std::byte*>(1);
  const auto* input = call.get<const std::byte*>(call.is_in_place(0) ? 1 : 0);
  if (count > 0 && (input == nullptr || (has_output && output == nullptr))) return std::nullopt;
  const bool aliased = has_output && count > 0 && call.get<std::byte*>(0) == output;
  if (aliased && call.native_refuses_alias(1, root_at)) return std::nullopt;
  return algorithms::Reduction{combine, input, output, count * width};
}

}  // namespace

std::optional<int> barrier(Call which, bool large, const Words& words) {
  const Collective call(which, large, words, 0);
  if (!call.is_ours()) return std::nullopt;
  return call.run(Kind::kBarrier, algorithms::barrier);
}

std::optional<int> broadcast(Call which, bool large, const Words& words) {
  const Collective call(which, large, words, 4);
  const int root = call.get<int>(3);
  Buffer buffer;
  if (!call.is_ours() || !call.has_rank(root) || !describe(buffer, call, 0)) return std::nullopt;
  return call.run(Kind::kBroadcast, [&](Team& team) { algorithms::broadcast(team, buffer, root); });
}

std::optional<int> reduce(Call which, bool large, const Words& words) {
  if (!is_known_reduction(words)) return std::nullopt;
  const Collective call(which, large, words, 6);
  const int root = call.get<int>(5);
  if (!call.is_ours() || !call.has_rank(root)) return std::nullopt;
  const auto reduction = reduction_of(call, root == call.rank(), 5);
  if (!reduction) return std::nullopt;
  return call.run(Kind::kReduce, [&](Team& team) { algorithms::reduce(team, *reduction, root); });
}

std::optional<int> allreduce(Call which, bool large, const Words& words) {
  if (!is_known_reduction(words)) return std::nullopt;
  const Collective call(which, large, words, 5);
  const auto reduction = call.is_ours() ? reduction_of(call, true, std::nullopt) : std::nullopt;
  if (!reduction) return std::nullopt;
  return call.run(Kind::kAllreduce, [&](Team& team) { algorithms::allreduce(team, *reduction); });
}

std::optional<int> allgather(Call which, bool large, const Words& words) {
  const Collective call(which, large, words, 6);
  const bool in_place = call.is_in_place(0);
  Buffer own;
  if (!call.is_ours()) return std::nullopt;
  const Side in(call, 3, false);
  if (!in.valid() || (!in_place && !describe(own, call, 0))) return std::nullopt;
  const Buffer own_place = in(call.rank());
  const bool aliased = own.size > 0 && own_place.contiguous() && own.base == own_place.base;
  if (aliased && call.native_refuses_alias(3)) return std::nullopt;
  return call.run(Kind::kAllgather, [&](Team& team) {
    algorithms::allgather(team, in_place ? nullptr : &own, std::cref(in));
  });
}

std::optional<int> alltoall(Call which, bool large, const Words& words) {
  return exchange_blocks({which, large, words, 6}, 3, false);
}

std::optional<int> alltoall_v(Call which, bool large, const Words& words) {
  return exchange_blocks({which, large, words, 8}, 4, true);
}

}  // namespace pinion::mpi::PINION_ABI::own
