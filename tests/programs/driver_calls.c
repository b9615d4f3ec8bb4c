// What Pinion asks of the CUDA driver, and what it does when refused. Two ranks, on the double.

#include <dlfcn.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "device_buffers.h"
#include "driver_counts.h"

enum { kMiB = 1 << 20 };

static char* mapped(size_t size) {
  return mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
}

static void cuda_is_left_alone(void) {
  char* buffer = mapped(kMiB);
  there_and_back(buffer, kMiB);
  MPI_Bcast(buffer, kMiB, MPI_BYTE, 0, WORLD);
  CHECK(fake_cuda_calls("cuInit") == 0 && fake_cuda_contexts_created() == 0);
}

static void repeated_host_messages_ask_nothing(void) {
  static char global[64];
  char local[64];
  char* pooled = NULL;
  gpu_start();
  MPI_Alloc_mem(8L * kMiB, MPI_INFO_NULL, &pooled);
  char* small = malloc(2000);  // A smaller one may come from another thread's arena.
  char* large = malloc(64L * kMiB);
  char* buffers[] = {global, local, small, large + kMiB, pooled + 5L * kMiB};
  unsigned long calls = 0;
  for (int round = 0; round < 50; ++round) {
    if (round == 10) calls = fake_cuda_calls(NULL);
    for (int i = 0; i < LENGTH(buffers); ++i) {
      there_and_back(buffers[i], 64);
      MPI_Bcast(buffers[i], 64, MPI_BYTE, 0, WORLD);
    }
  }
  // If the host MPI maps memory meanwhile, each buffer is asked about once more.
  CHECK(fake_cuda_calls(NULL) - calls <= LENGTH(buffers) && fake_cuda_contexts_created() == 1);
  free(small);
  free(large);
}

// One address is host memory, then device memory, and so on, by releases that no hook sees.
static void an_address_changes_its_kind(void) {
  enum { kSize = 32 * kMiB };
  CUresult (*unseen_free)(CUdeviceptr) = NULL;
  void* last = NULL;
  int reused = 0;
  gpu_start();
  CU(cuGetProcAddress("cuMemFree", (void**)&unseen_free, CUDA_VERSION, 0, NULL));
  for (int round = 0; round < 8; ++round) {
    char* buffer = round % 2 ? gpu_allocate(kDevice, kSize) : mapped(kSize);
    if (round % 2) gpu_memset_async(buffer, round, 1);
    if (round % 2 == 0) *buffer = (char)round;
    for (int i = 0; i < 3; ++i) {
      char got = -1;
      shift(buffer, &got, 1, MPI_BYTE);
      CHECK(got == round);
    }
    CHECK((round % 2 ? unseen_free((CUdeviceptr)buffer) : syscall(SYS_munmap, buffer, kSize)) == 0);
    reused += buffer == last;
    last = buffer;
  }
  CHECK(reused > 0);
}

// The same where the host memory is a malloc block, which Pinion remembers.
static void a_block_becomes_device_memory(void) {
  enum { kSize = 64 * kMiB };  // So large that glibc always maps it.
  void (*unseen_free)(void*) = dlsym(dlopen("libc.so.6", RTLD_NOW), "free");
  gpu_start();
  gpu_allocate(kDevice, 1);  // The double maps its own memory at the first allocation.
  for (int round = 0; round < 2; ++round) {
    char* block = malloc(kSize + 4L * kMiB);  // Leaves room for a mapping that the kernel aligns.
    char* middle = block + kSize / 2;
    for (int i = 0; i < 3; ++i) there_and_back(middle, 64);
    (round ? unseen_free : free)(block);
    for (int tries = 0;; ++tries) {  // The kernel fills other holes first.
      char* device = gpu_allocate(kDevice, kSize);
      if (device <= middle && middle < device + kSize) break;
      CHECK(tries < 32);
    }
    char got = -1;
    gpu_memset_async(middle, rank, 1);
    shift(middle, &got, 1, MPI_BYTE);
    CHECK(got == previous);
  }
}

