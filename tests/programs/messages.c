// Sends, receives and probes, as MPI specifies them. Any number of ranks from two.

#include "harness.h"

// Around every limit of every lane.
static const int kSizes[] = {0,    1,     32,    33,    255,   257,   2047,  2048,   8191,
                             8193, 16384, 16385, 32768, 32769, 65536, 65537, 300001, 1 << 21};
enum { kLarge = 200000 };

typedef int Send(const void*, int, MPI_Datatype, int, int, MPI_Comm);
typedef int Isend(const void*, int, MPI_Datatype, int, int, MPI_Comm, MPI_Request*);

static void check_message(const char* buffer, const MPI_Status* status, int size, int tag) {
  CHECK(status->MPI_SOURCE == previous && status->MPI_TAG == tag);
  CHECK(count_of(status, MPI_BYTE) == size && holds(buffer, size, previous + tag));
}

static void every_mode_and_size(void) {
  Send* const sends[] = {MPI_Send, MPI_Ssend, MPI_Rsend, MPI_Bsend};
  Isend* const isends[] = {MPI_Isend, MPI_Issend, MPI_Irsend, MPI_Ibsend};
  int room = 16 << 20;
  void* attached = malloc(room);
  MPI_Buffer_attach(attached, room);
  for (int mode = 0; mode < 8; ++mode) {
    for (int tag = 0; tag < LENGTH(kSizes); ++tag) {
      const int size = kSizes[tag];
      char* out = filled(size, rank + tag);
      char* in = filled(size + 9, -1);
      MPI_Request requests[2] = {MPI_REQUEST_NULL, MPI_REQUEST_NULL};
      MPI_Status statuses[2];
      MPI_Irecv(in, size + 9, MPI_BYTE, previous, tag, WORLD, &requests[0]);
      MPI_Barrier(WORLD);
      if (mode < 4) {
        sends[mode](out, size, MPI_BYTE, next, tag, WORLD);
        memset(out, 0, size);
      } else {
        isends[mode - 4](out, size, MPI_BYTE, next, tag, WORLD, &requests[1]);
      }
      MPI_Waitall(2, requests, statuses);
      check_message(in, &statuses[0], size, tag);
      CHECK((unsigned char)in[size] == pattern(size, -1));
      CHECK(requests[0] == MPI_REQUEST_NULL && requests[1] == MPI_REQUEST_NULL);
      free(out);
      free(in);
    }
  }
  MPI_Buffer_detach(&attached, &room);
  free(attached);
}

// All messages are there, or announced, before any receive; then they are taken in reverse.
static void receives_come_late(void) {
  char* out[LENGTH(kSizes)];
  MPI_Request requests[LENGTH(kSizes)];
  MPI_Status status;
  for (int tag = 0; tag < LENGTH(kSizes); ++tag) {
    out[tag] = filled(kSizes[tag], rank + tag);
    MPI_Isend(out[tag], kSizes[tag], MPI_BYTE, next, tag, WORLD, &requests[tag]);
  }
  for (int tag = LENGTH(kSizes) - 1; tag >= 0; --tag) {
    char* in = malloc(kSizes[tag] + 1);
    MPI_Recv(in, kSizes[tag], MPI_BYTE, MPI_ANY_SOURCE, tag, WORLD, &status);
    check_message(in, &status, kSizes[tag], tag);
    free(in);
  }
  MPI_Barrier(WORLD);  // So no receive has found its sender waiting for it.
  MPI_Waitall(LENGTH(kSizes), requests, MPI_STATUSES_IGNORE);
  for (int tag = 0; tag < LENGTH(kSizes); ++tag) free(out[tag]);
}

static void halo_exchanges(void) {
  char* in = malloc(kLarge);
  char* out = malloc(kLarge);
  for (int round = 0; round < 100; ++round) {
    MPI_Request requests[2];
    fill(out, kLarge, rank + round);
    MPI_Isend(out, kLarge, MPI_BYTE, next, 0, WORLD, &requests[0]);
    MPI_Irecv(in, kLarge, MPI_BYTE, previous, 0, WORLD, &requests[1]);
    MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
    CHECK(holds(in, kLarge, previous + round));
  }
  free(in);
  free(out);
}

// Far more than a ring or a credit window holds, before anyone receives.
static void small_sends_do_not_wait(void) {
  enum { kCount = 3000 };
  for (int i = 0; i < kCount; ++i) MPI_Send(&i, 1, MPI_INT, next, i % 5, WORLD);
  MPI_Barrier(WORLD);
  for (int i = 0; i < kCount; ++i) {
    int got = -1;
    MPI_Recv(&got, 1, MPI_INT, previous, MPI_ANY_TAG, WORLD, MPI_STATUS_IGNORE);
    CHECK(got == i);
  }
}

static void synchronous_send_waits_for_its_receive(void) {
  MPI_Request request;
  int done = 0;
  MPI_Issend(NULL, 0, MPI_INT, next, 0, WORLD, &request);
  for (int i = 0; i < 200 && !done; ++i) MPI_Test(&request, &done, MPI_STATUS_IGNORE);
  CHECK(!done);
  MPI_Barrier(WORLD);
  MPI_Recv(NULL, 0, MPI_INT, previous, 0, WORLD, MPI_STATUS_IGNORE);
  MPI_Wait(&request, MPI_STATUS_IGNORE);
}

