#include "interpose/mpi/collectives/carried.h"

#include "interpose/mpi/collectives/reductions.h"
#include "interpose/mpi/native/quirks.h"
#include "interpose/mpi/requests/wait.h"
#include "transport/collectives/collectives.h"

namespace pinion::mpi::PINION_ABI {
namespace {

namespace algorithms = transport::collectives;
using algorithms::Team;

void wait_for(const transport::Transfer& transfer) {
  wait_until([&] { return transfer.done(); });
}

// One call, on a communicator whose collectives may be Pinion's.
class Collective {
 public:
  Collective(Call call, Comm comm) : call_(call), comm_(comm) {
    if (runtime == nullptr) return;
    const EngineGuard guard;
    communicator_ = runtime->communicators->find_carried(comm);
  }

  bool is_ours() const { return communicator_ != nullptr && communicator_->runs_collectives; }
  int rank() const { return communicator_->rank; }
  int size() const { return communicator_->members.size(); }
  bool has_rank(int other) const { return communicator_->has_rank(other); }

  // For a call whose two buffers are the same: whether that is an error to the native MPI.
  bool native_refuses_alias(auto... all_but_the_communicator) const {
    return native_refuses(call_, runtime->private_self(), all_but_the_communicator...);
  }

  template <class Algorithm>
  int run(algorithms::Kind kind, Algorithm algorithm) const {
    Team team({&runtime->engine.unguarded(), process().pool, wait_for}, communicator_->context,
              communicator_->members, rank(), kind);
    engine_lock.is_biased() ? counters.collectives.add() : counters.collectives.add_shared();
    algorithm(team);
    return team.failed() ? raise(team) : kSuccess;
  }

 private:
  int raise(const Team& team) const {
    if (team.failure) return raise_error(call_, comm_, error_for(*team.failure));
    const auto [from, size, room] = *team.truncated;
    const MessageFacts facts{MessageFacts::Role::kReceive, from, MessageFacts::kNoTag, size, room};
    return raise_error(call_, comm_, kErrTruncate, facts.describe());
  }

  const Call call_;
  const Comm comm_;
  const Communicator* communicator_ = nullptr;
};

// False for a bad argument.
bool lay_out(Buffer& buffer, uintptr_t data, long long count, Datatype type) {
  using Verdict = Datatypes::Verdict;
  const Verdict verdict = count < 0 || data == kInPlace
                              ? Verdict::kInvalid
                              : runtime->datatypes.describe(pointer_to(data), count, type, buffer);
  if (verdict == Verdict::kUnsupported) {
    fatal("a collective's datatype was made by a constructor that Pinion does not know");
  }
  return verdict == Verdict::kGood && (buffer.size == 0 || buffer.first_address() != 0);
}

bool lay_out(Buffer& buffer, const Elements& elements) {
  return lay_out(buffer, elements.data.address, elements.count.value, elements.type);
}

// One side of an all-to-all or an allgather, as the block of each rank.
class BlocksByRank {
 public:
  BlocksByRank(const Elements& each, int /*ranks*/) : each_(each.count.value) {
    valid_ = lay_out(largest_, each);
    if (valid_ && each_ > 0) extent_ = runtime->datatypes.extent_of(each.type);
  }

  BlocksByRank(const Blocks& blocks, int ranks) : blocks_(&blocks) {
    if (blocks.counts.start == nullptr || blocks.displacements.start == nullptr) return;
    long long most = 0;
    for (int i = 0; i < ranks && most >= 0; ++i) {
      most = blocks.counts[i] < 0 ? -1 : std::max(most, blocks.counts[i]);
    }
    // MPI_BOTTOM is no null buffer here: the displacements may be the addresses.
    const uintptr_t data = blocks.data.address == 0 ? kCacheLine : blocks.data.address;
    valid_ = lay_out(largest_, data, most, blocks.type);
    if (valid_ && most > 0) extent_ = runtime->datatypes.extent_of(blocks.type);
  }

  bool valid() const { return valid_; }
  bool empty() const { return largest_.size == 0; }

  Buffer operator()(int rank) const {
    Buffer block;
    if (blocks_ == nullptr) {
      block = largest_;
      block.base += rank * each_ * extent_;
    } else if (const long long count = blocks_->counts[rank]; count > 0) {
      runtime->datatypes.describe(pointer_to(blocks_->data.address), count, blocks_->type, block);
      block.base += blocks_->displacements[rank] * extent_;
    }
    return block;
  }

