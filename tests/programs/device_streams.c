// Messages beside the program's streams: held ones, and ones that capture a graph. Two ranks.

#include <pthread.h>
#include <stdatomic.h>

#include "device_buffers.h"

// Sent with its envelope ahead, and in pieces.
static const int kSizes[] = {8, 10000, 300000};
enum { kLarge = 300000 };

static atomic_int held;

// As a long kernel does. After ten seconds it gives up, so that a call which waits for it fails the
// test.
static void CUDA_CB hold(void* unused) {
  for (int naps = 0; held && naps < 10000; ++naps) usleep(1000);
  held = 0;
}

static CUstream blocking_stream(void) {
  CUstream stream = NULL;
  CU(cuStreamCreate(&stream, CU_STREAM_DEFAULT));
  return stream;
}

static void hold_stream(CUstream stream) {
  held = 1;
  CU(cuLaunchHostFunc(stream, hold, NULL));
}

static void release_stream(void) { CHECK(atomic_exchange(&held, 0) == 1); }

static void expect_all(const char* device, int size, int value) {
  char* got = contents_of(device, size);
  CHECK(got[0] == value && memcmp(got, got + 1, size - 1) == 0);
  free(got);
}

// The first messages make Pinion allocate and compile, which a real driver may not do beside a
// kernel.
static void warm_up(char* out, char* in) {
  for (int i = 0; i < LENGTH(kSizes); ++i) shift(out, in, kSizes[i], MPI_BYTE);
  MPI_Allreduce(out, in, kLarge, MPI_UNSIGNED_CHAR, MPI_SUM, WORLD);
}

static void test_for_a_while(int count, MPI_Request* requests, int* done) {
  for (const double end = MPI_Wtime() + 0.05; !*done && MPI_Wtime() < end;) {
    MPI_Testall(count, requests, done, MPI_STATUSES_IGNORE);
  }
}

// The host messages have the same tag, so they must also keep their place behind the device's.
static void behind_a_held_stream(CUstream stream) {
  char* out = gpu_allocate(kDevice, kLarge);
  char* in = gpu_allocate(kDevice, kLarge);
  char host[1000];
  warm_up(out, in);
  for (int i = 0; i < LENGTH(kSizes); ++i) {
    MPI_Request requests[2];
    int done = 0;
    hold_stream(stream);
    CU(cuMemsetD8Async((CUdeviceptr)out, 1 + i + rank, kSizes[i], stream));
    CU(cuMemsetD8Async((CUdeviceptr)in, 99, kSizes[i], stream));
    MPI_Isend(out, kSizes[i], MPI_BYTE, next, 0, WORLD, &requests[0]);
    MPI_Irecv(in, kSizes[i], MPI_BYTE, previous, 0, WORLD, &requests[1]);
    there_and_back(host, sizeof host);
    test_for_a_while(2, requests, &done);
    there_and_back(host, sizeof host);
    CHECK(!done);
    release_stream();
    MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
    gpu_synchronize();
    expect_all(in, kSizes[i], 1 + i + previous);
  }
  gpu_free(kDevice, out);
  gpu_free(kDevice, in);
}

static void behind_the_default_stream(void) { behind_a_held_stream(NULL); }

static int follows_blocking_streams(void) {
  const char* order = getenv("PINION_CUDA_ORDER");
  return order == NULL || strcmp(order, "default-stream") != 0;
}

static void beside_a_blocking_stream(void) {
  CUstream stream = blocking_stream();
  if (follows_blocking_streams()) return behind_a_held_stream(stream);
  char* out = on_device(kLarge, rank);
  char* in = on_device(kLarge, -1);
  warm_up(out, in);
  hold_stream(stream);
  for (int i = 0; i < LENGTH(kSizes); ++i) shift(out, in, kSizes[i], MPI_BYTE);
  release_stream();
  expect(in, kLarge, previous);
}

// A kernel that is launched after a message has been posted may wait for that message.
static void ahead_of_later_work(void) {
  char* out = on_device(kLarge, rank);
  char* in = on_device(kLarge, -1);
  warm_up(out, in);
  for (int i = 0; i < LENGTH(kSizes); ++i) {
    MPI_Request requests[2];
    MPI_Irecv(in, kSizes[i], MPI_BYTE, previous, 0, WORLD, &requests[0]);
    MPI_Isend(out, kSizes[i], MPI_BYTE, next, 0, WORLD, &requests[1]);
    hold_stream(NULL);
    MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
    release_stream();
    gpu_synchronize();
    expect(in, kSizes[i], previous);
  }
}

