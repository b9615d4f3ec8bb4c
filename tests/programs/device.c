// Point-to-point messages to and from device memory. Two ranks.

#include <pthread.h>

#include "device_buffers.h"

// Sent at once, in several packets, in one piece, in several.
static const int kSizes[] = {8, 16384, 20000, 300001, (2 << 20) + 3};
enum { kLarge = 100000 };

static void device_to_device(void) {
  for (int i = 0; i < LENGTH(kSizes); ++i) {
    const int size = kSizes[i];
    void* buffer = on_device(size, rank);
    if (rank == 0) MPI_Send(buffer, size, MPI_BYTE, 1, 0, WORLD);
    if (rank == 1) MPI_Recv(buffer, size, MPI_BYTE, 0, 0, WORLD, MPI_STATUS_IGNORE);
    expect_and_free(buffer, size, 0);
  }
}

static void device_with_host(void) {
  for (int i = 0; i < LENGTH(kSizes); ++i) {
    const int size = kSizes[i];
    void* buffer = rank == 0 ? on_device(size, 0) : filled(size, 1);
    MPI_Status status;
    MPI_Sendrecv_replace(buffer, size, MPI_BYTE, next, 4, next, MPI_ANY_TAG, WORLD, &status);
    CHECK(status.MPI_TAG == 4 && count_of(&status, MPI_BYTE) == size);
    if (rank == 0) {
      expect_and_free(buffer, size, 1);
    } else {
      CHECK(holds(buffer, size, 0));
      free(buffer);
    }
  }
}

static void requests_and_matched_receives(void) {
  void* out = on_device(kLarge, 7);
  void* in[3] = {on_device(kLarge, 0), on_device(kLarge, 0), on_device(kLarge, 0)};
  MPI_Request requests[5];
  MPI_Message message;
  for (int tag = 0; tag < 3; ++tag) {
    MPI_Isend(out, kLarge, MPI_BYTE, next, tag, WORLD, &requests[tag]);
  }
  MPI_Irecv(in[0], kLarge, MPI_BYTE, next, 0, WORLD, &requests[3]);
  MPI_Recv_init(in[1], kLarge, MPI_BYTE, next, 1, WORLD, &requests[4]);
  MPI_Start(&requests[4]);
  MPI_Mprobe(next, 2, WORLD, &message, MPI_STATUS_IGNORE);
  MPI_Mrecv(in[2], kLarge, MPI_BYTE, &message, MPI_STATUS_IGNORE);
  MPI_Waitall(5, requests, MPI_STATUSES_IGNORE);
  MPI_Request_free(&requests[4]);
  for (int i = 0; i < 3; ++i) expect_and_free(in[i], kLarge, 7);
  expect_and_free(out, kLarge, 7);
}

// The second message, and the barrier, say that the first has come.
static void freed_receive(void) {
  void* buffer = on_device(64, rank);
  MPI_Request request;
  if (rank == 0) {
    MPI_Ssend(buffer, 64, MPI_BYTE, 1, 0, WORLD);
  } else {
    MPI_Irecv(buffer, 64, MPI_BYTE, 0, 0, WORLD, &request);
    MPI_Request_free(&request);
  }
  if (rank == 0) MPI_Send(NULL, 0, MPI_BYTE, 1, 1, WORLD);
  if (rank == 1) MPI_Probe(0, 1, WORLD, MPI_STATUS_IGNORE);
  MPI_Barrier(WORLD);
  gpu_synchronize();
  expect_and_free(buffer, 64, 0);
  if (rank == 1) MPI_Recv(NULL, 0, MPI_BYTE, 0, 1, WORLD, MPI_STATUS_IGNORE);
}

static void strided_and_short(void) {
  MPI_Datatype every_other;
  MPI_Type_vector(50, 1, 2, MPI_BYTE, &every_other);
  MPI_Type_commit(&every_other);
  char* out = on_device(100, 1);
  char* in = on_device(200, 2);
  MPI_Sendrecv(out, 1, every_other, next, 0, in + 1, 2, every_other, next, 0, WORLD,
               MPI_STATUS_IGNORE);
  char* got = contents_of(in, 200);
  gpu_free(kDevice, in);
  for (int i = 0; i < 200; ++i) {
    CHECK((unsigned char)got[i] == (i % 2 && i < 100 ? pattern(i - 1, 1) : pattern(i, 2)));
  }
  free(got);
  expect_and_free(out, 100, 1);
  MPI_Type_free(&every_other);
}

