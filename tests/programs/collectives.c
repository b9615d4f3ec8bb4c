// The collectives that Pinion performs within a node, on any number of ranks. With EVERY_SIZE set,
// each case runs on the first 1, 2, 3... ranks in turn, with small buffers only.

#include <math.h>
#include <stdint.h>

#include "harness.h"
#include "interpose/mpi/abi/predefined.h"

// Counts of ints on both sides of each change of algorithm, and not multiples of anything.
static const int kCounts[] = {0, 1, 67, 601, 9001, 150001};
static int counts_used = LENGTH(kCounts);

static MPI_Comm comm;
static int me, members;
static MPI_Datatype spaced;  // An int, and a gap of one.

static int value(int from, int to, int i) { return from * 1000003 + to * 10007 + i; }

static int* ints(size_t count) {
  int* all = (int*)malloc((count + 1) * sizeof(int));
  memset(all, -1, (count + 1) * sizeof(int));
  return all;
}

// Ranks differ in their layouts, as MPI allows.
static int step_of(int salt) { return (me + salt) % 3 == 0 ? 2 : 1; }
static MPI_Datatype type_of(int step) { return step == 2 ? spaced : MPI_INT; }

static void put(int* block, int step, int count, int from, int to) {
  for (int i = 0; i < count; ++i) block[(size_t)i * step] = value(from, to, i);
}

static void expect(const int* block, int step, int count, int from, int to) {
  for (size_t i = 0; i < (size_t)count * step; ++i) {
    CHECK(block[i] == (i % step == 0 ? value(from, to, i / step) : -1));
  }
}

static void broadcast_of(int count, int salt) {
  const int root = (salt * 3 + 1) % members;
  const int step = step_of(salt);
  int* buffer = ints((size_t)count * step);
  if (me == root) put(buffer, step, count, root, 0);
  MPI_Bcast(buffer, count, type_of(step), root, comm);
  expect(buffer, step, count, root, 0);
  CHECK(buffer[(size_t)count * step] == -1);
  free(buffer);
}

static void sums_of(int count, int salt) {
  const int root = (salt * 3 + 1) % members;
  for (int form = 0; form < 4; ++form) {
    const int everywhere = form / 2;
    const int gets = everywhere || me == root;
    const int in_place = form % 2 && gets;
    int* given = ints(count);
    int* sums = ints(count);
    put(in_place ? sums : given, 1, count, me, 0);
    const void* input = in_place ? MPI_IN_PLACE : given;
    if (everywhere) MPI_Allreduce(input, sums, count, MPI_INT, MPI_SUM, comm);
    if (!everywhere) MPI_Reduce(input, gets ? sums : NULL, count, MPI_INT, MPI_SUM, root, comm);
    for (int i = 0; gets && i < count; ++i) {
      CHECK(sums[i] == value(members * (members - 1) / 2, 0, members * i));
    }
    if (!in_place) expect(given, 1, count, me, 0);
    CHECK(sums[count] == -1);
    free(given);
    free(sums);
  }
}

static void allgather_of(int count, int salt) {
  for (int in_place = 0; in_place < 2; ++in_place) {
    const int own_step = step_of(salt + 1);
    const int step = step_of(salt + in_place);
    const size_t block = (size_t)count * step;
    int* own = ints((size_t)count * own_step);
    int* all = ints(block * members);
    put(in_place ? all + block * me : own, in_place ? step : own_step, count, me, 0);
    MPI_Allgather(in_place ? MPI_IN_PLACE : own, count, type_of(own_step), all, count,
                  type_of(step), comm);
    for (int from = 0; from < members; ++from) expect(all + block * from, step, count, from, 0);
    CHECK(all[block * members] == -1);
    free(own);
    free(all);
  }
}

