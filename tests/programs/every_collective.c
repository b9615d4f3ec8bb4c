// Every collective in every form, on any number of ranks from two. Each call is made twice on equal
// buffers: on a communicator that Pinion carries, and in its blocking form on a twin of that which
// is the host's. All bytes must come out the same, those around the blocks too.

#include "harness.h"

#if defined(OPEN_MPI) && OMPI_MAJOR_VERSION < 5
#include <mpi-ext.h>
#define INIT_OF(name) MPIX_##name##_init
#else
#define INIT_OF(name) MPI_##name##_init
#endif

enum Form { kBlocking, kNonblocking, kPersistent, kForms };
enum { kMostRanks = 64 };

static MPI_Comm twins[2];    // Pinion's, and the host's.
static MPI_Datatype spaced;  // An int, and a gap of one.
static enum Form form;
static int count, in_place, root;

// Of the call that is being made.
static MPI_Comm comm;
static enum Form present_form;
static int *out, *in;
static size_t ints;
static int calls;  // On Pinion's communicator.

static void fill_buffers(void) {
  for (size_t i = 0; i < ints; ++i) {
    out[i] = (int)((i * 7 + (size_t)rank * 13) % 1009);
    in[i] = (int)((i * 11 + (size_t)rank * 17) % 1013);
  }
}

// The second run shows that a persistent request reads its buffers at each start.
static void run_twice(MPI_Request* request) {
  for (int run = 0; run < 2; ++run) {
    run == 0 ? (void)memset(out, 0, ints * sizeof(int)) : fill_buffers();
    MPI_Start(request);
    MPI_Wait(request, MPI_STATUS_IGNORE);
  }
  MPI_Request_free(request);
}

#define CALL(name, nonblocking, ...)                             \
  do {                                                           \
    MPI_Request request = MPI_REQUEST_NULL;                      \
    if (present_form == kBlocking) {                             \
      MPI_##name(__VA_ARGS__, comm);                             \
    } else if (present_form == kNonblocking) {                   \
      MPI_##nonblocking(__VA_ARGS__, comm, &request);            \
      MPI_Wait(&request, MPI_STATUS_IGNORE);                     \
    } else {                                                     \
      INIT_OF(name)(__VA_ARGS__, comm, MPI_INFO_NULL, &request); \
      run_twice(&request);                                       \
    }                                                            \
  } while (0)

static void compare(void (*call)(void)) {
  int* results[2];
  ints = (size_t)(count + 1) * 4 * ranks;
  for (int side = 0; side < 2; ++side) {
    results[side] = out = (int*)malloc(2 * ints * sizeof(int));
    in = out + ints;
    fill_buffers();
    comm = twins[side];
    present_form = side == 0 ? form : kBlocking;
    call();
  }
  calls += form == kPersistent ? 2 : 1;
  CHECK(memcmp(results[0], results[1], 2 * ints * sizeof(int)) == 0);
  free(results[0]);
  free(results[1]);
}

// Ranks differ in their layouts, as MPI allows.
static MPI_Datatype type_for(int salt) { return (rank + salt + count) % 3 == 0 ? spaced : MPI_INT; }
static void* out_unless(int stays) { return stays ? MPI_IN_PLACE : out; }

// Blocks in reverse order, with gaps, of sizes that differ. Some are empty.
static int counts[kMostRanks], places[kMostRanks], byte_places[kMostRanks];
static MPI_Aint addresses[kMostRanks];
static MPI_Datatype types[kMostRanks];

static void vary(int salt) {
  for (int peer = 0; peer < ranks; ++peer) {
    counts[peer] = count * ((peer + salt) % 3) / 2;
    places[peer] = (count + 1) * (ranks - 1 - peer);
    addresses[peer] = byte_places[peer] = 2 * places[peer] * (int)sizeof(int);
    types[peer] = type_for(peer);
  }
}

static void broadcast(void) { CALL(Bcast, Ibcast, in, count, type_for(0), root); }

