// Messages to and from device memory, through the CUDA driver API. Two ranks.

#include <cuda.h>
#include <pthread.h>
#include <sys/mman.h>

#include "harness.h"

#define CU(call) CHECK((call) == CUDA_SUCCESS)

static const int kSizes[] = {8, 20000, 1 << 20};
enum { kLarge = 100000 };

static void* on_device(int size, int seed) {
  CUdeviceptr address = 0;
  char* contents = filled(size, seed);
  CU(cuMemAlloc(&address, size));
  CU(cuMemcpyHtoD(address, contents, size));
  free(contents);
  return (void*)address;
}

static char* read_and_free(void* device, int size) {
  char* contents = malloc(size);
  CU(cuMemcpyDtoH(contents, (CUdeviceptr)device, size));
  CU(cuMemFree((CUdeviceptr)device));
  return contents;
}

static void expect_and_free(void* device, int size, int seed) {
  char* contents = read_and_free(device, size);
  CHECK(holds(contents, size, seed));
  free(contents);
}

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

// The second message says that the first has come.
static void freed_receive(void) {
  void* buffer = on_device(64, rank);
  MPI_Request request;
  if (rank == 0) {
    MPI_Ssend(buffer, 64, MPI_BYTE, 1, 0, WORLD);
    MPI_Send(NULL, 0, MPI_BYTE, 1, 0, WORLD);
  } else {
    MPI_Irecv(buffer, 64, MPI_BYTE, 0, 0, WORLD, &request);
    MPI_Request_free(&request);
    MPI_Recv(NULL, 0, MPI_BYTE, 0, 0, WORLD, MPI_STATUS_IGNORE);
  }
  expect_and_free(buffer, 64, 0);
}

static void strided_and_short(void) {
  MPI_Datatype every_other;
  MPI_Type_vector(50, 1, 2, MPI_BYTE, &every_other);
  MPI_Type_commit(&every_other);
  char* out = on_device(100, 1);
  char* in = on_device(200, 2);
  MPI_Sendrecv(out, 1, every_other, next, 0, in + 1, 2, every_other, next, 0, WORLD,
               MPI_STATUS_IGNORE);
  char* got = read_and_free(in, 200);
  for (int i = 0; i < 200; ++i) {
    CHECK((unsigned char)got[i] == (i % 2 && i < 100 ? pattern(i - 1, 1) : pattern(i, 2)));
  }
  free(got);
  expect_and_free(out, 100, 1);
  MPI_Type_free(&every_other);
}

// One address is host memory, then device memory, then host memory again.
static void address_changes_its_kind(void) {
  int reused = 0;
  void* last = NULL;
  for (int round = 0; round < 6; ++round) {
    CUdeviceptr address = 0;
    void* host = NULL;
    if (round % 2) {
      CU(cuMemAlloc(&address, kLarge));
      CU(cuMemsetD8(address, rank, kLarge));
    } else {
      host = mmap(NULL, kLarge, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
      memset(host, rank, kLarge);
    }
    void* buffer = host ? host : (void*)address;
    char got = -1;
    MPI_Sendrecv(buffer, 1, MPI_BYTE, next, 0, &got, 1, MPI_BYTE, next, 0, WORLD,
                 MPI_STATUS_IGNORE);
    CHECK(got == next && (host ? munmap(host, kLarge) == 0 : cuMemFree(address) == CUDA_SUCCESS));
    reused += buffer == last;
    last = buffer;
  }
  CHECK(reused > 0);
}

static void bad_rank(void) {
  void* buffer = on_device(8, 1);
  MPI_Request request;
  MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
  CHECK(class_of(MPI_Isend(buffer, 8, MPI_BYTE, ranks, 0, WORLD, &request)) == MPI_ERR_RANK);
  MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_ARE_FATAL);
  expect_and_free(buffer, 8, 1);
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
      CASE(device_to_device), CASE(device_with_host),         CASE(requests_and_matched_receives),
      CASE(freed_receive),    CASE(strided_and_short),        CASE(address_changes_its_kind),
      CASE(bad_rank),         CASE(thread_without_a_context),
  };
  CUcontext context = NULL;
  CU(cuInit(0));
  CU(cuDevicePrimaryCtxRetain(&context, 0));
  CU(cuCtxSetCurrent(context));
  return run_cases(argc, argv, MPI_THREAD_SERIALIZED, cases, LENGTH(cases));
}
