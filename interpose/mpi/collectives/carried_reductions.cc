// The collectives that combine.

#include "interpose/mpi/collectives/carried.h"
#include "interpose/mpi/collectives/reductions.h"

namespace pinion::mpi::PINION_ABI {
namespace {

// One such call.
class ReducingCollective {
 public:
  // The native MPI keeps a user's operation in the nonblocking and persistent forms, since no
  // thread of the program's may be there to apply it. And it keeps one that does not commute,
  // unless the algorithm `keeps_order`.
  template <class Size>
  ReducingCollective(const CollectiveCall& call, const Operands<Size>& operands, Comm comm,
                     Collective::Kind kind, bool keeps_order) {
    if (reductions == nullptr) return;
    reducer_ = reductions->find(operands.type, operands.operation);
    if (reducer_ == nullptr && !(call.blocks() && reductions->is_users(operands.operation))) return;
    if (!collective_.emplace(call, comm, kind).is_ours()) reducer_ = nullptr;
    if (reducer_ || !collective_->is_ours()) return;
    users_ = users_reducer(runtime->datatypes, operands.type, operands.operation);
    if (users_ && (users_->commutes || keeps_order)) reducer_ = &*users_;
  }

  bool is_ours() const { return reducer_ != nullptr; }
  const Collective* operator->() const { return &*collective_; }

  // This rank gives and gets so many elements. Nothing for a bad argument. `refuses_alias()` is
  // asked if the two buffers are the same.
  template <class Size, class RefusesAlias>
  std::optional<algorithms::Operands> check(const Operands<Size>& operands, long long given,
                                            long long got, RefusesAlias refuses_alias) const {
    const bool in_place = is_in_place(operands.out);
    const uintptr_t input = in_place ? operands.in.address : operands.out.address;
    const uintptr_t output = operands.in.address;
    if (given < 0 || input == kInPlace || (got > 0 && output == kInPlace)) return std::nullopt;
    // With a derived type, null may be MPI_BOTTOM.
    const bool has_null = (given > 0 && input == 0) || (got > 0 && output == 0);
    if (has_null && reducer_->width > 0 && reducer_->buffer(0, 1).first_address() == 0) {
      return std::nullopt;
    }
    if (!in_place && got > 0 && input == output && refuses_alias()) return std::nullopt;
    return algorithms::Operands{input, output,
                                reducer_->width > 0 ? static_cast<size_t>(given) : 0};
  }

  template <class Algorithm>
  int run(Algorithm algorithm) const {
    return collective_->run([&](Schedule& schedule) {
      schedule.runner.reducer = reducer_;
      algorithm(schedule);
    });
  }

 private:
  const algorithms::Reducer* reducer_ = nullptr;
  std::optional<Collective> collective_;
  std::optional<algorithms::Reducer> users_;
};

// The trial of a call whose buffers are the same, on one element or on `counts`.
template <class Size>
bool refuses_alias(const ReducingCollective& collective, const Operands<Size>& operands, auto count,
                   auto... root) {
  return collective->native_refuses_alias(operands.out.address, operands.in.address, count,
                                          operands.type, operands.operation, root...);
}

Carried carry_scan(const CollectiveCall& call, const Allreduce& given, bool exclusive) {
  const ReducingCollective collective(call, given.operands, given.comm, Collective::kScan, true);
  if (!collective.is_ours()) return std::nullopt;
  const long long count = given.operands.count.value;
  const bool gets_result = !exclusive || collective->rank() > 0;
  // MPICH refuses the alias on the first rank too.
  const bool is_aliased = given.operands.out.address == given.operands.in.address;
  const auto operands =
      collective.check(given.operands, count, gets_result || is_aliased ? count : 0,
                       [&] { return refuses_alias(collective, given.operands, count); });
  if (!operands) return std::nullopt;
  return collective.run(
      [&](Schedule& schedule) { algorithms::scan(schedule, *operands, exclusive); });
}

// `count_of(rank)` is that rank's share.
template <class Signature, class CountOf>
Carried carry_reduce_scatter(const CollectiveCall& call, const Signature& given, CountOf count_of) {
  const ReducingCollective collective(call, given.operands, given.comm, Collective::kReduceScatter,
                                      false);
  if (!collective.is_ours()) return std::nullopt;
  std::vector<size_t> starts(collective->size() + 1);
  for (int rank = 0; rank < collective->size(); ++rank) {
    const long long count = count_of(rank);
    if (count < 0) return std::nullopt;
    starts[rank + 1] = starts[rank] + count;
  }
  const auto refuses = [&] {
    constexpr long long kWideOne = 1;
    constexpr int kOne = 1;
    if constexpr (std::is_same_v<Signature, ReduceScatter>) {
      const void* one = given.operands.count.wide ? static_cast<const void*>(&kWideOne) : &kOne;
      return refuses_alias(collective, given.operands, one);
    } else {
      return refuses_alias(collective, given.operands, kWideOne);
    }
  };
  const auto operands =
      collective.check(given.operands, starts.back(), count_of(collective->rank()), refuses);
  if (!operands) return std::nullopt;
  return collective.run([&](Schedule& schedule) {
    algorithms::reduce_scatter(schedule, *operands, std::move(starts));
  });
}

}  // namespace

Carried carry(const CollectiveCall& call, const Reduce& given) {
  const ReducingCollective collective(call, given.operands, given.comm, Collective::kReduce, false);
  if (!collective.is_ours() || !collective->has_rank(given.root)) return std::nullopt;
  const long long count = given.operands.count.value;
  const bool is_root = given.root == collective->rank();
  if (!is_root && is_in_place(given.operands.out)) return std::nullopt;
  const auto operands = collective.check(given.operands, count, is_root ? count : 0, [&] {
    return refuses_alias(collective, given.operands, count, 0);
  });
  if (!operands) return std::nullopt;
  return collective.run(
      [&](Schedule& schedule) { algorithms::reduce(schedule, *operands, given.root); });
}

Carried carry(const CollectiveCall& call, const Allreduce& given) {
  const ReducingCollective collective(call, given.operands, given.comm, Collective::kAllreduce,
                                      true);
  if (!collective.is_ours()) return std::nullopt;
  const long long count = given.operands.count.value;
  const auto operands = collective.check(given.operands, count, count, [&] {
    return refuses_alias(collective, given.operands, count);
  });
  if (!operands) return std::nullopt;
  return collective.run([&](Schedule& schedule) { algorithms::allreduce(schedule, *operands); });
}

Carried carry(const CollectiveCall& call, const Scan& given) {
  return carry_scan(call, given, false);
}

Carried carry(const CollectiveCall& call, const Exscan& given) {
  return carry_scan(call, given, true);
}

Carried carry(const CollectiveCall& call, const ReduceScatterBlock& given) {
  return carry_reduce_scatter(call, given, [&](int) { return given.operands.count.value; });
}

Carried carry(const CollectiveCall& call, const ReduceScatter& given) {
  const Counts& counts = given.operands.count;
  return carry_reduce_scatter(call, given,
                              [&](int rank) { return counts.start ? counts[rank] : -1; });
}

}  // namespace pinion::mpi::PINION_ABI