static void strided_blocks_take_few_calls(void) {
  enum { kBlocks = 100000, kSize = 16 * kBlocks };
  MPI_Datatype strided;
  gpu_start();
  MPI_Type_vector(kBlocks, 1, 2, MPI_DOUBLE, &strided);
  MPI_Type_commit(&strided);
  char* out = on_device(kSize, rank);
  char* in = on_device(kSize, rank);
  const unsigned long calls = work_queued();
  shift(out, in, 1, strided);
  MPI_Bcast(out, 1, strided, 0, WORLD);
  CHECK(work_queued() - calls < 20);
  char* got = contents_of(in, kSize);
  for (int i = 0; i < kSize; ++i) {
    CHECK((unsigned char)got[i] == pattern(i, i % 16 < 8 ? previous : rank));
  }
  free(got);
  MPI_Type_free(&strided);
}

static void expect_error(int error, const char* words) {
  char text[MPI_MAX_ERROR_STRING];
  int length = 0;
  MPI_Error_string(error, text, &length);
  CHECK(class_of(error) == MPI_ERR_OTHER);
#ifdef OPEN_MPI
  CHECK(strstr(text, words) != NULL);
#endif
}

static void a_failed_copy_is_an_error_at_both_ends(void) {
  gpu_start();
  char* buffer = on_device(kMiB, rank);
  MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
  if (rank == 0) {
    fake_cuda_fail("cuMemcpyDtoDAsync", CUDA_ERROR_ILLEGAL_STATE);
    fake_cuda_fail("cuMemcpyDtoHAsync", CUDA_ERROR_ILLEGAL_STATE);
    expect_error(MPI_Send(buffer, kMiB, MPI_BYTE, 1, 0, WORLD), "ILLEGAL_STATE");
    expect_error(MPI_Send(buffer, 8, MPI_BYTE, 1, 0, WORLD), "ILLEGAL_STATE");
    expect_error(MPI_Allreduce(buffer, buffer + 8, 1, MPI_INT, MPI_SUM, WORLD), "ILLEGAL_STATE");
    fake_cuda_fail("cuMemcpyDtoDAsync", 0);
    fake_cuda_fail("cuMemcpyDtoHAsync", 0);
    CHECK(MPI_Send(buffer, kMiB, MPI_BYTE, 1, 0, WORLD) == MPI_SUCCESS);
  } else {
    expect_error(MPI_Recv(buffer, kMiB, MPI_BYTE, 0, 0, WORLD, MPI_STATUS_IGNORE), "rank 0");
    CHECK(MPI_Recv(buffer, kMiB, MPI_BYTE, 0, 0, WORLD, MPI_STATUS_IGNORE) == MPI_SUCCESS);
  }
  expect_and_free(buffer, kMiB, 0);
}

// Only one rank's memory is a device's, and yet neither waits for the other.
static void a_window_on_the_device_is_an_error(void) {
  char local[64];
  MPI_Win window;
  gpu_start();
  MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
  char* device = gpu_allocate(kDevice, 64);
  expect_error(MPI_Win_create(rank ? local : device, 64, 1, MPI_INFO_NULL, WORLD, &window),
               "window on device memory");
  CHECK(MPI_Win_create_dynamic(MPI_INFO_NULL, WORLD, &window) == MPI_SUCCESS);
  MPI_Win_set_errhandler(window, MPI_ERRORS_RETURN);
  expect_error(MPI_Win_attach(window, device, 64), "window on device memory");
  MPI_Win_free(&window);
}

// For a double with 512 MiB, whatever is registered with an adapter.
static void most_of_the_device_can_be_had_again(void) {
  enum { kSize = 300 * kMiB };
  gpu_start();
  for (int round = 0; round < 3; ++round) {
    char* buffer = gpu_allocate(kDevice, kSize);
    for (int i = 0; i < 2; ++i) shift(buffer, buffer + kMiB, kMiB / 4, MPI_BYTE);
    gpu_free(kDevice, buffer);
  }
}

int main(int argc, char** argv) {
  const struct Case cases[] = {
      CASE(cuda_is_left_alone),
      CASE(repeated_host_messages_ask_nothing),
      CASE(an_address_changes_its_kind),
      CASE(a_block_becomes_device_memory),
      CASE(strided_blocks_take_few_calls),
      CASE(a_failed_copy_is_an_error_at_both_ends),
      CASE(a_window_on_the_device_is_an_error),
      CASE(most_of_the_device_can_be_had_again),
  };
  return run_cases(argc, argv, MPI_THREAD_SINGLE, cases, LENGTH(cases));
}