 private:
  const long long each_ = 0;
  const Blocks* const blocks_ = nullptr;
  Buffer largest_;
  long long extent_ = 0;
  bool valid_ = false;
};

// Both give the native MPI `out` for both buffers.
bool native_refuses_alias(const Collective& collective, const Elements& out, const Elements& in) {
  return collective.native_refuses_alias(out.data.address, out.count.value, out.type,
                                         out.data.address, in.count.value, in.type);
}

// With two arrays of counts the blocks may well lie apart, and no native MPI looks further.
bool native_refuses_alias(const Collective& collective, const Blocks& out, const Blocks& in) {
  return out.counts.start == in.counts.start &&
         collective.native_refuses_alias(out.data.address, out.counts.start,
                                         out.displacements.start, out.type, out.data.address,
                                         in.counts.start, in.displacements.start, in.type);
}

template <class Side>
std::optional<int> carry_alltoall(Call call, const Alltoall<Side>& given) {
  constexpr bool kVaries = std::is_same_v<Side, Blocks>;
  const Collective collective(call, given.comm);
  if (!collective.is_ours()) return std::nullopt;
  const bool in_place = is_in_place(given.out.data);
  const BlocksByRank out(in_place ? given.in : given.out, collective.size());
  const BlocksByRank in(given.in, collective.size());
  if (!out.valid() || !in.valid()) return std::nullopt;
  if (!kVaries && out.empty() && in.empty()) return kSuccess;
  const bool aliased = given.out.data.address == given.in.data.address &&
                       given.out.data.address != 0 && !out.empty() && !in.empty();
  if (aliased && native_refuses_alias(collective, given.out, given.in)) return std::nullopt;
  return collective.run(algorithms::Kind::kAlltoall, [&](Team& team) {
    // Where the native MPI sends empty blocks, a program may give a receive count that is only a
    // bound.
    team.skips_empty_blocks = kVaries && kSkipsEmptyBlocks;
    algorithms::alltoall(team, std::cref(out), std::cref(in), in_place || aliased);
  });
}

// Needs no lock, so the reductions that are the native MPI's reach it sooner.
Reductions::Found known_reduction(const Operands<Count>& operands) {
  return reductions ? reductions->find(operands.type, operands.operation) : Reductions::Found{};
}

// Nothing for a bad argument. `root` is there for MPI_Reduce.
std::optional<algorithms::Reduction> reduction_of(const Collective& collective,
                                                  const Operands<Count>& operands,
                                                  Reductions::Found found, bool gets_result,
                                                  auto... root) {
  const auto& [out, in, count, type, operation] = operands;
  if (count.value < 0 || is_in_place(gets_result ? in : out)) return std::nullopt;
  const uintptr_t input = is_in_place(out) ? in.address : out.address;
  if (count.value > 0) {
    if (input == 0 || (gets_result && in.address == 0)) return std::nullopt;
    if (gets_result && out.address == in.address &&
        collective.native_refuses_alias(out.address, in.address, count.value, type, operation,
                                        root...)) {
      return std::nullopt;
    }
  }
  return algorithms::Reduction{found.combine, pointer_to(input), pointer_to(in.address),
                               count.value * found.width};
}

}  // namespace

std::optional<int> carry(Call call, const Barrier& given) {
  const Collective collective(call, given.comm);
  if (!collective.is_ours()) return std::nullopt;
  return collective.run(algorithms::Kind::kBarrier, algorithms::barrier);
}

std::optional<int> carry(Call call, const Bcast& given) {
  const Collective collective(call, given.comm);
  Buffer buffer;
  if (!collective.is_ours() || !collective.has_rank(given.root) ||
      !lay_out(buffer, given.elements)) {
    return std::nullopt;
  }
  return collective.run(algorithms::Kind::kBroadcast,
                        [&](Team& team) { algorithms::broadcast(team, buffer, given.root); });
}

std::optional<int> carry(Call call, const Reduce& given) {
  const Reductions::Found found = known_reduction(given.operands);
  if (found.combine == nullptr) return std::nullopt;
  const Collective collective(call, given.comm);
  if (!collective.is_ours() || !collective.has_rank(given.root)) return std::nullopt;
  const auto reduction =
      reduction_of(collective, given.operands, found, given.root == collective.rank(), 0);
  if (!reduction) return std::nullopt;
  return collective.run(algorithms::Kind::kReduce,
                        [&](Team& team) { algorithms::reduce(team, *reduction, given.root); });
}

std::optional<int> carry(Call call, const Allreduce& given) {
  const Reductions::Found found = known_reduction(given.operands);
  if (found.combine == nullptr) return std::nullopt;
  const Collective collective(call, given.comm);
  if (!collective.is_ours()) return std::nullopt;
  const auto reduction = reduction_of(collective, given.operands, found, true);
  if (!reduction) return std::nullopt;
  return collective.run(algorithms::Kind::kAllreduce,
                        [&](Team& team) { algorithms::allreduce(team, *reduction); });
}

std::optional<int> carry(Call call, const Allgather<Elements>& given) {
  const Collective collective(call, given.comm);
  if (!collective.is_ours()) return std::nullopt;
  const bool in_place = is_in_place(given.out.data);
  const BlocksByRank in(given.in, collective.size());
  Buffer own;
  if (!in.valid() || (!in_place && !lay_out(own, given.out))) return std::nullopt;
  const Buffer own_place = in(collective.rank());
  const bool aliased = own.size > 0 && own_place.contiguous() && own.base == own_place.base;
  if (aliased && native_refuses_alias(collective, given.out, given.in)) return std::nullopt;
  return collective.run(algorithms::Kind::kAllgather, [&](Team& team) {
    algorithms::allgather(team, in_place ? nullptr : &own, std::cref(in));
  });
}

std::optional<int> carry(Call call, const Alltoall<Elements>& given) {
  return carry_alltoall(call, given);
}

std::optional<int> carry(Call call, const Alltoall<Blocks>& given) {
  return carry_alltoall(call, given);
}

}  // namespace pinion::mpi::PINION_ABI