static void gather(void) {
  CALL(Gather, Igather, out_unless(in_place && rank == root), count, type_for(0), in, count,
       type_for(1), root);
}

static void gather_v(void) {
  vary(1);
  CALL(Gatherv, Igatherv, out_unless(in_place && rank == root), counts[rank], type_for(0), in,
       counts, places, type_for(1), root);
}

static void scatter(void) {
  CALL(Scatter, Iscatter, in, count, type_for(0), out_unless(in_place && rank == root), count,
       type_for(1), root);
}

static void scatter_v(void) {
  vary(1);
  CALL(Scatterv, Iscatterv, in, counts, places, type_for(0), out_unless(in_place && rank == root),
       counts[rank], type_for(1), root);
}

static void allgather(void) {
  CALL(Allgather, Iallgather, out_unless(in_place), count, type_for(0), in, count, type_for(1));
}

static void allgather_v(void) {
  vary(2);
  CALL(Allgatherv, Iallgatherv, out_unless(in_place), counts[rank], type_for(0), in, counts, places,
       type_for(1));
}

static void alltoall(void) {
  CALL(Alltoall, Ialltoall, out_unless(in_place), count, type_for(0), in, count, type_for(1));
}

static void alltoall_v(void) {
  vary(rank);
  CALL(Alltoallv, Ialltoallv, out_unless(in_place), counts, places, type_for(0), in, counts, places,
       type_for(1));
}

static void alltoall_w(void) {
  vary(rank);
  CALL(Alltoallw, Ialltoallw, out_unless(in_place), counts, byte_places, types, in, counts,
       byte_places, types);
}

static MPI_Op operation;
static MPI_Datatype operand;

// MPICH 4.0 crashes in a large one in place, unless the root is rank 0. So the twin's root gives a
// copy.
static void reduce(void) {
  const int root_in_place = in_place && rank == root;
  int* copy = memcpy(malloc(ints * sizeof(int)), in, ints * sizeof(int));
  const void* given = root_in_place && comm == twins[1] ? copy : out_unless(root_in_place);
  CALL(Reduce, Ireduce, given, in, count, operand, operation, root);
  free(copy);
}

static void allreduce(void) {
  CALL(Allreduce, Iallreduce, out_unless(in_place), in, count, operand, operation);
}

static void scan(void) { CALL(Scan, Iscan, out_unless(in_place), in, count, operand, operation); }

// What MPI leaves undefined: the first rank's result here, and in place all that follows a rank's
// share below.
static void exclusive_scan(void) {
  CALL(Exscan, Iexscan, out_unless(in_place), in, count, operand, operation);
  if (rank == 0) fill_buffers();
}

static void forget_input(int share) {
  MPI_Aint lower = 0;
  MPI_Aint extent = 0;
  MPI_Type_get_extent(operand, &lower, &extent);
  if (in_place) memset((char*)in + share * extent, 0, ints * sizeof(int) - share * extent);
}

static void reduce_scatter(void) {
  vary(1);
  CALL(Reduce_scatter, Ireduce_scatter, out_unless(in_place), in, counts, operand, operation);
  forget_input(counts[rank]);
}

static void reduce_scatter_block(void) {
  CALL(Reduce_scatter_block, Ireduce_scatter_block, out_unless(in_place), in, count, operand,
       operation);
  forget_input(count);
}

static void neighbour_allgather(void) {
  CALL(Neighbor_allgather, Ineighbor_allgather, out, count, type_for(0), in, count, type_for(1));
}

// Every block has `count` elements.
static void place_evenly(void) {
  vary(0);
  for (int peer = 0; peer < ranks; ++peer) counts[peer] = count;
}

static void neighbour_allgather_v(void) {
  place_evenly();
  CALL(Neighbor_allgatherv, Ineighbor_allgatherv, out, count, type_for(0), in, counts, places,
       type_for(1));
}

