#include "interpose/mpi/observe/checked_collectives.h"

#include <deque>
#include <map>

#include "interpose/mpi/collectives/reductions.h"
#include "interpose/mpi/observe/checksum_channel.h"
#include "interpose/mpi/observe/collective_arguments.h"
#include "interpose/mpi/observe/type_signatures.h"
#include "interpose/mpi/requests/wait.h"

namespace pinion::mpi::PINION_ABI {
namespace {

// What the arguments say on one rank. `previous` and `next` are ranks that check.
struct RankArguments {
  int rank;
  int previous;
  int next;
  std::optional<int> root{};
  std::optional<Op> operation{};
  std::optional<Amount> block{};
  std::optional<Amount> to_next{};
  std::optional<Amount> from_previous{};
  bool needs_all = true;
};

void read_into(RankArguments&, const Barrier&) {}

void read_into(RankArguments& own, const Bcast& given) {
  own.root = given.root;
  own.block = amount_for(given.elements);
}

template <class Side>
void read_into(RankArguments& own, const Gather<Side>& given) {
  own.root = given.root;
  if constexpr (std::is_same_v<Side, Elements>) {
    own.block = amount_for(own.rank == given.root ? given.in : given.out);
  } else if (own.rank == given.root) {
    own.from_previous = amount_for(given.in, own.previous);
  } else if (own.next == given.root) {
    own.to_next = amount_for(given.out);
  }
}

template <class Side>
void read_into(RankArguments& own, const Scatter<Side>& given) {
  own.root = given.root;
  if constexpr (std::is_same_v<Side, Elements>) {
    own.block = amount_for(own.rank == given.root ? given.out : given.in);
  } else if (own.rank == given.root) {
    own.to_next = amount_for(given.out, own.next);
  } else if (own.previous == given.root) {
    own.from_previous = amount_for(given.in);
  }
}

template <class Side>
void read_into(RankArguments& own, const Allgather<Side>& given) {
  own.to_next =
      is_in_place(given.out.data) ? amount_for(given.in, own.rank) : amount_for(given.out);
  own.from_previous = amount_for(given.in, own.previous);
}

template <class Side>
void read_into(RankArguments& own, const Alltoall<Side>& given) {
  own.to_next = amount_for(is_in_place(given.out.data) ? given.in : given.out, own.next);
  own.from_previous = amount_for(given.in, own.previous);
}

template <class Side>
void read_into(RankArguments& own, const NeighborAllgather<Side>&) {
  own.needs_all = false;
}

template <class Side>
void read_into(RankArguments& own, const NeighborAlltoall<Side>&) {
  own.needs_all = false;
}

void read_into(RankArguments& own, const Allreduce& given) {
  own.operation = given.operands.operation;
  own.block = Amount{given.operands.count.value, given.operands.type};
}

void read_into(RankArguments& own, const Reduce& given) {
  read_into(own, Allreduce{given.operands, given.comm});
  own.root = given.root;
}

void read_into(RankArguments& own, const ReduceScatter& given) {
  const Counts& counts = given.operands.count;
  own.operation = given.operands.operation;
  if (counts.start == nullptr) return;
  own.to_next = Amount{counts[own.next], given.operands.type};
  own.from_previous = Amount{counts[own.rank], given.operands.type};
}

struct CollectiveReader {
  Comm (*comm_of)(const ObservedCall& call) = nullptr;
  void (*read)(const ObservedCall& call, RankArguments& own) = nullptr;
};

const CollectiveReader& collective_reader_of(Call call) {
  static const auto readers = [] {
    std::array<CollectiveReader, kCalls.size()> all{};
    const auto add = [&all]<class Signature>(Call each) {
      all[index_of(each)] = {[](const ObservedCall& made) { return made.as<Signature>().comm; },
                             [](const ObservedCall& made, RankArguments& own) {
                               read_into(own, made.as<Signature>());
                             }};
    };
    for_each_collective(add);
    using enum Call;
    for (const Call each : {Comm_dup, Comm_dup_with_info, Comm_idup, Comm_idup_with_info,
                            Comm_create, Comm_split, Comm_split_type, Cart_create, Cart_sub,
                            Graph_create, Dist_graph_create, Dist_graph_create_adjacent}) {
      add.operator()<PINION_ABI::Barrier>(each);
    }
    return all;
  }();
  return readers[index_of(call)];
}

check::Share share_of(const std::optional<Amount>& amount) {
  Buffer buffer;
  if (!amount || amount->count < 0) return {};
  if (amount->count == 0) return {0};
  const auto verdict = runtime->datatypes.describe(&buffer, amount->count, amount->type, buffer);
  if (verdict != Datatypes::Verdict::kGood) return {};
  const auto signature = signature_of(amount->type);
  return {buffer.size, signature ? signature->of_first(buffer.size) : check::Fingerprint{}};
}

check::CollectiveCall::Name as_name(std::string_view text) {
  check::CollectiveCall::Name name{};
  text.copy(name.data(), name.size() - 1);
  return name;
}

// The calls of each communicator that have not been compared yet, on either side.
class CollectiveLedger {
 public:
  void add_own(check::CollectiveCall& call, const check::Site& site, bool has_previous) {
    const std::lock_guard guard(mutex_);
    Page& page = pages_[call.context];
    call.number = ++page.count;
    page.recent.push_back(call);
    if (page.recent.size() > kRecent) page.recent.pop_front();
    if (!has_previous) return;
    page.own.emplace_back(call, site);
    compare(page);
  }

  void add_theirs(const check::CollectiveCall& call, int who) {
    const std::lock_guard guard(mutex_);
    Page& page = pages_[call.context];
    page.theirs.push_back(call);
    page.previous = who;
    compare(page);
    if (page.is_freed && page.own.empty()) pages_.erase(call.context);
  }