static void exchanges(void) {
  MPI_Status status;
  for (int tag = 0; tag < LENGTH(kSizes); ++tag) {
    const int size = kSizes[tag];
    char* out = filled(size, rank + tag);
    char* in = malloc(size + 1);
    MPI_Sendrecv(out, size, MPI_BYTE, next, tag, in, size, MPI_BYTE, previous, tag, WORLD, &status);
    check_message(in, &status, size, tag);
    MPI_Sendrecv(out, size, MPI_BYTE, 0, 1, in, size, MPI_BYTE, 0, 1, MPI_COMM_SELF, &status);
    CHECK(holds(in, size, rank + tag));
    MPI_Sendrecv_replace(out, size, MPI_BYTE, next, tag, previous, tag, WORLD, &status);
    check_message(out, &status, size, tag);
    free(out);
    free(in);
  }
}

static void open_ended_shift(void) {
  const int from = rank == 0 ? MPI_PROC_NULL : previous;
  int got = -1;
  MPI_Status status;
  MPI_Sendrecv(&rank, 1, MPI_INT, next == 0 ? MPI_PROC_NULL : next, 0, &got, 1, MPI_INT, from, 0,
               WORLD, &status);
  CHECK(got == rank - 1 && status.MPI_SOURCE == from && count_of(&status, MPI_INT) == (rank > 0));
}

static void probes(void) {
  const int sizes[] = {5, 30000, kLarge};
  MPI_Status status;
  for (int tag = 0; tag < 4 * LENGTH(sizes); ++tag) {
    const int size = sizes[tag / 4];
    char* out = filled(size, rank + tag);
    char* in = malloc(size);
    MPI_Request send;
    MPI_Request receive;
    MPI_Message message;
    int found = 0;
    MPI_Isend(out, size, MPI_BYTE, next, tag, WORLD, &send);
    switch (tag % 4) {
      case 0: MPI_Probe(MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &status); break;
      case 1:
        while (!found) MPI_Iprobe(previous, tag, WORLD, &found, &status);
        break;
      case 2: MPI_Mprobe(previous, tag, WORLD, &message, &status); break;
      default:
        while (!found) MPI_Improbe(MPI_ANY_SOURCE, tag, WORLD, &found, &message, &status);
    }
    CHECK(status.MPI_TAG == tag && count_of(&status, MPI_BYTE) == size);
    MPI_Iprobe(previous, tag, WORLD, &found, MPI_STATUS_IGNORE);
    CHECK(found == (tag % 4 < 2));
    if (tag % 4 < 2) {
      MPI_Recv(in, size, MPI_BYTE, previous, tag, WORLD, &status);
    } else if (tag % 4 == 2) {
      MPI_Mrecv(in, size, MPI_BYTE, &message, &status);
      CHECK(message == MPI_MESSAGE_NULL);
    } else {
      MPI_Imrecv(in, size, MPI_BYTE, &message, &receive);
      MPI_Wait(&receive, &status);
    }
    check_message(in, &status, size, tag);
    MPI_Wait(&send, MPI_STATUS_IGNORE);
    free(out);
    free(in);
  }
}

static void truncation_is_an_error_and_writes_no_further(void) {
  const int sizes[] = {16, 30000, kLarge};
  MPI_Comm comm;
  MPI_Comm_dup(WORLD, &comm);
  MPI_Comm_set_errhandler(comm, MPI_ERRORS_RETURN);
  for (int i = 0; i < 2 * LENGTH(sizes); ++i) {
    const int size = sizes[i / 2];
    const int room = i % 2 * size / 2;
    char* out = filled(size, 1);
    char* in = calloc(size, 1);
    MPI_Request send;
    MPI_Isend(out, size, MPI_BYTE, next, 0, comm, &send);
    const int error = MPI_Recv(in, room, MPI_BYTE, previous, 0, comm, MPI_STATUS_IGNORE);
    CHECK(class_of(error) == MPI_ERR_TRUNCATE);
    for (int at = room; at < size; ++at) CHECK(in[at] == 0);
    MPI_Wait(&send, MPI_STATUS_IGNORE);
    free(out);
    free(in);
  }
  MPI_Comm_free(&comm);
}

static void bad_arguments(void) {
  MPI_Comm comm;
  MPI_Datatype uncommitted;
  MPI_Comm_dup(WORLD, &comm);
  MPI_Comm_set_errhandler(comm, MPI_ERRORS_RETURN);
  MPI_Type_contiguous(1, MPI_INT, &uncommitted);
  CHECK(class_of(MPI_Send(&rank, 1, MPI_INT, ranks, 0, comm)) == MPI_ERR_RANK);
  CHECK(class_of(MPI_Send(&rank, 1, MPI_INT, next, -7, comm)) == MPI_ERR_TAG);
  CHECK(class_of(MPI_Send(&rank, -1, MPI_INT, next, 0, comm)) == MPI_ERR_COUNT);
  CHECK(class_of(MPI_Send(NULL, 1, MPI_INT, next, 0, comm)) == MPI_ERR_BUFFER);
  CHECK(class_of(MPI_Send(&rank, 1, MPI_DATATYPE_NULL, next, 0, comm)) == MPI_ERR_TYPE);
  CHECK(class_of(MPI_Send(&rank, 1, uncommitted, next, 0, comm)) == MPI_ERR_TYPE);
  MPI_Type_free(&uncommitted);
  MPI_Comm_free(&comm);
}

int main(int argc, char** argv) {
  const struct Case cases[] = {
      CASE(every_mode_and_size),
      CASE(receives_come_late),
      CASE(halo_exchanges),
      CASE(small_sends_do_not_wait),
      CASE(synchronous_send_waits_for_its_receive),
      CASE(exchanges),
      CASE(open_ended_shift),
      CASE(probes),
      CASE(truncation_is_an_error_and_writes_no_further),
      CASE(bad_arguments),
  };
  return run_cases(argc, argv, MPI_THREAD_SINGLE, cases, LENGTH(cases));
}