static void neighbour_alltoall(void) {
  CALL(Neighbor_alltoall, Ineighbor_alltoall, out, count, type_for(0), in, count, type_for(1));
}

static void neighbour_alltoall_v(void) {
  place_evenly();
  CALL(Neighbor_alltoallv, Ineighbor_alltoallv, out, counts, places, type_for(0), in, counts,
       places, type_for(1));
}

static void neighbour_alltoall_w(void) {
  place_evenly();
  CALL(Neighbor_alltoallw, Ineighbor_alltoallw, out, counts, addresses, types, in, counts,
       addresses, types);
}

static void open_twins(void) {
  CHECK(ranks >= 2 && ranks <= kMostRanks);
  MPI_Comm_dup(WORLD, &twins[0]);
  twins[1] = make_hosts_world();
  MPI_Type_create_resized(MPI_INT, 0, 2 * sizeof(int), &spaced);
  MPI_Type_commit(&spaced);
}

static void close_twins(void) {
  MPI_Comm_free(&twins[0]);
  MPI_Comm_free(&twins[1]);
  MPI_Type_free(&spaced);
}

// The counts lie on both sides of each change of algorithm. COUNTS=N takes only the first N.
static void compare_all(void (*const* each)(void), int how_many, enum Form forms, int places_too) {
  const int all[] = {3, 0, 601, 9001, 70001};
  const char* some = getenv("COUNTS");
  for (int c = 0; c < (some ? atoi(some) : LENGTH(all)); ++c) {
    count = all[c];
    root = (c * 3 + 1) % ranks;
    for (form = kBlocking; form < forms; ++form) {
      for (in_place = 0; in_place <= places_too; ++in_place) {
        for (int i = 0; i < how_many; ++i) compare(each[i]);
      }
    }
  }
}

static void moves(void) {
  void (*const each[])(void) = {broadcast, gather,      gather_v, scatter,    scatter_v,
                                allgather, allgather_v, alltoall, alltoall_v, alltoall_w};
  open_twins();
  compare_all(each, LENGTH(each), kForms, 1);
  close_twins();
}

// Those that keep the order of the ranks come first.
static void (*const kReductions[])(void) = {allreduce, scan,           exclusive_scan,
                                            reduce,    reduce_scatter, reduce_scatter_block};

static void reductions(void) {
  open_twins();
  operation = MPI_SUM;
  operand = MPI_INT;
  compare_all(kReductions, LENGTH(kReductions), kForms, 1);
  close_twins();
}

// The largest value is often there twice. MPI_SHORT_INT has a hole.
static void locations(void) {
  open_twins();
  operation = MPI_MAXLOC;
  operand = MPI_2INT;
  compare_all(kReductions, LENGTH(kReductions), kForms, 0);
  operation = MPI_MINLOC;
  operand = MPI_SHORT_INT;
  compare_all(kReductions, 1, kNonblocking, 0);
  close_twins();
}

// Composes x -> a x + b, with the two at every other int. It is associative, and does not commute.
static void compose(void* left, void* right, int* length, MPI_Datatype* type) {
  const unsigned* first = (const unsigned*)left;
  unsigned* second = (unsigned*)right;
  CHECK(*type == operand);
  for (size_t i = 0; i < (size_t)*length * 4; i += 4) {
    second[i + 2] += second[i] * first[i + 2];
    second[i] *= first[i];
  }
}

static void add_spaced(void* left, void* right, int* length, MPI_Datatype* type) {
  for (size_t i = 0; i < (size_t)*length * 2; i += 2) ((int*)right)[i] += ((const int*)left)[i];
}

static void users_operations(void) {
  open_twins();
  MPI_Op_create(add_spaced, 1, &operation);
  operand = spaced;
  compare_all(kReductions, LENGTH(kReductions), kNonblocking, 1);
  MPI_Op_free(&operation);
  MPI_Op_create(compose, 0, &operation);
  MPI_Type_contiguous(2, spaced, &operand);
  MPI_Type_commit(&operand);
  if (!skipped_on("MVAPICH", "an operation that does not commute, at which the host aborts"))
    compare_all(kReductions, 3, kNonblocking, 1);
  MPI_Type_free(&operand);
  MPI_Op_free(&operation);
  close_twins();
}

