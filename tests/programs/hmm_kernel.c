// A kernel writes to malloc memory that MPI has sent from. Two ranks, on a GPU that can reach such
// memory.

#include "gpu.h"

enum { kPages = 256, kPage = 1 << 16, kSize = kPages * kPage };

// Each thread sets the first byte of a page of its own.
static const char kMark[] =
    ".version 6.0\n.target sm_50\n.address_size 64\n"
    ".visible .entry mark(.param .u64 start) {\n"
    "  .reg .u32 %thread; .reg .u64 %start, %offset;\n"
    "  ld.param.u64 %start, [start]; mov.u32 %thread, %tid.x;\n"
    "  mul.wide.u32 %offset, %thread, 65536; add.u64 %start, %start, %offset;\n"
    "  st.u8 [%start], %thread; ret;\n"
    "}\n";

static void after_small_and_large_messages(void) {
  CUmodule module = NULL;
  CUfunction mark = NULL;
  CU(cuModuleLoadData(&module, kMark));
  CU(cuModuleGetFunction(&mark, module, "mark"));
  for (int size = 8; size <= kSize / 2; size <<= 10) {
    unsigned char* block = calloc(kSize, 1);
    void* arguments[] = {&block};
    there_and_back((char*)block, size);
    CU(cuLaunchKernel(mark, 1, 1, 1, kPages, 1, 1, 0, NULL, arguments, NULL));
    gpu_synchronize();
    for (long page = 0; page < kPages; ++page) CHECK(block[page * kPage] == page);
    free(block);
  }
}

int main(int argc, char** argv) {
  const struct Case cases[] = {CASE(after_small_and_large_messages)};
  gpu_start();
  return run_cases(argc, argv, MPI_THREAD_SINGLE, cases, LENGTH(cases));
}