// Between layouts that differ, with blocks of every alignment, and each end on either side.
static void scattered(void) {
  enum { kBlocks = 3000, kRoom = 64 * kBlocks };
  int lengths[kBlocks];
  int places[kBlocks];
  int total = 0;
  for (int i = 0; i < kBlocks; ++i) {
    total += lengths[i] = 1 + i * 7 % 5;
    places[i] = (kBlocks - 1 - i) * 8 + i % 3;
  }
  const MPI_Datatype elements[] = {MPI_BYTE, MPI_INT, MPI_DOUBLE};
  for (int round = 0; round < 3 * LENGTH(elements); ++round) {
    MPI_Datatype irregular;
    MPI_Datatype strided;
    MPI_Type_indexed(kBlocks, lengths, places, elements[round / 3], &irregular);
    MPI_Type_vector(total, 1, 2, elements[round / 3], &strided);
    MPI_Type_commit(&irregular);
    MPI_Type_commit(&strided);
    char* source = filled(kRoom, previous);
    char* wanted = filled(kRoom, 9);
    MPI_Sendrecv(source, 1, irregular, 0, 0, wanted, 1, strided, 0, 0, MPI_COMM_SELF,
                 MPI_STATUS_IGNORE);
    const enum Kind out_kind = round % 3 == 1 ? kPinned : kDevice;
    const enum Kind in_kind = round % 3 == 2 ? kPinned : kDevice;
    char* out = filled_as(out_kind, kRoom, rank);
    char* in = filled_as(in_kind, kRoom, 9);
    MPI_Sendrecv(out, 1, irregular, next, 0, in, 1, strided, previous, 0, WORLD, MPI_STATUS_IGNORE);
    char* got = contents_of(in, kRoom);
    CHECK(memcmp(got, wanted, kRoom) == 0);
    free(got);
    free(source);
    free(wanted);
    gpu_free(out_kind, out);
    gpu_free(in_kind, in);
    MPI_Type_free(&irregular);
    MPI_Type_free(&strided);
  }
}

static void every_mode_and_to_self(void) {
  int (*const sends[])(const void*, int, MPI_Datatype, int, int, MPI_Comm) = {MPI_Send, MPI_Ssend,
                                                                              MPI_Rsend, MPI_Bsend};
  int room = 4 * kLarge;
  void* attached = malloc(room);
  MPI_Buffer_attach(attached, room);
  for (int i = 0; i < 4 * LENGTH(sends); ++i) {
    const int size = i % 2 ? kLarge : 4;
    const int to = i / 2 % 2 ? rank : next;
    void* out = on_device(size, rank);
    void* in = on_device(size, -1);
    MPI_Request request;
    MPI_Irecv(in, size, MPI_BYTE, to, i, WORLD, &request);
    MPI_Barrier(WORLD);
    sends[i / 4](out, size, MPI_BYTE, to, i, WORLD);
    gpu_free(kDevice, out);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    expect_and_free(in, size, to);
  }
  MPI_Buffer_detach(&attached, &room);
  free(attached);
}

// More than there are slots and chunks for.
static void many_at_once(void) {
  enum { kMessages = 12 };
  char* out = on_device(kLarge, rank);
  char* in[kMessages];
  MPI_Request requests[2 * kMessages];
  for (int i = 0; i < kMessages; ++i) {
    in[i] = on_device(kLarge, -1);
    MPI_Isend(out, kLarge, MPI_BYTE, next, i, WORLD, &requests[i]);
  }
  for (int i = kMessages - 1; i >= 0; --i) {
    MPI_Irecv(in[i], kLarge, MPI_BYTE, previous, i, WORLD, &requests[kMessages + i]);
  }
  MPI_Waitall(2 * kMessages, requests, MPI_STATUSES_IGNORE);
  for (int i = 0; i < kMessages; ++i) expect_and_free(in[i], kLarge, previous);
  gpu_free(kDevice, out);
}

// Neither the send nor the receive may overtake what the default stream still has to do.
static void default_stream_comes_first(void) {
  for (int i = 0; i < LENGTH(kSizes); ++i) {
    char* out = gpu_allocate(kDevice, kSizes[i]);
    char* in = gpu_allocate(kDevice, kSizes[i]);
    gpu_memset_async(out, 1 + rank, kSizes[i]);
    gpu_memset_async(in, 99, kSizes[i]);
    shift(out, in, kSizes[i], MPI_BYTE);
    gpu_synchronize();
    char* got = contents_of(in, kSizes[i]);
    CHECK(got[0] == 1 + previous && memcmp(got, got + 1, kSizes[i] - 1) == 0);
    free(got);
    gpu_free(kDevice, out);
    gpu_free(kDevice, in);
  }
}

static void bad_rank(void) {
  void* buffer = on_device(8, 1);
  MPI_Request request;
  MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
  CHECK(class_of(MPI_Isend(buffer, 8, MPI_BYTE, ranks, 0, WORLD, &request)) == MPI_ERR_RANK);
  MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_ARE_FATAL);
  gpu_free(kDevice, buffer);
}

static void* swap_without_a_context(void* buffer) {
  CUcontext context = NULL;
  MPI_Sendrecv_replace(buffer, kLarge, MPI_BYTE, next, 0, next, 0, WORLD, MPI_STATUS_IGNORE);
  CU(cuCtxGetCurrent(&context));
  CHECK(context == NULL);
  return NULL;
}

static void thread_without_a_context(void) {
  void* buffer = on_device(kLarge, rank);
  pthread_t thread;
  pthread_create(&thread, NULL, swap_without_a_context, buffer);
  pthread_join(thread, NULL);
  expect_and_free(buffer, kLarge, next);
}

int main(int argc, char** argv) {
  const struct Case cases[] = {
      CASE(device_to_device),
      CASE(device_with_host),
      CASE(requests_and_matched_receives),
      CASE(freed_receive),
      CASE(strided_and_short),
      CASE(scattered),
      CASE(every_mode_and_to_self),
      CASE(many_at_once),
      CASE(default_stream_comes_first),
      CASE(bad_rank),
      CASE(thread_without_a_context),
  };
  gpu_start();
  return run_cases(argc, argv, MPI_THREAD_SERIALIZED, cases, LENGTH(cases));
}
