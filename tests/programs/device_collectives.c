// Every collective gives with device buffers what it gives with host buffers, to the last byte
// that it must not touch. From two to four ranks.

#include "device_buffers.h"

#if defined(OMPI_MAJOR_VERSION) && OMPI_MAJOR_VERSION < 5
#include <mpi-ext.h>
#define PERSISTENT(name) MPIX_##name##_init
#else
#define PERSISTENT(name) MPI_##name##_init
#endif

enum { kCount = 24, kBytes = 16 << 10, kMostPeers = 4 };
enum Form { kBlocking, kNonblocking, kPersistent };

// Of the call under test.
static enum Form form;
static MPI_Comm comm;
static MPI_Datatype type;
static MPI_Op op;
static int root, is_root, in_place;
static int counts[kMostPeers], equal_counts[kMostPeers], places[kMostPeers];
static int byte_places[kMostPeers];
static MPI_Aint addresses[kMostPeers];
static MPI_Datatype types[kMostPeers];

static void finish(MPI_Request* request) {
  if (form == kPersistent) MPI_Start(request);
  MPI_Waitall(1, request, MPI_STATUSES_IGNORE);
  if (form == kPersistent) MPI_Request_free(request);
}

#define COLLECTIVE(name, nonblocking, ...)                                                 \
  static void nonblocking##_under_test(void* in, void* out) {                              \
    MPI_Request request = MPI_REQUEST_NULL;                                                \
    int own = 0;                                                                           \
    MPI_Comm_rank(comm, &own);                                                             \
    if (form == kBlocking) MPI_##name(__VA_ARGS__, comm);                                  \
    if (form == kNonblocking) MPI_##nonblocking(__VA_ARGS__, comm, &request);              \
    if (form == kPersistent) PERSISTENT(name)(__VA_ARGS__, comm, MPI_INFO_NULL, &request); \
    finish(&request);                                                                      \
  }

#define IN (in_place ? MPI_IN_PLACE : in)
#define AT_ROOT(buffer) (in_place && is_root ? MPI_IN_PLACE : (buffer))
#define SHARE (counts[own])

COLLECTIVE(Bcast, Ibcast, out, kCount, type, root)
COLLECTIVE(Gather, Igather, AT_ROOT(in), kCount, type, out, kCount, type, root)
COLLECTIVE(Gatherv, Igatherv, AT_ROOT(in), SHARE, type, out, counts, places, type, root)
COLLECTIVE(Scatter, Iscatter, in, kCount, type, AT_ROOT(out), kCount, type, root)
COLLECTIVE(Scatterv, Iscatterv, in, counts, places, type, AT_ROOT(out), SHARE, type, root)
COLLECTIVE(Allgather, Iallgather, IN, kCount, type, out, kCount, type)
COLLECTIVE(Allgatherv, Iallgatherv, IN, SHARE, type, out, counts, places, type)
COLLECTIVE(Alltoall, Ialltoall, IN, kCount, type, out, kCount, type)
COLLECTIVE(Alltoallv, Ialltoallv, IN, equal_counts, places, type, out, equal_counts, places, type)
COLLECTIVE(Alltoallw, Ialltoallw, IN, equal_counts, byte_places, types, out, equal_counts,
           byte_places, types)
COLLECTIVE(Reduce, Ireduce, AT_ROOT(in), out, kCount, type, op, root)
COLLECTIVE(Allreduce, Iallreduce, IN, out, kCount, type, op)
COLLECTIVE(Reduce_scatter, Ireduce_scatter, IN, out, counts, type, op)
COLLECTIVE(Reduce_scatter_block, Ireduce_scatter_block, IN, out, kCount, type, op)
COLLECTIVE(Scan, Iscan, IN, out, kCount, type, op)
COLLECTIVE(Exscan, Iexscan, IN, out, kCount, type, op)
COLLECTIVE(Neighbor_allgather, Ineighbor_allgather, in, kCount, type, out, kCount, type)
COLLECTIVE(Neighbor_allgatherv, Ineighbor_allgatherv, in, kCount, type, out, equal_counts, places,
           type)
COLLECTIVE(Neighbor_alltoall, Ineighbor_alltoall, in, kCount, type, out, kCount, type)
COLLECTIVE(Neighbor_alltoallv, Ineighbor_alltoallv, in, equal_counts, places, type, out,
           equal_counts, places, type)