// With displacements, the blocks lie in reverse order, differ in size, and some are empty.
static void alltoall_of(int count, int salt) {
  const int peers = members;
  CHECK(peers > 0);
  int counts[peers];
  int offsets[peers];
  for (int form = 0; form < 4; ++form) {
    const int displaced = form / 2;
    const int in_place = form % 2;
    const int step = step_of(salt + form);
    const int out_step = in_place ? step : step_of(salt + displaced);
    int* in = ints((size_t)count * step * peers);
    int* out = in_place ? in : ints((size_t)count * out_step * peers);
    for (int peer = 0; peer < peers; ++peer) {
      counts[peer] = displaced ? count * ((me + peer + salt) % 3) / 2 : count;
      offsets[peer] = count * (displaced ? peers - 1 - peer : peer);
      put(out + (size_t)offsets[peer] * out_step, out_step, counts[peer], me, peer);
    }
    const void* input = in_place ? MPI_IN_PLACE : out;
    if (displaced) {
      MPI_Alltoallv(input, counts, offsets, type_of(out_step), in, counts, offsets, type_of(step),
                    comm);
    } else {
      MPI_Alltoall(input, count, type_of(out_step), in, count, type_of(step), comm);
    }
    for (int peer = 0; peer < peers; ++peer) {
      const int* block = in + (size_t)offsets[peer] * step;
      expect(block, step, counts[peer], peer, me);
      CHECK(counts[peer] == count || block[(size_t)counts[peer] * step] == -1);
    }
    if (!in_place) free(out);
    free(in);
  }
}

static void right_data(void) {
  const int every_size = getenv("EVERY_SIZE") != NULL;
  if (every_size) counts_used = 3;
  MPI_Type_create_resized(MPI_INT, 0, 2 * sizeof(int), &spaced);
  MPI_Type_commit(&spaced);
  for (members = every_size ? 1 : ranks; members <= ranks; ++members) {
    MPI_Comm_split(WORLD, rank < members ? 0 : MPI_UNDEFINED, -rank, &comm);
    if (comm == MPI_COMM_NULL) continue;
    MPI_Comm_rank(comm, &me);
    for (int i = every_size ? 2 : 0; i < counts_used; ++i) {
      broadcast_of(kCounts[i], i);
      sums_of(kCounts[i], i);
      allgather_of(kCounts[i], i);
      alltoall_of(kCounts[i], i);
    }
    if (every_size) sums_of(members * 600, 0);
    MPI_Comm_free(&comm);
  }
  MPI_Type_free(&spaced);
}

// Bytes of 0 and 1 make numbers that no order or overflow
// of any type can change, if only two ranks have them.
static void compare_with_the_host(MPI_Datatype type, MPI_Op operation) {
  enum { kCount = 37, kBytes = kCount * 16 };
  char given[kBytes];
  char results[2][kBytes] = {{0}};
  MPI_Request request = MPI_REQUEST_NULL;
  for (int i = 0; i < kBytes; ++i) given[i] = (char)(rank < 2 && (i * i + i / 8 * rank) % 5 == 0);
  const int own = MPI_Allreduce(given, results[0], kCount, type, operation, WORLD);
  const int hosts =
      MPI_Iallreduce(given, results[1], kCount, type, operation, hosts_world(), &request);
  if (hosts == MPI_SUCCESS) MPI_Wait(&request, MPI_STATUS_IGNORE);
  CHECK((own == MPI_SUCCESS) == (hosts == MPI_SUCCESS));
  CHECK(memcmp(results[0], results[1], kBytes) == 0);
}

#define HANDLE(name, kind, ...) MPI_##name,
#define IS_REAL(name, kind, ...) #kind[1] == 'R' || #kind[1] == 'C',

static void every_type_and_operation(void) {
  const MPI_Datatype types[] = {PINION_NUMBER_TYPES(HANDLE)};
  const int real[] = {PINION_NUMBER_TYPES(IS_REAL)};
  const MPI_Op operations[] = {PINION_OPERATORS(HANDLE)};
  MPI_Comm_set_errhandler(hosts_world(), MPI_ERRORS_RETURN);
  MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
  for (int type = 0; type < LENGTH(types); ++type) {
    // MPICH aborts at a logical operation on real numbers.
    for (int operation = 0; operation < (real[type] ? 4 : LENGTH(operations)); ++operation) {
      compare_with_the_host(types[type], operations[operation]);
    }
  }
  MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_ARE_FATAL);
}

