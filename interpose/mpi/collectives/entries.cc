// The buffers of the collectives, in their blocking, nonblocking and persistent forms.
//
// The numbers are the places of arguments. Programs give receive counts that are only bounds, so an
// output keeps its old contents unless the call is sure to fill it.

#include "interpose/mpi/collectives/carried.h"
#include "interpose/mpi/setup/implement.h"
#include "interpose/mpi/staging/staged_call.h"

namespace pinion::mpi::PINION_ABI {
namespace {

using Blocks = Invocation::Blocks;

// This rank's place in the call. All is zero for a null communicator, which the native MPI reports.
struct Party {
  Party(Invocation& call, size_t comm_at) : comm(call.get<Comm>(comm_at)) {
    if (comm == native.no_comm || comm == Comm{}) return;
    int flag = 0;
    call.belongs_to(comm);
    native.Comm_test_inter(comm, &flag);
    native.Comm_rank(comm, &rank);
    native.Comm_size(comm, &size);
    inter = flag != 0;
    peers = size;
    if (inter) native.Comm_remote_size(comm, &peers);
  }

  Comm comm;
  bool inter = false;
  int rank = 0;
  int size = 0;
  int peers = 0;
};

// The root comes just before the communicator. A member has a share of its own to give or get.
struct Rooted : Party {
  Rooted(Invocation& call, size_t comm_at)
      : Party(call, comm_at),
        is_root(call.get<int>(comm_at - 1) == (inter ? kRoot : rank)),
        is_member(!inter || call.get<int>(comm_at - 1) >= 0) {}

  bool is_root;
  bool is_member;
};

struct Neighbourhood : Party {
  Neighbourhood(Invocation& call, size_t comm_at) : Party(call, comm_at) {
    int topology = kUndefined;
    int count = 0;
    if (size > 0 && !inter) native.Topo_test(comm, &topology);
    if (topology == kCartesian) {
      native.Cartdim_get(comm, &count);
      sources.resize(2L * count);
      for (int d = 0; d < count; ++d)
        native.Cart_shift(comm, d, 1, &sources[2L * d], &sources[2L * d + 1]);
      targets = sources;
    } else if (topology == kGraph) {
      native.Graph_neighbors_count(comm, rank, &count);
      targets = sources = std::vector<int>(count);  // None is MPI_PROC_NULL.
    } else if (topology == kDistributedGraph) {
      list_distributed();
    }
  }

  void list_distributed() {
    int in = 0;
    int out = 0;
    int weighted = 0;
    native.Dist_graph_neighbors_count(comm, &in, &out, &weighted);
    std::vector<int> weights(std::max(in, out) + 1);
    sources.resize(in + 1);  // Never a null pointer.
    targets.resize(out + 1);
    native.Dist_graph_neighbors(comm, in, sources.data(), weights.data(), out, targets.data(),
                                weights.data());
    sources.pop_back();
    targets.pop_back();
  }

  static Blocks blocks(const std::vector<int>& ranks, size_t counts_at, Blocks::Form form) {
    return {static_cast<int>(ranks.size()), counts_at, form, ranks.data()};
  }

