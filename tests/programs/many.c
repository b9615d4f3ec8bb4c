// More requests and messages than the host MPI has handles for, and very deep or wide datatypes.
// For two ranks.

#include "harness.h"

// MPICH 4.0 has about 262,000 request handles.
enum { kMany = 200000 };
static int numbers[kMany];
static MPI_Request requests[2 * kMany];

// The host must have its handles back.
static void use_handles_of_the_hosts(void) {
  MPI_Comm inter = MPI_COMM_NULL;
  MPI_Intercomm_create(MPI_COMM_SELF, 0, WORLD, next, 9, &inter);
  for (int i = 0; i < kMany / 2; ++i) MPI_Recv_init(numbers, 1, MPI_INT, 0, 0, inter, &requests[i]);
  for (int i = 0; i < kMany / 2; ++i) MPI_Request_free(&requests[i]);
  MPI_Comm_free(&inter);
}

static void send_numbers(int count) {
  for (int i = 0; i < count; ++i) MPI_Send(&i, 1, MPI_INT, 0, 0, WORLD);
}

static void requests_give_their_handles_back(void) {
  for (int i = 0; rank == 0 && i < kMany; ++i) {
    MPI_Irecv(&numbers[i], 1, MPI_INT, 1, 0, WORLD, &requests[i]);
  }
  MPI_Barrier(WORLD);
  if (rank == 1) send_numbers(kMany);
  if (rank == 0) MPI_Waitall(kMany, requests, MPI_STATUSES_IGNORE);
  for (int i = 0; rank == 0 && i < kMany; ++i) CHECK(numbers[i] == i);
  use_handles_of_the_hosts();
}

static void matched_messages_give_their_handles_back(void) {
  enum { kMessages = kMany / 2 };
  static MPI_Message messages[kMessages];
  if (rank == 1) send_numbers(kMessages);
  for (int i = 0; rank == 0 && i < kMessages; ++i) {
    MPI_Mprobe(1, 0, WORLD, &messages[i], MPI_STATUS_IGNORE);
  }
  for (int i = 0; rank == 0 && i < kMessages; ++i) {
    MPI_Mrecv(numbers, 1, MPI_INT, &messages[i], MPI_STATUS_IGNORE);
    CHECK(numbers[0] == i);
  }
  use_handles_of_the_hosts();
}

static void sends_that_are_over_need_no_handle(void) {
  const int out[3] = {1, 2, 3};
  MPI_Datatype ends = MPI_DATATYPE_NULL;
  MPI_Type_vector(2, 1, 2, MPI_INT, &ends);
  MPI_Type_commit(&ends);
  for (int i = 0; i < 2 * kMany; ++i) {
    if (rank == 1) MPI_Isend(out, 1, ends, 0, 0, WORLD, &requests[i]);
    if (rank == 0) MPI_Recv(numbers, 2, MPI_INT, 1, 0, WORLD, MPI_STATUS_IGNORE);
  }
  if (rank == 1) MPI_Waitall(2 * kMany, requests, MPI_STATUSES_IGNORE);
  if (rank == 0) CHECK(numbers[0] == 1 && numbers[1] == 3);
  MPI_Type_free(&ends);
}

// In the order of the array, and against it.
static void any_of_a_long_array(void) {
  enum { kLong = 1000 };
  for (int step = -1; step <= 1; step += 2) {
    for (int i = 0; rank == 0 && i < kLong; ++i) {
      MPI_Irecv(&numbers[i], 1, MPI_INT, 1, i, WORLD, &requests[i]);
    }
    for (int i = step > 0 ? 0 : kLong - 1; i >= 0 && i < kLong; i += step) {
      int index = -1;
      if (rank == 1) MPI_Send(&i, 1, MPI_INT, 0, i, WORLD);
      if (rank == 0) MPI_Waitany(kLong, requests, &index, MPI_STATUS_IGNORE);
      if (rank == 0) CHECK(index == i && numbers[i] == i && requests[i] == MPI_REQUEST_NULL);
      MPI_Barrier(WORLD);
    }
  }
}