// Sums that round, and maxima that depend on the order: of zeros with either sign, and of NaN.
static void the_same_bits_everywhere_and_every_time(void) {
  enum { kMost = 40001 };
  static double given[kMost], first[kMost], again[kMost];
  const double odd[] = {0.0, -0.0, NAN, 1};
  for (int count = 7; count <= kMost; count += kMost - 7) {
    for (int sums = 0; sums < 2; ++sums) {
      for (int i = 0; i < count; ++i) {
        given[i] = sums ? 1e10 / (i + rank * 7 + 3) : odd[(i + i / 4 * rank) % 4];
      }
      MPI_Allreduce(given, first, count, MPI_DOUBLE, sums ? MPI_SUM : MPI_MAX, WORLD);
      MPI_Bcast(first, count, MPI_DOUBLE, 0, WORLD);
      usleep(rank % 3 * 1000);
      MPI_Allreduce(given, again, count, MPI_DOUBLE, sums ? MPI_SUM : MPI_MAX, WORLD);
      CHECK(memcmp((char*)first, (char*)again, count * sizeof(double)) == 0);
    }
  }
}

static void a_barrier_waits_for_every_rank(void) {
  for (int late = 0; late < ranks; late += 2) {
    char name[32];
    snprintf(name, sizeof name, "late-%d-of-%d", late, ranks);
    if (rank == late) {
      usleep(5000);
      fclose(fopen(name, "w"));
    }
    MPI_Barrier(WORLD);
    CHECK(access(name, F_OK) == 0);
  }
}

static void no_receive_of_the_programs_takes_their_messages(void) {
  int got = -1;
  int sum = 0;
  int done = 0;
  MPI_Request request;
  MPI_Irecv(&got, 1, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &request);
  MPI_Allreduce(&(int){1}, &sum, 1, MPI_INT, MPI_SUM, WORLD);
  MPI_Test(&request, &done, MPI_STATUS_IGNORE);
  MPI_Barrier(WORLD);
  MPI_Send(&rank, 1, MPI_INT, next, 0, WORLD);
  MPI_Wait(&request, MPI_STATUS_IGNORE);
  CHECK(!done && sum == ranks && got == previous);
}

// There are more communicators than sets of flags, and new ones take over the sets of freed ones,
// which a slow rank may still be reading.
static void communicators_take_turns_with_the_flags(void) {
  enum { kLive = 70, kRounds = 3 * kLive, kSums = 7 };
  MPI_Comm live[kLive];
  for (int round = 0; round < kRounds; ++round) {
    MPI_Comm* made = &live[round % kLive];
    if (round >= kLive) MPI_Comm_free(made);
    MPI_Comm_dup(WORLD, made);
    for (int i = 0; i < kSums; ++i) {
      int sum = rank + round + i;
      MPI_Allreduce(MPI_IN_PLACE, &sum, 1, MPI_INT, MPI_SUM,
                    i < 6 ? *made : live[round % kLive / 2]);
      CHECK(sum == ranks * (ranks - 1) / 2 + ranks * (round + i));
    }
  }
  for (int i = 0; i < kLive; ++i) MPI_Comm_free(&live[i]);
}

// The root runs far ahead of one reader, which must still get each payload as it was sent.
static void a_late_reader_gets_every_broadcast(void) {
  enum { kBroadcasts = 300, kCount = 700 };
  int buffer[kCount];
  if (rank == ranks - 1) usleep(20000);
  for (int i = 0; i < kBroadcasts; ++i) {
    if (rank == 0) put(buffer, 1, kCount, 0, i);
    MPI_Bcast(buffer, kCount, MPI_INT, 0, WORLD);
    expect(buffer, 1, kCount, 0, i);
  }
}

static int stride;

static void add_columns(void* given, void* sums, int* count, MPI_Datatype* type) {
  for (int i = 0; i < 4 * *count; ++i) {
    const int place = i / *count * stride + i % *count;
    ((int*)sums)[place] += ((int*)given)[place];
  }
}

// An element is a column of a matrix, so the elements interleave. The ranks differ in their
// strides.
static void sums_of_columns(void) {
  MPI_Op add;
  MPI_Op_create(add_columns, 1, &add);
  for (int count = 4; count < 20000; count *= 3) {
    MPI_Datatype rows, column;
    stride = count + rank * 100;
    MPI_Type_vector(4, 1, stride, MPI_INT, &rows);
    MPI_Type_create_resized(rows, 0, sizeof(int), &column);
    MPI_Type_commit(&column);
    int* matrix = ints((size_t)4 * stride);
    for (int i = 0; i < 4 * count; ++i) matrix[i / count * stride + i % count] = i * (rank + 1);
    MPI_Allreduce(MPI_IN_PLACE, matrix, count, column, add, WORLD);
    for (int i = 0; i < 4 * count; ++i)
      CHECK(matrix[i / count * stride + i % count] == i * ranks * (ranks + 1) / 2);
    free(matrix);
    MPI_Type_free(&column);
    MPI_Type_free(&rows);
  }
  MPI_Op_free(&add);
}

