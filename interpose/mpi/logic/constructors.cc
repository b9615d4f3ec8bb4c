// The calls that make and free communicators. The host does that; Pinion learns who the members
// are, and gives each communicator an identity.

#include <mutex>
#include <utility>

#include "interpose/mpi/logic/implement.h"
#include "interpose/mpi/logic/runtime.h"

namespace pinion::mpi::PINION_ABI {
namespace {

bool is_known(Comm comm) {
  if (runtime == nullptr) return false;
  const std::lock_guard guard(runtime->lock);
  return runtime->communicators.find(comm) != nullptr;
}

// One collective tells the members, and the id that the new rank 0 hands out.
int adopt(Comm comm) {
  struct Member {
    uint64_t context;
    int64_t peer;
  };
  Member own{0, runtime->rank};
  {
    const std::lock_guard guard(runtime->lock);
    own.context = runtime->communicators.fresh_context(runtime->rank);
  }
  int rank = 0;
  int size = 0;
  host.Comm_rank(comm, &rank);
  host.Comm_size(comm, &size);
  std::vector<Member> all(size);
  const int error =
      host.Allgather(&own, sizeof own, host.byte, all.data(), sizeof own, host.byte, comm);
  if (error != kSuccess) return error;

  std::vector<transport::Peer> members(size);
  for (int i = 0; i < size; ++i) members[i] = all[i].peer;
  runtime->add_communicator(comm, all[0].context, rank, std::move(members));
  return kSuccess;
}

// A blocking constructor takes the parent first and returns the new communicator last. What lies
// between is only passed on.
template <Call call, class = std::make_index_sequence<kCalls[index_of(call)].arguments - 2>>
struct Constructor;

template <Call call, size_t... between>
struct Constructor<call, std::index_sequence<between...>> {
  template <size_t>
  using Passed = Word;

  static int run(Comm parent, Passed<between>... passed, Comm* made) {
    const int error = host.run<call>(parent, passed..., made);
    return error == kSuccess && *made != host.no_comm && is_known(parent) ? adopt(*made) : error;
  }
};

template <Call... calls>
void set_constructors(CallTable& table) {
  (set<calls>(table, Constructor<calls>::run), ...);
}

// All members duplicate a communicator in the same order, so each derives the same id with no
// message. A broadcast on the parent would not do: Open MPI starts collectives of its own there
// while a duplication is in progress, at moments that differ from rank to rank.
int adopt_duplicate(int error, Comm parent, const Comm* made) {
  if (error != kSuccess || runtime == nullptr) return error;
  const std::lock_guard guard(runtime->lock);
  if (Communicator* original = runtime->communicators.find(parent)) {
    const uint64_t context =
        scramble(scramble(original->context) + ++original->nonblocking_duplicates);
    runtime->communicators.add(
        *made, {context | uint64_t{1} << 63, original->rank, original->carried, original->members});
  }
  return kSuccess;
}

int comm_idup(Comm parent, Comm* made, RequestHandle* request) {
  return adopt_duplicate(host.run<Call::Comm_idup>(parent, made, request), parent, made);
}

int comm_idup_with_info(Comm parent, Info hints, Comm* made, RequestHandle* request) {
  if (!host.has(Call::Comm_idup_with_info)) return comm_idup(parent, made, request);
  return adopt_duplicate(host.run<Call::Comm_idup_with_info>(parent, hints, made, request), parent,
                         made);
}

template <Call call>
int destroy(Comm* comm) {
  if (runtime == nullptr || comm == nullptr) return host.run<call>(comm);
  const Comm handle = *comm;
  const std::thread::id self = std::this_thread::get_id();
  {
    const std::lock_guard guard(runtime->lock);
    if (Communicator* known = runtime->communicators.find(handle)) known->freeing_thread = self;
  }
  const int error = host.run<call>(comm);
  const std::lock_guard guard(runtime->lock);
  Communicator* known = runtime->communicators.find(handle);
  if (known && known->freeing_thread == self) {
    known->freeing_thread = {};
    if (error == kSuccess) runtime->communicators.remove(handle);
  }
  return error;
}

}  // namespace

void implement_constructors(CallTable& table) {
  set_constructors<Call::Comm_dup, Call::Comm_dup_with_info, Call::Comm_create,
                   Call::Comm_create_group, Call::Comm_split, Call::Comm_split_type,
                   Call::Cart_create, Call::Cart_sub, Call::Graph_create, Call::Dist_graph_create,
                   Call::Dist_graph_create_adjacent>(table);
  set<Call::Comm_idup>(table, comm_idup);
  set<Call::Comm_idup_with_info>(table, comm_idup_with_info);
  set<Call::Comm_free>(table, destroy<Call::Comm_free>);
  set<Call::Comm_disconnect>(table, destroy<Call::Comm_disconnect>);
}

}  // namespace pinion::mpi::PINION_ABI
