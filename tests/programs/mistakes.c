// Deadlocks and disagreements between ranks, for PINION_CHECK; and legal programs that look like
// them.

#include "harness.h"

static int values[1 << 18];

static void receives_head_to_head(void) {
  MPI_Recv(values, 1, MPI_INT, next, 7, WORLD, MPI_STATUS_IGNORE);
}

static void sends_head_to_head(void) { MPI_Ssend(values, 1, MPI_INT, next, 7, WORLD); }

static void waits_for_another_tag(void) {
  MPI_Request requests[2];
  MPI_Irecv(values, 1, MPI_INT, MPI_ANY_SOURCE, 7, WORLD, &requests[0]);
  MPI_Isend(values + 1, 1, MPI_INT, next, 8, WORLD, &requests[1]);
  MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
}

static void receives_during_a_barrier(void) {
  if (rank == 0) MPI_Recv(values, 1, MPI_INT, 1, 7, WORLD, MPI_STATUS_IGNORE);
  MPI_Barrier(WORLD);
}

static void one_rank_is_slow(void) {
  if (rank == 0) {
    sleep(6);
    MPI_Send(values, 1, MPI_INT, 1, 7, WORLD);
  } else if (rank == 1) {
    MPI_Recv(values, 1, MPI_INT, 0, 7, WORLD, MPI_STATUS_IGNORE);
  }
}

static void add_slowly(void* in, void* inout, int* count, MPI_Datatype* type) {
  (void)type;
  sleep(6);
  for (int i = 0; i < *count; ++i) ((int*)inout)[i] += ((int*)in)[i];
}

// The other rank has freed the communicator, and waits on another one.
static void a_reduction_is_slow(void) {
  MPI_Comm comm;
  MPI_Op slow;
  MPI_Comm_dup(WORLD, &comm);
  MPI_Op_create(add_slowly, 1, &slow);
  MPI_Reduce(values, values + 1, 1, MPI_INT, slow, 0, comm);
  MPI_Comm_free(&comm);
  MPI_Op_free(&slow);
}

static int finish_slowly(MPI_Comm comm, int key, void* value, void* extra) {
  (void)comm, (void)key, (void)value, (void)extra;
  one_rank_is_slow();
  return MPI_SUCCESS;
}

static void a_callback_of_finalize_is_slow(void) {
  int key = 0;
  MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, finish_slowly, &key, NULL);
  MPI_Comm_set_attr(MPI_COMM_SELF, key, NULL);
}

static void receives_from_a_finished_rank(void) {
  if (rank == 0) MPI_Recv(values, 1, MPI_INT, 1, 7, WORLD, MPI_STATUS_IGNORE);
  exit(MPI_Finalize());
}

static void pass_as(MPI_Datatype sent, int sent_count, MPI_Datatype received, int received_count) {
  if (rank == 0) MPI_Send(values, sent_count, sent, 1, 7, WORLD);
  if (rank == 1) MPI_Recv(values, received_count, received, 0, 7, WORLD, MPI_STATUS_IGNORE);
}

static void integers_as_floats(void) { pass_as(MPI_INT, 4, MPI_FLOAT, 4); }

static void types_that_agree(void) {
  MPI_Datatype strided;
  MPI_Type_vector(4, 1, 2, MPI_INT, &strided);
  MPI_Type_commit(&strided);
  pass_as(strided, 1, MPI_INT, 100);
  pass_as(MPI_INT, 3, strided, 1);
  pass_as(MPI_INT, 4, MPI_PACKED, 16);
  MPI_Gather(values, 1, strided, values + 100, 4, MPI_INT, 0, WORLD);
  MPI_Type_free(&strided);
}

static void another_call(void) {
  if (rank == 0) MPI_Bcast(values, 1, MPI_INT, 1, WORLD);
  if (rank != 0) MPI_Reduce(values, values + 1, 1, MPI_INT, MPI_SUM, 1, WORLD);
}

static void one_call_more(void) {
  MPI_Comm comm;
  MPI_Comm_dup(WORLD, &comm);
  if (rank == 0) MPI_Bcast(values, 1, MPI_INT, 0, comm);
}

static void another_root(void) { MPI_Bcast(values, 1, MPI_INT, next, WORLD); }

static void another_operation(void) {
  MPI_Allreduce(values, values + 1, 1, MPI_INT, rank == 0 ? MPI_SUM : MPI_MAX, WORLD);
}

static void another_size(void) {
  MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
  MPI_Bcast(values, rank == 0 ? 1 : 2, MPI_INT, 0, WORLD);
}

int main(int argc, char** argv) {
  const struct Case cases[] = {
      CASE(receives_head_to_head),
      CASE(sends_head_to_head),
      CASE(waits_for_another_tag),
      CASE(receives_during_a_barrier),
      CASE(one_rank_is_slow),
      CASE(integers_as_floats),
      CASE(types_that_agree),
      CASE(a_reduction_is_slow),
      CASE(a_callback_of_finalize_is_slow),
      CASE(receives_from_a_finished_rank),
      CASE(another_call),
      CASE(one_call_more),
      CASE(another_root),
      CASE(another_operation),
      CASE(another_size),
  };
  return run_cases(argc, argv, MPI_THREAD_SINGLE, cases, LENGTH(cases));
}