COLLECTIVE(Neighbor_alltoallw, Ineighbor_alltoallw, in, equal_counts, addresses, types, out,
           equal_counts, addresses, types)

typedef void Collective(void* in, void* out);

// Those that intercommunicators have come first.
enum { kBetweenGroups = 14 };
static Collective* const kCollectives[] = {
    Ibcast_under_test,          Igather_under_test,
    Igatherv_under_test,        Iscatter_under_test,
    Iscatterv_under_test,       Iallgather_under_test,
    Iallgatherv_under_test,     Ialltoall_under_test,
    Ialltoallv_under_test,      Ialltoallw_under_test,
    Ireduce_under_test,         Iallreduce_under_test,
    Ireduce_scatter_under_test, Ireduce_scatter_block_under_test,
    Iscan_under_test,           Iexscan_under_test,
};
static Collective* const kNeighbourly[] = {
    Ineighbor_allgather_under_test, Ineighbor_allgatherv_under_test, Ineighbor_alltoall_under_test,
    Ineighbor_alltoallv_under_test, Ineighbor_alltoallw_under_test,
};

// An element is two ints with a hole between.
static void combine_spaced(void* from, void* to, int* count, MPI_Datatype* unused) {
  for (int i = 0; i < 3 * *count; ++i) {
    if (i % 3 != 1) ((unsigned*)to)[i] += ((unsigned*)from)[i];
  }
}

// With `mixed`, odd ranks send from the host and even ones receive there.
static int agrees(Collective* collective, int mixed) {
  char* in = filled(kBytes, rank);
  char* wanted = filled(kBytes, 50 + rank);
  const enum Kind in_kind = mixed && rank % 2 == 1 ? kPinned : kDevice;
  const enum Kind out_kind = mixed && rank % 2 == 0 ? kPinned : kDevice;
  char* device_in = filled_as(in_kind, kBytes, rank);
  char* device_out = filled_as(out_kind, kBytes, 50 + rank);
  collective(in, wanted);
  collective(device_in, device_out);
  gpu_synchronize();
  char* got = contents_of(device_out, kBytes);
  const int same = memcmp(got, wanted, kBytes) == 0;
  expect(device_in, kBytes, rank);
  free(in);
  free(wanted);
  free(got);
  gpu_free(in_kind, device_in);
  gpu_free(out_kind, device_out);
  return same;
}

static void compare_all(Collective* const* collectives, int number, int may_be_in_place) {
  MPI_Datatype spaced;
  MPI_Op own_op;
  MPI_Type_vector(2, 1, 2, MPI_UNSIGNED, &spaced);
  MPI_Type_commit(&spaced);
  MPI_Op_create(combine_spaced, 1, &own_op);
  for (int round = 0; round < 6; ++round) {
    form = round % 3;
    in_place = may_be_in_place && round % 2;
    type = round < 3 ? MPI_UNSIGNED : spaced;
    op = round < 3 ? MPI_SUM : own_op;
    for (int i = 0; i < kMostPeers; ++i) {
      counts[i] = kCount - i;
      equal_counts[i] = kCount;
      // On one rank, Open MPI 4.1 and MPICH 4.0 each get some displacements wrong.
      places[i] = comm == MPI_COMM_SELF ? 0 : (kMostPeers - i) * 2 * kCount;
      addresses[i] = byte_places[i] = places[i] * 12;
      types[i] = type;
    }
    for (int i = 0; i < number; ++i) {
      char what[64];
      snprintf(what, sizeof what, "collective %d in round %d", i, round);
      check(agrees(collectives[i], round == 2), what, __FILE__, __LINE__);
    }
  }
  MPI_Op_free(&own_op);
  MPI_Type_free(&spaced);
}

static void on_the_world(void) {
  comm = WORLD;
  root = ranks - 1;
  is_root = rank == root;
  compare_all(kCollectives, LENGTH(kCollectives), 1);
}

static void on_one_rank(void) {
  comm = MPI_COMM_SELF;
  root = 0;
  is_root = 1;
  compare_all(kCollectives, LENGTH(kCollectives), 1);
}

