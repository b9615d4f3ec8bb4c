// The double is as strict as its headers say: what is wrong on a GPU goes wrong here.

#include <cuda.h>
#include <dlfcn.h>
#include <gtest/gtest.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstring>
#include <fstream>
#include <numeric>
#include <sstream>
#include <string>
#include <thread>
#include <vector>

#include "tests/fake_cuda/control.h"

#define OK(call) EXPECT_EQ(call, CUDA_SUCCESS)

namespace {

constexpr size_t kChunk = 2 << 20;

CUdeviceptr allocate(size_t size) {
  CUdeviceptr address = 0;
  OK(cuMemAlloc(&address, size));
  return address;
}

CUstream new_stream(unsigned flags) {
  CUstream stream = nullptr;
  OK(cuStreamCreate(&stream, flags));
  return stream;
}

int read_on(CUstream stream, CUdeviceptr address) {
  char byte = -1;
  OK(cuMemcpyDtoHAsync(&byte, address, 1, stream));
  OK(cuStreamSynchronize(stream));
  return byte;
}

// What has arrived, without waiting for anything.
int peek(CUdeviceptr address) { return read_on(new_stream(CU_STREAM_NON_BLOCKING), address); }

unsigned long long attribute(CUpointer_attribute which, CUdeviceptr address) {
  unsigned long long value = 0;
  OK(cuPointerGetAttribute(&value, which, address));
  return value;
}

size_t free_bytes() {
  size_t available = 0, total = 0;
  OK(cuMemGetInfo(&available, &total));
  return available;
}

void map_new_chunk(CUdeviceptr address, bool accessible = true) {
  CUmemAllocationProp properties = {};
  properties.type = CU_MEM_ALLOCATION_TYPE_PINNED;
  properties.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
  properties.allocFlags.gpuDirectRDMACapable = 1;
  const CUmemAccessDesc access = {properties.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
  CUmemGenericAllocationHandle chunk = 0;
  OK(cuMemCreate(&chunk, kChunk, &properties, 0));
  OK(cuMemMap(address, kChunk, 0, chunk, 0));
  OK(cuMemRelease(chunk));
  if (accessible) {
    OK(cuMemSetAccess(address, kChunk, &access, 1));
  }
}

int dma_buf(CUdeviceptr address, size_t size) {
  int file = -1;
  cuMemGetHandleForAddressRange(&file, address, size, CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD, 0);
  return file;
}

void start() {
  CUcontext context = nullptr;
  OK(cuInit(0));
  OK(cuDevicePrimaryCtxRetain(&context, 0));
  OK(cuCtxSetCurrent(context));
}

class Driver : public testing::Test {
  void SetUp() override { start(); }
  void TearDown() override { OK(cuDevicePrimaryCtxReset(0)); }
};

// Death tests of this style run their statement in a fresh process.
void use_fresh_processes() { testing::FLAGS_gtest_death_test_style = "threadsafe"; }

TEST(FreshProcess, NothingWorksBeforeInit) {
  use_fresh_processes();
  int count = 0;
  EXPECT_EXIT(_exit(cuDeviceGetCount(&count)), testing::ExitedWithCode(CUDA_ERROR_NOT_INITIALIZED),
              "");
}

TEST(FreshProcess, ReadsItsVariables) {
  use_fresh_processes();
  const auto check = [] {
    setenv("FAKE_CUDA_FAIL", "cuCtxSynchronize,cuMemFree:801", 1);
    setenv("FAKE_CUDA_MEMORY", "3M", 1);
    start();
    _exit(free_bytes() != 3 << 20 || cuCtxSynchronize() != CUDA_ERROR_UNKNOWN ||
          cuMemFree(allocate(1)) != CUDA_ERROR_NOT_SUPPORTED);
  };
  EXPECT_EXIT(check(), testing::ExitedWithCode(0), "");
}

// The importer forks before the exporter has touched the driver.
void share_with_a_child() {
  int down[2], up[2];
  CUipcMemHandle handle;
  CUdeviceptr opened = 0;
  char turn = 0;
  ASSERT_EQ(pipe(down) | pipe(up), 0);
  const pid_t child = fork();
  start();
  if (child == 0) {
    close(down[1]);
    ASSERT_GT(read(down[0], &handle, sizeof handle), 0);
    OK(cuIpcOpenMemHandle(&opened, handle, CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS));
    OK(cuMemsetD8(opened, peek(opened) + 1, 1));
    OK(cuCtxSynchronize());
    ASSERT_EQ(write(up[1], &turn, 1) + read(down[0], &turn, 1), 2);
    OK(cuIpcCloseMemHandle(opened));
    EXPECT_NE(cuIpcOpenMemHandle(&opened, handle, CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS),
              CUDA_SUCCESS);
    return;
  }
  close(up[1]);
  const size_t before = free_bytes();
  const CUdeviceptr memory = allocate(kChunk);
  OK(cuMemsetD8(memory, 6, 1));
  OK(cuCtxSynchronize());
  OK(cuIpcGetMemHandle(&handle, memory));
  EXPECT_NE(cuIpcOpenMemHandle(&opened, handle, CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS), CUDA_SUCCESS);
  ASSERT_GT(write(down[1], &handle, sizeof handle), 0);
  ASSERT_EQ(read(up[0], &turn, 1), 1);
  EXPECT_EQ(peek(memory), 7);
  OK(cuMemFree(memory));
  EXPECT_EQ(free_bytes(), before - kChunk);
  int status = -1;
  ASSERT_EQ(write(down[1], &turn, 1), 1);
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
  EXPECT_EQ(free_bytes(), before);
}

TEST(FreshProcess, IpcSharesMemoryAndKeepsItInUse) {
  use_fresh_processes();
  EXPECT_EXIT((share_with_a_child(), _exit(HasFailure())), testing::ExitedWithCode(0), "");
}

TEST_F(Driver, TheHostCannotTouchDeviceMemory) {
  char* device = reinterpret_cast<char*>(allocate(8));
  int ends[2];
  ASSERT_EQ(pipe(ends), 0);
  EXPECT_EQ(write(ends[1], device, 1), -1);
  EXPECT_EQ(errno, EFAULT);
  EXPECT_EXIT(_exit(*static_cast<volatile char*>(device)), testing::KilledBySignal(SIGSEGV), "");
}

TEST_F(Driver, AddressesComeBackAndIdsDoNot) {
  const CUdeviceptr first = allocate(kChunk);
  const auto id = attribute(CU_POINTER_ATTRIBUTE_BUFFER_ID, first);
  OK(cuMemFree(first));
  EXPECT_EQ(cuMemFree(first), CUDA_ERROR_INVALID_VALUE);
  EXPECT_EQ(allocate(kChunk), first);
  EXPECT_NE(attribute(CU_POINTER_ATTRIBUTE_BUFFER_ID, first), id);
}

TEST_F(Driver, MemoryIsCheapButFinite) {
  for (int i = 0; i < 20000; ++i) allocate(8);
  CUdeviceptr address = 0;
  const size_t most = free_bytes() / 5 * 3;
  for (int round = 0; round < 10; ++round) {
    const CUdeviceptr first = allocate(most);
    EXPECT_EQ(cuMemAlloc(&address, most), CUDA_ERROR_OUT_OF_MEMORY);
    OK(cuMemFree(first));
  }
  EXPECT_EQ(cuMemAlloc(&address, SIZE_MAX), CUDA_ERROR_OUT_OF_MEMORY);
}

TEST_F(Driver, ContextsArePerThread) {
  const CUdeviceptr memory = allocate(8);
  std::thread([&] { EXPECT_EQ(cuMemsetD8(memory, 0, 8), CUDA_ERROR_INVALID_CONTEXT); }).join();
}

TEST_F(Driver, AResetKeepsOnlyTheHandle) {
  CUcontext before = nullptr, after = nullptr;
  unsigned long long old_id = 0, new_id = 0;
  char host[8];
  OK(cuCtxGetCurrent(&before));
  OK(cuCtxGetId(before, &old_id));
  OK(cuMemHostRegister(host, sizeof host, 0));
  const int created = fake_cuda_contexts_created();
  const CUdeviceptr memory = allocate(8);
  CUstream stream = new_stream(0);
  OK(cuDevicePrimaryCtxReset(0));
  EXPECT_EQ(cuCtxSynchronize(), CUDA_ERROR_CONTEXT_IS_DESTROYED);
  OK(cuDevicePrimaryCtxRetain(&after, 0));
  OK(cuCtxGetId(after, &new_id));
  EXPECT_TRUE(after == before && new_id != old_id);
  EXPECT_EQ(fake_cuda_contexts_created(), created + 1);
  EXPECT_EQ(cuMemFree(memory), CUDA_ERROR_INVALID_VALUE);
  EXPECT_EQ(cuStreamSynchronize(stream), CUDA_ERROR_INVALID_HANDLE);
  EXPECT_EQ(cuMemHostUnregister(host), CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED);
}

TEST_F(Driver, OnlySomeBlockingCopiesAreComplete) {
  const CUdeviceptr a = allocate(8), b = allocate(8);
  char pageable = 1;
  void* pinned = nullptr;
  OK(cuMemAllocHost(&pinned, 1));
  OK(cuMemcpyHtoD(a, &pageable, 1));
  pageable = 2;
  OK(cuMemcpyDtoD(b, a, 1));
  EXPECT_EQ(peek(a) + peek(b), 0);
  OK(cuMemcpyDtoH(pinned, b, 1));
  EXPECT_EQ((*static_cast<char*>(pinned))++, 1);
  OK(cuMemcpyHtoD(a, pinned, 1));
  EXPECT_EQ(peek(a), 2);
  OK(cuMemsetD8(a, 3, 1));
  EXPECT_EQ(peek(a), 2);
  const unsigned yes = 1;
  OK(cuPointerSetAttribute(&yes, CU_POINTER_ATTRIBUTE_SYNC_MEMOPS, a));
  OK(cuMemsetD8(a, 4, 1));
  EXPECT_EQ(peek(a), 4);
}

TEST_F(Driver, ACopyStaysWithinItsAllocation) {
  char host[16] = {};
  const CUdeviceptr memory = allocate(8);
  EXPECT_EQ(cuMemcpyHtoD(memory, host, 9), CUDA_ERROR_INVALID_VALUE);
  EXPECT_EQ(cuMemcpyDtoD(memory, reinterpret_cast<CUdeviceptr>(host), 1), CUDA_ERROR_INVALID_VALUE);
  OK(cuMemHostRegister(host, 4, 0));
  EXPECT_EQ(cuMemcpyHtoD(memory, host, 8), CUDA_ERROR_INVALID_VALUE);
  EXPECT_EQ(cuMemHostRegister(host + 2, 4, 0), CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED);
}

TEST_F(Driver, CopiesBoxes) {
  char cube[27], corner[4] = {};
  std::iota(cube, cube + 27, 0);
  CUDA_MEMCPY3D box = {};
  box.srcMemoryType = CU_MEMORYTYPE_DEVICE;
  box.srcDevice = allocate(27);
  box.srcPitch = box.srcHeight = 3;
  box.srcXInBytes = box.srcY = box.srcZ = box.WidthInBytes = box.dstPitch = 1;
  box.dstMemoryType = CU_MEMORYTYPE_HOST;
  box.dstHost = corner;
  box.Height = box.Depth = box.dstHeight = 2;
  OK(cuMemcpyHtoD(box.srcDevice, cube, 27));
  OK(cuMemcpy3D(&box));
  EXPECT_EQ(std::vector<int>(corner, corner + 4), (std::vector{13, 16, 22, 25}));
}

TEST_F(Driver, TheLegacyStreamOrdersOnlyWithBlockingOnes) {
  const CUdeviceptr memory = allocate(8);
  char value = 0;
  for (CUstream stream : {new_stream(0), CU_STREAM_PER_THREAD}) {
    OK(cuMemsetD8Async(memory, ++value, 1, nullptr));
    EXPECT_EQ(read_on(stream, memory), value);
    OK(cuMemsetD8Async(memory, ++value, 1, stream));
    EXPECT_EQ(read_on(new_stream(0), memory), value - 1);
    EXPECT_EQ(read_on(nullptr, memory), value);
  }
  OK(cuMemsetD8Async(memory, 9, 1, new_stream(CU_STREAM_NON_BLOCKING)));
  EXPECT_EQ(read_on(nullptr, memory), value);
}

TEST_F(Driver, EventsOrderStreamsAndAreLate) {
  const CUdeviceptr memory = allocate(8);
  CUstream stream = new_stream(CU_STREAM_NON_BLOCKING);
  CUevent event = nullptr;
  CUresult inside = CUDA_SUCCESS;
  OK(cuEventCreate(&event, 0));
  OK(cuMemsetD8Async(memory, 1, 1, nullptr));
  OK(cuEventRecord(event, nullptr));
  OK(cuMemsetD8Async(memory, 2, 1, nullptr));
  OK(cuStreamWaitEvent(stream, event, 0));
  EXPECT_EQ(cuEventQuery(event), CUDA_ERROR_NOT_READY);
  EXPECT_EQ(read_on(stream, memory), 1);
  OK(cuEventQuery(event));
  OK(cuLaunchHostFunc(
      nullptr, [](void* result) { *static_cast<CUresult*>(result) = cuCtxSynchronize(); },
      &inside));
  EXPECT_EQ(cuStreamQuery(nullptr), CUDA_ERROR_NOT_READY);
  OK(cuStreamSynchronize(nullptr));
  OK(cuStreamQuery(nullptr));
  EXPECT_EQ(inside, CUDA_ERROR_NOT_PERMITTED);
}

TEST_F(Driver, APoolKeepsMemoryUntilASynchronisation) {
  const size_t before = free_bytes();
  CUdeviceptr first = 0, second = 0;
  CUipcMemHandle handle;
  OK(cuMemAllocAsync(&first, kChunk, nullptr));
  const auto id = attribute(CU_POINTER_ATTRIBUTE_BUFFER_ID, first);
  EXPECT_EQ(attribute(CU_POINTER_ATTRIBUTE_CONTEXT, first), 0U);
  EXPECT_EQ(cuIpcGetMemHandle(&handle, first), CUDA_ERROR_INVALID_VALUE);
  OK(cuMemFreeAsync(first, nullptr));
  EXPECT_EQ(free_bytes(), before - kChunk);
  OK(cuMemAllocAsync(&second, kChunk, nullptr));
  EXPECT_TRUE(second == first && attribute(CU_POINTER_ATTRIBUTE_BUFFER_ID, second) != id);
  OK(cuMemFreeAsync(second, nullptr));
  OK(cuStreamSynchronize(nullptr));
  EXPECT_EQ(free_bytes(), before);
}

TEST_F(Driver, VmmMemoryIsWholeAcrossASeam) {
  CUdeviceptr start = 0;
  const unsigned yes = 1;
  char got[4] = {};
  OK(cuMemAddressReserve(&start, 3 * kChunk, 0, 0, 0));
  map_new_chunk(start + kChunk);  // The two chunks are out of order in physical memory.
  map_new_chunk(start);
  map_new_chunk(start + 2 * kChunk, false);
  const CUdeviceptr seam = start + kChunk;
  EXPECT_EQ(cuMemsetD8(seam, 1, kChunk + 1), CUDA_ERROR_INVALID_VALUE);
  EXPECT_EQ(cuPointerSetAttribute(&yes, CU_POINTER_ATTRIBUTE_SYNC_MEMOPS, seam),
            CUDA_ERROR_NOT_SUPPORTED);
  EXPECT_EQ(attribute(CU_POINTER_ATTRIBUTE_RANGE_START_ADDR, seam), start);
  OK(cuMemcpyHtoD(seam - 2, "abc", 4));
  OK(cuCtxSynchronize());
  const int file = dma_buf(start, 2 * kChunk);
  ASSERT_EQ(pread(file, got, 4, lseek(file, 0, SEEK_CUR) + kChunk - 2), 4);
  EXPECT_STREQ(got, "abc");
  EXPECT_EQ(cuMemUnmap(start, kChunk / 2), CUDA_ERROR_INVALID_VALUE);
  OK(cuMemUnmap(start, kChunk));
  map_new_chunk(start);
  EXPECT_EQ(std::memcmp(fake_cuda_peer_memory(seam - 2, 4), "\0\0c", 4), 0);
  close(file);
  EXPECT_EQ(cuMemAddressFree(start, 3 * kChunk), CUDA_ERROR_INVALID_VALUE);
  OK(cuMemUnmap(start, 3 * kChunk));
  OK(cuMemAddressFree(start, 3 * kChunk));
}

TEST_F(Driver, AMappedDmaBufKeepsTheOldMemory) {
  const size_t before = free_bytes();
  const CUdeviceptr memory = allocate(kChunk);
  EXPECT_LT(dma_buf(memory + 8, kChunk / 2), 0);
  const int file = dma_buf(memory + kChunk / 2, kChunk / 2);
  void* view = mmap(nullptr, kChunk / 2, PROT_WRITE, MAP_SHARED, file, lseek(file, 0, SEEK_CUR));
  ASSERT_NE(view, MAP_FAILED);
  close(file);
  *static_cast<char*>(view) = 5;
  EXPECT_EQ(peek(memory + kChunk / 2), 5);
  OK(cuMemFree(memory));
  EXPECT_EQ(free_bytes(), before - kChunk);
  EXPECT_EQ(fake_cuda_peer_memory(memory, 1), nullptr);
  munmap(view, kChunk / 2);
  EXPECT_EQ(free_bytes(), before);
}

TEST_F(Driver, LooksCallsUpByVersionAndFlag) {
  const auto found = [](const char* name, int version, cuuint64_t flags = 0) {
    void* function = &version;
    OK(cuGetProcAddress(name, &function, version, flags, nullptr));
    return function;
  };
  const auto exported = [](const char* name) {
    void* function = dlsym(RTLD_DEFAULT, name);
    EXPECT_NE(function, nullptr) << name;
    return function;
  };
  constexpr auto kPerThread = CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM;
  EXPECT_EQ(found("cuMemFree", 12000), exported("cuMemFree_v2"));
  EXPECT_EQ(found("cuMemFree", 3000), exported("cuMemFree"));
  EXPECT_EQ(found("cuGetProcAddress", 11030), exported("cuGetProcAddress"));
  EXPECT_EQ(found("cuMemFreeAsync", 12000, kPerThread), exported("cuMemFreeAsync_ptsz"));
  EXPECT_EQ(found("cuMemFreeAsync", 11000), nullptr);
  EXPECT_EQ(found("cuMemFree_v2", 12000), nullptr);
  void* function = nullptr;
  EXPECT_EQ(cuGetProcAddress("cuInit", &function, CUDA_VERSION + 10, 0, nullptr),
            CUDA_ERROR_INVALID_VALUE);

  const CUdeviceptr memory = allocate(8);
  OK(reinterpret_cast<decltype(&cuMemsetD8)>(exported("cuMemsetD8_v2_ptds"))(memory, 1, 1));
  EXPECT_EQ(read_on(new_stream(0), memory), 0);
  EXPECT_EQ(read_on(CU_STREAM_PER_THREAD, memory), 1);
}

TEST_F(Driver, CountsAndFailsCalls) {
  const unsigned long before = fake_cuda_calls("cuMemAlloc"), all = fake_cuda_calls(nullptr);
  CUdeviceptr address = 0;
  const char* name = nullptr;
  fake_cuda_fail("cuMemAlloc", CUDA_ERROR_OUT_OF_MEMORY);
  OK(cuGetErrorName(cuMemAlloc(&address, 8), &name));
  EXPECT_STREQ(name, "CUDA_ERROR_OUT_OF_MEMORY");
  fake_cuda_fail("cuMemAlloc", 0);
  OK(cuMemFree(allocate(8)));
  EXPECT_EQ(fake_cuda_calls("cuMemAlloc") - before, 2U);
  EXPECT_EQ(fake_cuda_calls(nullptr) - all, 3U);
}

TEST_F(Driver, RefusesPtxThatItDoesNotKnow) {
  const auto load = [](const std::string& body) {
    const std::string text =
        ".version 6.0 .target sm_50 .address_size 64 .entry k() { .reg .u32 %a; " + body;
    CUmodule module = nullptr;
    return cuModuleLoadData(&module, text.c_str());
  };
  OK(load("add.u32 %a, %a, 1; }"));
  for (const char* body :
       {"bar.sync 0; }", "add.u64 %a, %a, 1; }", "mov.u32 %b, 1; }", "bra X; }", "ret;"}) {
    EXPECT_EQ(load(body), CUDA_ERROR_INVALID_PTX) << body;
  }
}

// Packs one run of eight-byte blocks, sixteen bytes apart, with Pinion's own kernel.
CUresult pack(CUdeviceptr packed, CUdeviceptr scattered, uint64_t bytes) {
  std::stringstream text;
  text << std::ifstream("cuda/copy_runs.ptx").rdbuf();
  CUmodule module = nullptr;
  CUfunction kernel = nullptr;
  OK(cuModuleLoadData(&module, text.str().c_str()));
  OK(cuModuleGetFunction(&kernel, module, "copy_runs"));
  const uint64_t run[] = {0, scattered, 8, 16};
  CUdeviceptr table = allocate(sizeof run);
  OK(cuMemcpyHtoD(table, run, sizeof run));
  uint64_t runs = 1;
  uint32_t shift = 3, unpacking = 0;
  void* arguments[] = {&table, &runs, &packed, &bytes, &shift, &unpacking, &runs, &runs, &runs};
  OK(cuLaunchKernel(kernel, 7, 1, 1, 128, 1, 1, 0, nullptr, arguments, nullptr));
  return cuCtxSynchronize();
}

TEST_F(Driver, RunsThePackingKernel) {
  constexpr size_t kBlocks = 100000;
  std::vector<uint64_t> words(2 * kBlocks);
  std::iota(words.begin(), words.end(), uint64_t{1} << 40);
  const CUdeviceptr scattered = allocate(16 * kBlocks), packed = allocate(8 * kBlocks);
  OK(cuMemcpyHtoD(scattered, words.data(), 16 * kBlocks));
  OK(pack(packed, scattered, 8 * kBlocks));
  std::vector<uint64_t> got(kBlocks);
  OK(cuMemcpyDtoH(got.data(), packed, 8 * kBlocks));
  for (size_t i = 0; i < kBlocks; ++i) ASSERT_EQ(got[i], words[2 * i]);
}

TEST_F(Driver, AKernelsBadAccessSticks) {
  EXPECT_EQ(pack(allocate(16), allocate(20), 16), CUDA_ERROR_ILLEGAL_ADDRESS);
  EXPECT_EQ(cuMemFree(0), CUDA_ERROR_ILLEGAL_ADDRESS);
  OK(cuDevicePrimaryCtxReset(0));
  start();
  EXPECT_EQ(pack(allocate(8), allocate(16) + 4, 8), CUDA_ERROR_MISALIGNED_ADDRESS);
}

}  // namespace
