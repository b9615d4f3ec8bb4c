// The calls that make and free communicators. The native MPI does that; Pinion learns who the
// members are, and gives each communicator an identity.

#include <numeric>
#include <utility>

#include "interpose/mpi/abi/implement.h"
#include "interpose/mpi/p2p/attached_buffers.h"
#include "interpose/mpi/requests/wait.h"

namespace pinion::mpi::PINION_ABI {
namespace {

// The members of a parent make communicators from it in the same order, so each derives the same id
// with no message. The communicators that one MPI_Comm_split makes all get that id, which does no
// harm, since they have no member in common.
uint64_t derive_context(Communicator& parent) PINION_NEEDS_LOCK {
  return scramble(scramble(parent.context) + ++parent.children) | uint64_t{1} << 63;
}

// Open MPI translates ranks in quadratic time.
constexpr size_t kMostRanksToTranslate = 64;

void adopt_by_translation(Comm comm, uint64_t context) {
  int rank = 0;
  int size = 0;
  Group group{};
  Group everyone{};
  native.Comm_rank(comm, &rank);
  native.Comm_size(comm, &size);
  native.Comm_group(comm, &group);
  native.Comm_group(native.world, &everyone);
  std::array<int, kMostRanksToTranslate> ranks;
  std::iota(ranks.begin(), ranks.end(), 0);
  std::vector<transport::Peer> members(size);
  native.Group_translate_ranks(group, size, ranks.data(), everyone, members.data());
  native.Group_free(&group);
  native.Group_free(&everyone);
  runtime->add_communicator(comm, context, rank, std::move(members));
}

// One collective tells the members, and the id that the new rank 0 hands out.
int adopt_by_allgather(Comm comm) {
  struct Member {
    uint64_t context;
    int64_t peer;
  };
  constexpr int kSize = sizeof(Member);
  Member own{0, runtime->rank};
  {
    const EngineGuard guard;
    own.context = runtime->communicators->fresh_context(runtime->rank);
  }
  int rank = 0;
  int size = 0;
  native.Comm_rank(comm, &rank);
  native.Comm_size(comm, &size);
  std::vector<Member> all(size);
  const int error =
      native.run<Call::Allgather>(&own, kSize, native.byte, all.data(), kSize, native.byte, comm);
  if (error != kSuccess) return error;

  std::vector<transport::Peer> members(size);
  for (int i = 0; i < size; ++i) members[i] = all[i].peer;
  runtime->add_communicator(comm, all[0].context, rank, std::move(members));
  return kSuccess;
}

void note_handler(Comm comm, Handler handler) {
  const EngineGuard guard;
  if (Communicator* known = runtime->communicators->find(comm)) known->handler = handler;
}

int set_handler(Comm comm, Errhandler handler) {
  const int error = native.ask<Call::Comm_set_errhandler>(comm, handler);
  if (error != kSuccess || runtime == nullptr) return error;
  note_handler(comm, is_fatal(handler) ? Handler::kFatal : Handler::kReturns);
  return kSuccess;
}

// Only some of the parent's members call MPI_Comm_create_group.
int adopt(Comm parent, Comm made, bool by_all_members) {
  std::optional<uint64_t> context;
  Handler handler{};
  {
    const EngineGuard guard;
    Communicator* known = runtime->communicators->find(parent);
    if (known == nullptr) return kSuccess;
    handler = known->handler;
    if (by_all_members && known->members.size() <= kMostRanksToTranslate) {
      context = derive_context(*known);
    }
  }
  if (made == native.no_comm) return kSuccess;
  if (context) {
    adopt_by_translation(made, *context);
  } else if (const int error = adopt_by_allgather(made)) {
    return error;
  }
  note_handler(made, handler);
  return kSuccess;
}

// A blocking constructor takes the parent first and returns the new communicator last. What lies
// between is only passed on.
template <Call call, class = std::make_index_sequence<kCalls[index_of(call)].arguments - 2>>
struct Constructor;

template <Call call, size_t... between>
struct Constructor<call, std::index_sequence<between...>> {
  static int run(Comm parent, WordAt<between>... passed, Comm* made) {
    const int error = native.run<call>(parent, passed..., made);
    if (error != kSuccess || runtime == nullptr) return error;
    return adopt(parent, *made, call != Call::Comm_create_group);
  }
};

template <Call... calls>
void set_constructors(CallTable& table) {
  (set<calls>(table, Constructor<calls>::run), ...);
}

// For MPI_Comm_idup a broadcast of the id on the parent would not do: Open MPI starts collectives
// of its own there meanwhile, at moments that differ from rank to rank.
int adopt_duplicate(int error, Comm parent, const Comm* made) {
  if (error != kSuccess || runtime == nullptr) return error;
  const EngineGuard guard;
  if (Communicator* original = runtime->communicators->find(parent)) {
    runtime->communicators->add(
        *made, {derive_context(*original), original->rank, original->carried, original->lanes,
                original->runs_collectives, original->members, original->handler});
  }
  return kSuccess;
}

int comm_dup(Comm parent, Comm* made) {
  return adopt_duplicate(native.run<Call::Comm_dup>(parent, made), parent, made);
}

int comm_dup_with_info(Comm parent, Info hints, Comm* made) {
  return adopt_duplicate(native.run<Call::Comm_dup_with_info>(parent, hints, made), parent, made);
}

int comm_idup(Comm parent, Comm* made, RequestHandle* request) {
  return adopt_duplicate(native.run<Call::Comm_idup>(parent, made, request), parent, made);
}

int comm_idup_with_info(Comm parent, Info hints, Comm* made, RequestHandle* request) {
  if (!native.has(Call::Comm_idup_with_info)) return comm_idup(parent, made, request);
  return adopt_duplicate(native.run<Call::Comm_idup_with_info>(parent, hints, made, request),
                         parent, made);
}

template <Call call>
int destroy(Comm* comm) {
  if (runtime == nullptr || comm == nullptr) return native.run<call>(comm);
  const Comm handle = *comm;
  const std::thread::id self = std::this_thread::get_id();
  {
    const EngineGuard guard;
    attached_buffers->detach(key_of(handle));
    if (Communicator* known = runtime->communicators->find(handle)) {
      const bool revoked = known->carried && !runtime->communicators->find_carried(handle);
      if (revoked) runtime->revoke(known->context);
      known->freeing_thread = self;
    }
  }
  const int error = native.run<call>(comm);
  const EngineGuard guard;
  Communicator* known = runtime->communicators->find(handle);
  if (known && known->freeing_thread == self) {
    known->freeing_thread = {};
    if (error == kSuccess) runtime->communicators->remove(handle);
  }
  return error;
}

// Waits for the freed requests on a communicator, after a barrier. Every member has then started
// all of its messages, so a request that can end does so soon. One that nothing matches is the
// program's error, but most native MPIs let it pass, and so this gives up after a while.
void finish_freed_requests(uint64_t context) {
  constexpr auto kPatience = std::chrono::seconds(2);
  Clock::time_point deadline = Clock::now() + kPatience;
  wait_until([&] {
    requests->reap();
    const EngineGuard guard;
    if (!requests->has_abandoned_on(context)) return true;
    if (runtime->engine->has_backlog() || runtime->engine->has_arrivals()) {
      deadline = Clock::now() + kPatience;
    }
    return Clock::now() > deadline;
  });
}

// Afterwards the program may use the buffers of the requests that it has freed.
int disconnect(Comm* comm) {
  std::optional<uint64_t> context;
  if (runtime && comm && *comm != native.world && *comm != native.self) {
    const EngineGuard guard;
    if (const auto* carried = runtime->communicators->find_carried(*comm))
      context = carried->context;
  }
  if (!context) return destroy<Call::Comm_disconnect>(comm);
  if (const int error = native.run<Call::Barrier>(*comm)) return error;
  const int error = destroy<Call::Comm_disconnect>(comm);
  if (error == kSuccess) finish_freed_requests(*context);
  return error;
}

}  // namespace

void implement_constructors(CallTable& table) {
  set_constructors<Call::Comm_create, Call::Comm_create_group, Call::Comm_split,
                   Call::Comm_split_type, Call::Cart_create, Call::Cart_sub, Call::Graph_create,
                   Call::Dist_graph_create, Call::Dist_graph_create_adjacent>(table);
  set<Call::Comm_dup>(table, comm_dup);
  set<Call::Comm_dup_with_info>(table, comm_dup_with_info);
  set<Call::Comm_idup>(table, comm_idup);
  set<Call::Comm_idup_with_info>(table, comm_idup_with_info);
  set<Call::Comm_set_errhandler>(table, set_handler);
  set<Call::Comm_free>(table, destroy<Call::Comm_free>);
  set<Call::Comm_disconnect>(table, disconnect);
}

}  // namespace pinion::mpi::PINION_ABI