// A line, whose ends have MPI_PROC_NULL, and a ring with edges in one direction.
static void neighbourhoods(void) {
  void (*const each[])(void) = {neighbour_allgather, neighbour_allgather_v, neighbour_alltoall,
                                neighbour_alltoall_v, neighbour_alltoall_w};
  for (int is_ring = 0; is_ring < 2; ++is_ring) {
    open_twins();
    for (int side = 0; side < 2; ++side) {
      MPI_Comm plain = twins[side];
      const int one = 1;
      is_ring ? MPI_Dist_graph_create_adjacent(plain, 1, &previous, &one, 1, &next, &one,
                                               MPI_INFO_NULL, 0, &twins[side])
              : MPI_Cart_create(plain, 1, &ranks, &is_ring, 0, &twins[side]);
      MPI_Comm_free(&plain);
    }
    compare_all(each, LENGTH(each), kForms, 0);
    close_twins();
  }
}

// Persistent ones may be started in any order. All outlive their communicator.
static void many_at_once(void) {
  enum { kMany = 40, kCount = 20000 };
  static int given[kMany][kCount], sums[kMany][kCount];
  MPI_Request requests[kMany];
  MPI_Comm_dup(WORLD, &comm);
  for (int i = 0; i < kMany; ++i) {
    const int length = i % 3 == 0 ? kCount : 1;
    for (int k = 0; k < length; ++k) given[i][k] = i + rank + k;
    i % 2 == 0 ? MPI_Iallreduce(given[i], sums[i], length, MPI_INT, MPI_SUM, comm, &requests[i])
               : INIT_OF(Allreduce)(given[i], sums[i], length, MPI_INT, MPI_SUM, comm,
                                    MPI_INFO_NULL, &requests[i]);
  }
  for (int i = 1; i < kMany; i += 2) MPI_Start(&requests[rank % 2 == 0 ? i : kMany - i]);
  MPI_Barrier(comm);
  MPI_Comm_free(&comm);
  for (int i = kMany; i-- > 0;) {
    const int last = i % 3 == 0 ? kCount - 1 : 0;
    MPI_Wait(&requests[i], MPI_STATUS_IGNORE);
    CHECK(sums[i][last] == (i + last) * ranks + ranks * (ranks - 1) / 2);
    if (i % 2 == 1) MPI_Request_free(&requests[i]);
  }
  calls += kMany + 1;
}

// The last rank's part needs the others, which wait in the host for that rank meanwhile.
static void they_advance_in_the_hosts_calls(void) {
  enum { kCount = 300001 };
  static int given[kCount], sums[kCount];
  open_twins();
  for (int length = 1; length <= kCount; length += kCount / 3) {
    MPI_Request request = MPI_REQUEST_NULL;
    given[length - 1] = length + rank;
    MPI_Iallreduce(given, sums, length, MPI_INT, MPI_SUM, twins[0], &request);
    if (rank == ranks - 1) MPI_Wait(&request, MPI_STATUS_IGNORE);
    MPI_Barrier(twins[1]);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    CHECK(sums[length - 1] == length * ranks + ranks * (ranks - 1) / 2);
    ++calls;
  }
  close_twins();
}

static void print_calls(void) {
  if (rank == 0) printf("calls: %d\n", calls);
}

int main(int argc, char** argv) {
  const struct Case cases[] = {
      CASE(moves),
      CASE(reductions),
      CASE(locations),
      CASE(users_operations),
      CASE(neighbourhoods),
      CASE(many_at_once),
      CASE(they_advance_in_the_hosts_calls),
      CASE(print_calls),
  };
  return run_cases(argc, argv, MPI_THREAD_SINGLE, cases, LENGTH(cases));
}