// Erroneous and fatal: one count fits a flag, and the other does not.
static void sums_of_different_lengths(void) {
  static int sums[1000];
  for (int i = 0; i < 10; ++i) MPI_Barrier(WORLD);
  MPI_Allreduce(MPI_IN_PLACE, sums, rank == 0 ? 1 : LENGTH(sums), MPI_INT, MPI_SUM, WORLD);
}

// Erroneous. A longer buffer passes, as on the hosts. No rank takes a cut message for a result.
static void counts_that_differ(void) {
  int buffer[3] = {rank, rank, rank};
  MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
  CHECK(MPI_Bcast(buffer, rank == 0 ? 1 : 2, MPI_INT, 0, WORLD) == MPI_SUCCESS);
  CHECK(buffer[0] == 0 && buffer[1] == rank);
  static int longer[10000];
  longer[0] = rank;
  MPI_Bcast(longer, rank == 0 ? 1 : LENGTH(longer), MPI_INT, 0, WORLD);
  CHECK(longer[0] == 0);
  const int error = MPI_Bcast(buffer, rank == ranks / 2 ? 1 : 2, MPI_INT, 0, WORLD);
  CHECK(rank == ranks / 2 ? class_of(error) == MPI_ERR_TRUNCATE && buffer[1] == rank
                          : error != MPI_SUCCESS || buffer[1] == 0);
  MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_ARE_FATAL);
}

// Erroneous: the last rank leaves a broadcast out.
static void a_left_message_reaches_no_other_kind(void) {
  int number = 1000;
  int sum = 0;
  MPI_Comm own = MPI_COMM_NULL;
  MPI_Comm_dup(WORLD, &own);
  if (rank < ranks - 1) MPI_Bcast(&number, 1, MPI_INT, 0, own);
  MPI_Allreduce(&(int){1}, &sum, 1, MPI_INT, MPI_SUM, own);
  CHECK(sum == ranks);
  MPI_Comm_free(&own);
}

// Erroneous, and hosts differ, so it prints what happened.
static void bad_arguments(void) {
  int all[2] = {1, 1};
  int* many = ints(ranks);
  MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
  const int errors[] = {
      MPI_Bcast(all, 1, MPI_INT, ranks, WORLD),
      MPI_Bcast(all, -1, MPI_INT, 0, WORLD),
      MPI_Allreduce(all, all, 2, MPI_INT, MPI_SUM, WORLD),
      MPI_Allreduce(all, all + 1, 1, MPI_BYTE, MPI_OP_NULL, WORLD),
      MPI_Allgather(many + rank, 1, MPI_INT, many, 1, MPI_INT, WORLD),
      MPI_Alltoall(many, 1, MPI_INT, many, 1, MPI_INT, WORLD),
      MPI_Alltoall(many, 1, MPI_DATATYPE_NULL, all, 1, MPI_INT, WORLD),
  };
  for (int i = 0; rank == 0 && i < LENGTH(errors); ++i) printf("%d ", class_of(errors[i]));
  if (rank == 0) printf("\n");
  MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_ARE_FATAL);
  free(many);
}

int main(int argc, char** argv) {
  const struct Case cases[] = {
      CASE(right_data),
      CASE(the_same_bits_everywhere_and_every_time),
      CASE(a_barrier_waits_for_every_rank),
      CASE(no_receive_of_the_programs_takes_their_messages),
      CASE(communicators_take_turns_with_the_flags),
      CASE(a_late_reader_gets_every_broadcast),
      CASE(sums_of_different_lengths),
      CASE(sums_of_columns),
      CASE(every_type_and_operation),
      CASE(counts_that_differ),
      CASE(a_left_message_reaches_no_other_kind),
      CASE(bad_arguments),
  };
  return run_cases(argc, argv, MPI_THREAD_SINGLE, cases, LENGTH(cases));
}