// More than a stream's queue holds.
static void a_flood_behind_a_held_stream(void) {
  enum { kMessages = 5000 };
  static MPI_Request requests[2 * kMessages];
  char* out = gpu_allocate(kDevice, kLarge);
  char* in = gpu_allocate(kDevice, kLarge);
  warm_up(out, in);
  hold_stream(NULL);
  gpu_memset_async(out, 1 + rank, kMessages);
  for (int i = 0; i < kMessages; ++i) {
    MPI_Irecv(in + i, 1, MPI_BYTE, previous, 0, WORLD, &requests[i]);
    MPI_Isend(out + i, 1, MPI_BYTE, next, 0, WORLD, &requests[kMessages + i]);
  }
  release_stream();
  MPI_Waitall(2 * kMessages, requests, MPI_STATUSES_IGNORE);
  expect_all(in, kMessages, 1 + previous);
}

static void a_collective_starts_at_once(void) {
  char* out = gpu_allocate(kDevice, kLarge);
  char* in = gpu_allocate(kDevice, kLarge);
  warm_up(out, in);
  for (int i = 0; i < LENGTH(kSizes); ++i) {
    MPI_Request request;
    int done = 0;
    hold_stream(NULL);
    gpu_memset_async(out, i + rank, kSizes[i]);
    MPI_Iallreduce(out, in, kSizes[i], MPI_UNSIGNED_CHAR, MPI_SUM, WORLD, &request);
    test_for_a_while(1, &request, &done);
    MPI_Barrier(WORLD);
    release_stream();
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    expect_all(in, kSizes[i], 2 * i + 1);
  }
}

// The sender makes no MPI call until the receiver has told it, by a file, that all has come.
static void while_the_sender_computes(void) {
  char* buffer = on_device(kLarge, rank);
  for (int i = 0; i < LENGTH(kSizes); ++i) {
    MPI_Request request;
    if (rank == 0) {
      gpu_memset_async(buffer, i, kSizes[i]);
      MPI_Isend(buffer, kSizes[i], MPI_BYTE, 1, 0, WORLD, &request);
      for (int naps = 0; unlink("arrived") != 0; ++naps, usleep(1000)) CHECK(naps < 10000);
      MPI_Wait(&request, MPI_STATUS_IGNORE);
    } else {
      MPI_Recv(buffer, kSizes[i], MPI_BYTE, 0, 0, WORLD, MPI_STATUS_IGNORE);
      expect_all(buffer, kSizes[i], i);
      fclose(fopen("arrived", "w"));
    }
    MPI_Barrier(WORLD);
  }
}

static atomic_int capturing;

// For so many milliseconds, or until it is told to stop.
static void* capture(void* milliseconds) {
  CUgraph graph = NULL;
  gpu_start();
  CUstream stream = blocking_stream();
  CU(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
  capturing = 1;
  for (int naps = 0; capturing && naps < *(int*)milliseconds; ++naps) usleep(1000);
  CU(cuStreamEndCapture(stream, &graph));
  CU(cuGraphDestroy(graph));
  return NULL;
}

static void beside_a_capture(int milliseconds) {
  char* out = on_device(kLarge, rank);
  char* in = on_device(kLarge, -1);
  pthread_t thread;
  pthread_create(&thread, NULL, capture, &milliseconds);
  while (!capturing) usleep(100);
  for (int i = 0; i < LENGTH(kSizes); ++i) shift(out, in, kSizes[i], MPI_BYTE);
  MPI_Bcast(out, 8, MPI_BYTE, 0, WORLD);
  capturing = 0;
  pthread_join(thread, NULL);
  expect_and_free(in, kLarge, previous);
  expect_and_free(out, 8, 0);
}

// The first receive sees the end of no capture, and must not make the second look like a long one.
static void beside_short_captures(void) {
  char* unused = gpu_allocate(kDevice, 1);
  int milliseconds = 1000000;
  pthread_t thread;
  MPI_Request request;
  pthread_create(&thread, NULL, capture, &milliseconds);
  while (!capturing) usleep(100);
  MPI_Irecv(unused, 1, MPI_BYTE, previous, 1, WORLD, &request);
  capturing = 0;
  pthread_join(thread, NULL);
  usleep(300000);
  beside_a_capture(20);
  MPI_Cancel(&request);
  MPI_Wait(&request, MPI_STATUS_IGNORE);
}

static void beside_a_capture_that_awaits_them(void) { beside_a_capture(1000000); }

int main(int argc, char** argv) {
  const struct Case cases[] = {
      CASE(beside_short_captures),        CASE(behind_the_default_stream),
      CASE(beside_a_blocking_stream),     CASE(ahead_of_later_work),
      CASE(a_flood_behind_a_held_stream), CASE(a_collective_starts_at_once),
      CASE(while_the_sender_computes),    CASE(beside_a_capture_that_awaits_them),
  };
  gpu_start();
  return run_cases(argc, argv, MPI_THREAD_FUNNELED, cases, LENGTH(cases));
}