static void between_groups(void) {
  if (ranks % 2 != 0) return;
  MPI_Comm half;
  MPI_Comm_split(WORLD, rank % 2, rank, &half);
  MPI_Intercomm_create(half, 0, WORLD, 1 - rank % 2, 0, &comm);
  root = rank % 2 ? 0 : rank == 0 ? MPI_ROOT : MPI_PROC_NULL;
  compare_all(kCollectives, kBetweenGroups, 0);
  MPI_Comm_free(&comm);
  MPI_Comm_free(&half);
}

// The ends of the line have a neighbour that is MPI_PROC_NULL.
static void among_neighbours(void) {
  const int one = 1;
  MPI_Cart_create(WORLD, 1, &ranks, (int[]){0}, 0, &comm);
  compare_all(kNeighbourly, LENGTH(kNeighbourly), 0);
  MPI_Comm_free(&comm);
  MPI_Dist_graph_create_adjacent(WORLD, 1, &previous, &one, 1, &next, &one, MPI_INFO_NULL, 0,
                                 &comm);
  compare_all(kNeighbourly, LENGTH(kNeighbourly), 0);
  MPI_Comm_free(&comm);
}

// The block of an absent neighbour may be anywhere, and the program may write to it meanwhile.
static void absent_neighbours_are_left_alone(void) {
  MPI_Request request;
  int halo[2] = {-1, -1};
  int* out = gpu_allocate(kDevice, sizeof halo);
  int* in = gpu_allocate(kDevice, sizeof halo);
  MPI_Cart_create(WORLD, 1, &ranks, (int[]){0}, 0, &comm);
  gpu_write(out, (int[]){rank, rank}, sizeof halo);
  gpu_write(in, halo, sizeof halo);
  const int offsets[] = {rank == 0 ? -(1 << 28) : 0, 1};
  MPI_Ineighbor_alltoallv(out, (int[]){1, 1}, offsets, MPI_INT, in, (int[]){1, 1}, offsets, MPI_INT,
                          comm, &request);
  if (rank == ranks - 1) gpu_write(in + 1, &ranks, sizeof ranks);
  MPI_Wait(&request, MPI_STATUS_IGNORE);
  gpu_read(halo, in, sizeof halo);
  CHECK(halo[0] == rank - 1 && halo[1] == rank + 1);
  MPI_Comm_free(&comm);
  gpu_free(kDevice, out);
  gpu_free(kDevice, in);
}

static void each_start_takes_the_present_contents(void) {
  int* value = gpu_allocate(kDevice, 2 * sizeof(int));
  MPI_Request request;
  PERSISTENT(Allreduce)(value, value + 1, 1, MPI_INT, MPI_SUM, WORLD, MPI_INFO_NULL, &request);
  for (int round = 1; round <= 3; ++round) {
    int sum = 0;
    gpu_write(value, &round, sizeof round);
    MPI_Startall(1, &request);
    for (int done = 0; !done;) MPI_Test(&request, &done, MPI_STATUS_IGNORE);
    gpu_read_unordered(&sum, value + 1, sizeof sum);
    CHECK(sum == round * ranks);
  }
  MPI_Request_free(&request);
  gpu_free(kDevice, value);
}

// The blocks are in two allocations, and the buffer is MPI_BOTTOM.
static void absolute_addresses(void) {
  char* blocks[] = {on_device(kBytes, rank), on_device(1 << 21, rank)};
  MPI_Aint starts[2];
  MPI_Datatype both;
  for (int i = 0; i < 2; ++i) MPI_Get_address(blocks[i], &starts[i]);
  MPI_Type_create_hindexed_block(2, kBytes, starts, MPI_BYTE, &both);
  MPI_Type_commit(&both);
  MPI_Bcast(MPI_BOTTOM, 1, both, 0, WORLD);
  MPI_Type_free(&both);
  for (int i = 0; i < 2; ++i) expect_and_free(blocks[i], kBytes, 0);
}

int main(int argc, char** argv) {
  const struct Case cases[] = {
      CASE(on_the_world),
      CASE(on_one_rank),
      CASE(between_groups),
      CASE(among_neighbours),
      CASE(absent_neighbours_are_left_alone),
      CASE(each_start_takes_the_present_contents),
      CASE(absolute_addresses),
  };
  gpu_start();
  return run_cases(argc, argv, MPI_THREAD_SINGLE, cases, LENGTH(cases));
}