// The type takes `count` ints, `step` apart. This frees it.
static void check_type(MPI_Datatype type, int count, int step) {
  int* in = (int*)calloc(count, sizeof(int));
  for (int i = 0; i < count * step; ++i) numbers[i] = i;
  MPI_Type_commit(&type);
  MPI_Sendrecv(numbers, 1, type, next, 0, in, count, MPI_INT, next, 0, WORLD, MPI_STATUS_IGNORE);
  for (int i = 0; i < count; ++i) CHECK(in[i] == i * step);
  MPI_Type_free(&type);
  free(in);
}

static void deep_types(void) {
  for (int resizes = 0; resizes < 2; ++resizes) {
    MPI_Datatype type = MPI_DATATYPE_NULL;
    MPI_Type_vector(2, 1, 2, MPI_INT, &type);
    for (int level = 0; level < 30000; ++level) {
      MPI_Datatype inner = type;
      resizes ? MPI_Type_create_resized(inner, 0, 16, &type) : MPI_Type_contiguous(1, inner, &type);
      MPI_Type_free(&inner);
    }
    check_type(type, 2, 2);
  }
}

// Each round's types get the handles of the last round's, and have other layouts.
static void structs_that_repeat_a_member(void) {
  enum { kMembers = 50, kEach = 3 };
  for (int step = 1; step < 6; ++step) {
    int lengths[kMembers];
    MPI_Aint offsets[kMembers];
    MPI_Datatype members[kMembers];
    MPI_Datatype member = MPI_DATATYPE_NULL;
    MPI_Datatype whole = MPI_DATATYPE_NULL;
    MPI_Datatype twice = MPI_DATATYPE_NULL;
    MPI_Type_vector(kEach, 1, step, MPI_INT, &member);
    for (int i = 0; i < kMembers; ++i) {
      lengths[i] = 1;
      offsets[i] = (MPI_Aint)sizeof(int) * i * kEach * step;
      members[i] = member;
    }
    MPI_Type_create_struct(kMembers, lengths, offsets, members, &whole);
    MPI_Type_free(&member);
    MPI_Type_create_hvector(2, 1, (MPI_Aint)sizeof(int) * kMembers * kEach * step, whole, &twice);
    check_type(whole, kMembers * kEach, step);
    check_type(twice, 2 * kMembers * kEach, step);
  }
}

// Erroneous, and hosts differ, so it prints what happened.
static void a_truncated_request_of_the_hosts_beside_pinions(void) {
  MPI_Comm inter = MPI_COMM_NULL;
  MPI_Intercomm_create(MPI_COMM_SELF, 0, WORLD, next, 9, &inter);
  MPI_Comm_set_errhandler(inter, MPI_ERRORS_RETURN);
  MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
  if (rank == 1) {
    send_numbers(1);
    MPI_Send(numbers, 2, MPI_INT, 0, 0, inter);
  } else {
    MPI_Irecv(&numbers[0], 1, MPI_INT, 1, 0, WORLD, &requests[0]);
    MPI_Recv_init(&numbers[1], 1, MPI_INT, 0, 0, inter, &requests[1]);
    MPI_Start(&requests[1]);
    printf("class %d\n", class_of(MPI_Waitall(2, requests, MPI_STATUSES_IGNORE)));
    if (requests[1] != MPI_REQUEST_NULL) MPI_Request_free(&requests[1]);
  }
  MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_ARE_FATAL);
  MPI_Comm_free(&inter);
}

int main(int argc, char** argv) {
  const struct Case cases[] = {
      CASE(requests_give_their_handles_back),
      CASE(matched_messages_give_their_handles_back),
      CASE(sends_that_are_over_need_no_handle),
      CASE(any_of_a_long_array),
      CASE(deep_types),
      CASE(structs_that_repeat_a_member),
      CASE(a_truncated_request_of_the_hosts_beside_pinions),
  };
  return run_cases(argc, argv, MPI_THREAD_SINGLE, cases, LENGTH(cases));
}
