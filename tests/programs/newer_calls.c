// What MPI 4.0 and 4.1 added, on any host. Any number of ranks from two to eight.

#include "newer_calls.h"

enum { kLarge = 100000, kMostRanks = 8 };

static void nonblocking_exchanges(void) {
  char* out = filled(kLarge, rank);
  char* in = malloc(kLarge);
  MPI_Request request;
  MPI_Status status;
  NEWER(Isendrecv, out, kLarge, MPI_BYTE, next, 1, in, kLarge, MPI_BYTE, MPI_ANY_SOURCE, 1, WORLD,
        &request);
  MPI_Wait(&request, &status);
  CHECK(holds(in, kLarge, previous) && status.MPI_SOURCE == previous);
  NEWER(Isendrecv_replace_c, in, (MPI_Count)kLarge, MPI_BYTE, previous, 2, next, 2, WORLD,
        &request);
  MPI_Wait(&request, &status);
  CHECK(holds(in, kLarge, rank) && count_of(&status, MPI_BYTE) == kLarge);
  free(out);
  free(in);
}

static void statuses_of_arrays(void) {
  MPI_Request requests[2];
  MPI_Status statuses[2];
  int index = -1;
  int indices[2];
  int got = -1;
  MPI_Ibarrier(hosts_world(), &requests[0]);
  MPI_Irecv(&got, 1, MPI_INT, previous, 3, WORLD, &requests[1]);
  MPI_Send(&rank, 1, MPI_INT, next, 3, WORLD);
  for (int done = 0; !done;) NEWER(Request_get_status_any, 2, requests, &index, &done, statuses);
  for (int done = 0; !done;) NEWER(Request_get_status_all, 2, requests, &done, statuses);
  CHECK(got == previous && statuses[1].MPI_TAG == 3);
  NEWER(Request_get_status_some, 2, requests, &index, indices, statuses);
  CHECK(index == 2 && requests[0] != MPI_REQUEST_NULL && requests[1] != MPI_REQUEST_NULL);
  MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
}

static void large_count_forms(void) {
  MPI_Count counts[kMostRanks];
  MPI_Aint places[kMostRanks];
  int out[kMostRanks];
  int in[kMostRanks];
  MPI_Request request;
  for (int i = 0; i < ranks; ++i) {
    counts[i] = 1;
    places[i] = ranks - 1 - i;
    out[i] = rank;
  }
  NEWER(Ialltoallv_c, out, counts, places, MPI_INT, in, counts, places, MPI_INT, WORLD, &request);
  MPI_Wait(&request, MPI_STATUS_IGNORE);
  for (int i = 0; i < ranks; ++i) CHECK(in[ranks - 1 - i] == i);
  NEWER(Reduce_scatter_init_c, out, in, counts, MPI_INT, MPI_MAX, WORLD, MPI_INFO_NULL, &request);
  MPI_Start(&request);
  MPI_Wait(&request, MPI_STATUS_IGNORE);
  MPI_Request_free(&request);
  CHECK(in[0] == ranks - 1);
  NEWER(Gatherv_c, &rank, (MPI_Count)1, MPI_INT, in, rank ? NULL : counts, rank ? NULL : places,
        MPI_INT, 0, WORLD);
  CHECK(rank != 0 || in[0] == ranks - 1);
  MPI_Count position = sizeof(int);
  NEWER(Pack_c, &next, (MPI_Count)1, MPI_INT, in, (MPI_Count)sizeof in, &position, WORLD);
  CHECK(position == 2 * sizeof(int) && in[1] == next);
}

// The receives come late, so the buffer fills. A flush empties it, as receiving does.
static void fill_the_attached_buffer(MPI_Comm comm, int own_buffer) {
  char* out = filled(kLarge, 1);
  MPI_Request flush;
  CHECK(MPI_Bsend(out, kLarge, MPI_BYTE, rank, 0, comm) == MPI_SUCCESS);
  if (!own_buffer)
    CHECK(class_of(MPI_Bsend(out, kLarge, MPI_BYTE, rank, 0, comm)) == MPI_ERR_BUFFER);
  CHECK((own_buffer ? NEWER(Comm_iflush_buffer, comm, &flush) : NEWER(Buffer_iflush, &flush)) == 0);
  for (int round = 0; round < 3; ++round) {
    MPI_Recv(out, kLarge, MPI_BYTE, rank, 0, comm, MPI_STATUS_IGNORE);
    MPI_Wait(&flush, MPI_STATUS_IGNORE);
    CHECK(holds(out, kLarge, 1));
    if (round < 2) CHECK(MPI_Bsend(out, kLarge, MPI_BYTE, rank, 0, comm) == MPI_SUCCESS);
  }
  free(out);
}

static void attached_buffers(void) {
  static char room[kLarge + MPI_BSEND_OVERHEAD];
  void* start = NULL;
  MPI_Count size = 0;
  MPI_Comm comm;
  MPI_Comm_dup(WORLD, &comm);
  MPI_Comm_set_errhandler(comm, MPI_ERRORS_RETURN);
  CHECK(class_of(MPI_Bsend(room, kLarge, MPI_BYTE, rank, 0, comm)) == MPI_ERR_BUFFER);
  MPI_Buffer_attach(room, sizeof room);
  fill_the_attached_buffer(comm, 0);
  NEWER(Buffer_detach_c, &start, &size);
  CHECK(start == room && size == sizeof room);
  NEWER(Comm_attach_buffer, comm, room, (int)sizeof room);
  fill_the_attached_buffer(comm, 1);
  NEWER(Comm_detach_buffer_c, comm, &start, &size);
  CHECK(start == room && size == sizeof room);
  MPI_Comm_free(&comm);
}

#if MPI_VERSION >= 4
// They go to the host, beside carried messages with the same tag.
static void partitioned_calls(void) {
  int out[2] = {rank, rank};
  int in[3] = {-1, -1, -1};
  MPI_Request requests[3];
  MPI_Psend_init(out, 2, 1, MPI_INT, next, 0, WORLD, MPI_INFO_NULL, &requests[0]);
  MPI_Precv_init(in, 2, 1, MPI_INT, previous, 0, WORLD, MPI_INFO_NULL, &requests[1]);
  MPI_Recv_init(in + 2, 1, MPI_INT, previous, 0, WORLD, &requests[2]);
  MPI_Startall(3, requests);
  MPI_Pready_range(0, 1, requests[0]);
  MPI_Send(&ranks, 1, MPI_INT, next, 0, WORLD);
  MPI_Waitall(3, requests, MPI_STATUSES_IGNORE);
  CHECK(in[0] == previous && in[1] == previous && in[2] == ranks);
  for (int i = 0; i < 3; ++i) MPI_Request_free(&requests[i]);
}
#endif

int main(int argc, char** argv) {
  const struct Case cases[] = {
    CASE(nonblocking_exchanges),
    CASE(statuses_of_arrays),
    CASE(large_count_forms),
    CASE(attached_buffers),
#if MPI_VERSION >= 4
    CASE(partitioned_calls),
#endif
  };
  return run_cases(argc, argv, MPI_THREAD_SINGLE, cases, LENGTH(cases));
}