  std::vector<int> sources;
  std::vector<int> targets;
};

// The first buffer, unless it is MPI_IN_PLACE. Returns the flow of the receive buffer.
Flow send_side(Invocation& call, int times = 1) {
  if (call.is_in_place(0)) return Flow::kInOut;
  call.buffer(Flow::kIn, 0, times);
  const bool alike =
      call.get<int>(1) == call.get<int>(4) && call.get<Datatype>(2) == call.get<Datatype>(5);
  return alike ? Flow::kOut : Flow::kInOut;
}

void broadcast(Invocation& call) {
  const Rooted party(call, 4);
  if (party.is_root || party.is_member) call.buffer(party.is_root ? Flow::kIn : Flow::kOut, 0);
}

void gather(Invocation& call) {
  const Rooted party(call, 7);
  const Flow flow = party.is_member ? send_side(call) : Flow::kInOut;
  if (party.is_root) call.buffer(flow, 3, party.peers);
}

void gather_v(Invocation& call) {
  const Rooted party(call, 8);
  if (party.is_member) send_side(call);
  if (party.is_root) call.buffer(Flow::kInOut, 3, Blocks{party.peers, 4});
}

void scatter(Invocation& call) {
  const Rooted party(call, 7);
  if (party.is_root) call.buffer(Flow::kIn, 0, party.peers);
  if (party.is_member && !call.is_in_place(3)) call.buffer(Flow::kInOut, 3);
}

void scatter_v(Invocation& call) {
  const Rooted party(call, 8);
  if (party.is_root) call.buffer(Flow::kIn, 0, Blocks{party.peers, 1});
  if (party.is_member && !call.is_in_place(4)) call.buffer(Flow::kInOut, 4);
}

void allgather(Invocation& call) {
  const Party party(call, 6);
  call.buffer(send_side(call), 3, party.peers);
}

void allgather_v(Invocation& call) {
  const Party party(call, 7);
  send_side(call);
  call.buffer(Flow::kInOut, 3, Blocks{party.peers, 4});
}

void alltoall(Invocation& call) {
  const Party party(call, 6);
  call.buffer(send_side(call, party.peers), 3, party.peers);
}

template <Blocks::Form form>
void alltoall_blocks(Invocation& call) {
  const Party party(call, 8);
  if (!call.is_in_place(0)) call.buffer(Flow::kIn, 0, Blocks{party.peers, 1, form});
  call.buffer(Flow::kInOut, 4, Blocks{party.peers, 5, form});
}

// In place, the receive buffer holds all that is given.
void reduction(Invocation& call, long long given, long long got, Flow flow = Flow::kOut) {
  const auto type = call.get<Datatype>(3);
  const bool in_place = call.is_in_place(0);
  call.buffer(Flow::kIn, 0, given, type);
  call.buffer(in_place ? Flow::kInOut : flow, 1, in_place ? given : got, type);
}

void reduce(Invocation& call) {
  const Rooted party(call, 6);
  const long long count = call.count(2);
  if (call.is_in_place(0) && !party.is_root) return;
  reduction(call, party.is_member ? count : 0, party.is_root ? count : 0);
}

// Also MPI_Scan.
void allreduce(Invocation& call) {
  const Party party(call, 5);
  reduction(call, call.count(2), call.count(2));
}

void exclusive_scan(Invocation& call) {
  const Party party(call, 5);
  reduction(call, call.count(2), call.count(2), party.rank == 0 ? Flow::kInOut : Flow::kOut);
}

void reduce_scatter(Invocation& call) {
  const Party party(call, 5);
  const Numbers counts = call.numbers(2, party.size);
  if (counts.start == nullptr || party.size == 0) return;
  long long total = 0;
  for (int i = 0; i < party.size; ++i) total += counts[i];
  reduction(call, total, counts[party.rank]);
}

void reduce_scatter_block(Invocation& call) {
  const Party party(call, 5);
  reduction(call, call.count(2) * party.size, call.count(2));
}

template <Blocks::Form form, size_t comm_at>
void neighbour_allgather(Invocation& call) {
  const Neighbourhood party(call, comm_at);
  send_side(call, party.targets.empty() ? 0 : 1);
  call.buffer(Flow::kInOut, 3, Neighbourhood::blocks(party.sources, 4, form));
}

template <Blocks::Form form, size_t comm_at>
void neighbour_alltoall(Invocation& call) {
  constexpr size_t kOutput = comm_at / 2;
  const Neighbourhood party(call, comm_at);
  call.buffer(Flow::kIn, 0, Neighbourhood::blocks(party.targets, 1, form));
  call.buffer(Flow::kInOut, kOutput, Neighbourhood::blocks(party.sources, kOutput + 1, form));
}

template <Call blocking, Shape* shape, Performer* performer = kByNative>
void set_forms(CallTable& table) {
  set_shape<blocking, shape, Completion::kReturn, performer>(table);
  set_shape<collective_form(blocking, Form::kNonblocking), shape, Completion::kRequest>(table);
  constexpr Call kPersistent = collective_form(blocking, Form::kPersistent);
  set_shape<kPersistent, shape, Completion::kPersistent>(table);
  table[index_of(collective_form(blocking, Form::kExtension))] = table[index_of(kPersistent)];
  recipes[index_of(collective_form(blocking, Form::kExtension))] = recipes[index_of(kPersistent)];
}

}  // namespace

void implement_collectives(CallTable& table) {
  set_shape<Call::Barrier, no_buffers, Completion::kReturn, own::barrier>(table);
  set_forms<Call::Bcast, broadcast, own::broadcast>(table);
  set_forms<Call::Gather, gather>(table);
  set_forms<Call::Gatherv, gather_v>(table);
  set_forms<Call::Scatter, scatter>(table);
  set_forms<Call::Scatterv, scatter_v>(table);
  set_forms<Call::Allgather, allgather, own::allgather>(table);
  set_forms<Call::Allgatherv, allgather_v>(table);
  set_forms<Call::Alltoall, alltoall, own::alltoall>(table);
  set_forms<Call::Alltoallv, alltoall_blocks<Blocks::kOneType>, own::alltoall_v>(table);
  set_forms<Call::Alltoallw, alltoall_blocks<Blocks::kOwnTypes>>(table);
  set_forms<Call::Reduce, reduce, own::reduce>(table);
  set_forms<Call::Allreduce, allreduce, own::allreduce>(table);
  set_forms<Call::Scan, allreduce>(table);
  set_forms<Call::Exscan, exclusive_scan>(table);
  set_forms<Call::Reduce_scatter, reduce_scatter>(table);
  set_forms<Call::Reduce_scatter_block, reduce_scatter_block>(table);
  set_forms<Call::Neighbor_allgather, neighbour_allgather<Blocks::kEqual, 6>>(table);
  set_forms<Call::Neighbor_allgatherv, neighbour_allgather<Blocks::kOneType, 7>>(table);
  set_forms<Call::Neighbor_alltoall, neighbour_alltoall<Blocks::kEqual, 6>>(table);
  set_forms<Call::Neighbor_alltoallv, neighbour_alltoall<Blocks::kOneType, 8>>(table);
  set_forms<Call::Neighbor_alltoallw, neighbour_alltoall<Blocks::kOwnTypesAndAddresses, 8>>(table);
}

}  // namespace pinion::mpi::PINION_ABI