  bool is_compared(const check::CollectiveCall& call) {
    const std::lock_guard guard(mutex_);
    return pages_[call.context].own.empty();
  }

  void forget(uint64_t context) {
    const std::lock_guard guard(mutex_);
    Page& page = pages_[context];
    page.is_freed = true;
    if (!page.recent.empty()) last_of_freed_.push_back(page.recent.back());
    if (last_of_freed_.size() > kFreedKept) last_of_freed_.pop_front();
    if (page.own.empty()) pages_.erase(context);
  }

  void report_omissions() {
    const std::lock_guard guard(mutex_);
    for (const auto& [context, page] : pages_) {
      if (page.theirs.empty() || page.is_out_of_step) continue;
      check::report(check::Fault::kCollectiveMismatch,
                    {{"seen in", check::Site::here("MPI_Finalize")}},
                    "rank %d of a communicator has called %s on it, and this rank never has",
                    page.previous, page.theirs.front().name.data());
    }
  }

  std::vector<check::CollectiveCall> recent() {
    const std::lock_guard guard(mutex_);
    std::vector<check::CollectiveCall> all(last_of_freed_.begin(), last_of_freed_.end());
    for (const auto& [context, page] : pages_)
      all.insert(all.end(), page.recent.begin(), page.recent.end());
    return all;
  }

 private:
  static constexpr size_t kRecent = 8;
  static constexpr size_t kFreedKept = 256;

  struct Page {
    uint64_t count = 0;
    std::deque<check::CollectiveCall> recent;
    std::deque<std::pair<check::CollectiveCall, check::Site>> own;
    std::deque<check::CollectiveCall> theirs;
    int previous = 0;
    bool is_out_of_step = false;  // The two have made different calls, so later ones say nothing.
    bool is_freed = false;
  };

  static void compare(Page& page) {
    for (; !page.own.empty() && !page.theirs.empty();
         page.own.pop_front(), page.theirs.pop_front()) {
      const auto& [call, site] = page.own.front();
      const std::string difference = call.difference_from(page.theirs.front(), page.previous, true);
      if (difference.empty() || page.is_out_of_step) continue;
      page.is_out_of_step = call.name != page.theirs.front().name;
      check::report(check::Fault::kCollectiveMismatch, {{"seen in", site}}, "%s",
                    difference.c_str());
    }
  }

  std::mutex mutex_;
  std::map<uint64_t, Page> pages_;
  std::deque<check::CollectiveCall> last_of_freed_;  // Other ranks may still be in those.
};

// Never destroyed: programs call MPI from their own destructors.
CollectiveLedger& collective_ledger() {
  static auto& instance = *new CollectiveLedger;
  return instance;
}

}  // namespace

bool counts_as_collective(Call call) {
  return call == Call::Finalize || collective_reader_of(call).read != nullptr;
}

std::optional<BegunCollective> begin_collective(const ObservedCall& call, const check::Site& site) {
  const CollectiveReader& reader = collective_reader_of(call.call);
  const bool is_last = call.call == Call::Finalize;
  if (checksum_channel == nullptr) return std::nullopt;
  BegunCollective begun{{}, is_last ? native.world : reader.comm_of(call), true};
  const auto ring = checksum_channel->ring_of(begun.comm);
  if (!ring) return std::nullopt;

  RankArguments own{ring->rank, ring->previous, ring->next};
  if (!is_last) reader.read(call, own);
  const std::string_view name = name_of(is_large_form(call.call) ? int_form(call.call) : call.call);
  check::CollectiveCall& made = begun.call;
  // The callbacks of MPI_Finalize may still make collective calls, so it has a count of its own.
  made.context = is_last ? ~ring->context : ring->context;
  made.name = as_name(name);
  made.root = own.root.value_or(check::CollectiveCall::kNoRoot);
  if (own.operation) made.operation = as_name(name_of_operation(*own.operation));
  made.block = share_of(own.block);
  made.to_next = share_of(own.to_next);
  made.from_previous = share_of(own.from_previous);
  begun.needs_all = own.needs_all;

  const bool is_compared = ring->next != ring->rank && !is_last;
  collective_ledger().add_own(made, site, is_compared);
  if (is_compared) checksum_channel->send_collective(*ring, made);
  return begun;
}

// A correct program gets here on all ranks soon. In one that counts on a collective not to wait,
// each wait in vain is followed by twice as many calls without one.
void await_previous_rank(const check::CollectiveCall& own) {
  constexpr auto kPatience = std::chrono::milliseconds(500);
  static constinit std::atomic<unsigned> calls_to_skip{0};
  static constinit std::atomic<unsigned> next_skip{1};
  checksum_channel->collect();
  if (calls_to_skip > 0) return void(--calls_to_skip);
  const Clock::time_point deadline = Clock::now() + kPatience;
  wait_until([&] {
    checksum_channel->collect();
    return collective_ledger().is_compared(own) || Clock::now() > deadline;
  });
  if (!collective_ledger().is_compared(own)) calls_to_skip = next_skip.exchange(2 * next_skip) - 1;
}

void on_collective_notice(const check::CollectiveCall& theirs, int who) {
  collective_ledger().add_theirs(theirs, who);
}

std::vector<check::CollectiveCall> recent_collectives() { return collective_ledger().recent(); }

void report_omitted_collectives() { collective_ledger().report_omissions(); }

void forget_collectives_on(Comm comm) {
  const auto ring = checksum_channel ? checksum_channel->ring_of(comm) : std::nullopt;
  if (ring) collective_ledger().forget(ring->context);
}

}  // namespace pinion::mpi::PINION_ABI
