// What a test, or the double of another library, can ask of the CUDA driver's double.
//
// A call goes by its base name: "cuMemcpyDtoH" covers cuMemcpyDtoH_v2 and cuMemcpyDtoH_v2_ptds.
// These variables are read at the first call:
//
//   FAKE_CUDA_FAIL=cuIpcOpenMemHandle,cuLaunchKernel:801   calls that fail; by default with 999
//   FAKE_CUDA_MEMORY=256M                                  each process's device memory; 16G
//   FAKE_CUDA_DEVICES=4                                    how many; 1. They share that memory
//   FAKE_CUDA_PAGEABLE=none                                how the device claims to reach malloc
//                                                          memory: none, ats, or by default hmm
//   FAKE_CUDA_KEEP_PTX=folder                              gets a copy of each module's text
#pragma once

#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

// The calls so far in this process, failed ones too. NULL: of every name.
unsigned long fake_cuda_calls(const char* base_name);

// Makes a call return `error` and do nothing; 0 ends that. NULL: every call.
void fake_cuda_fail(const char* base_name, int error);

// How many contexts this process has made. A primary one counts each time it becomes active.
int fake_cuda_contexts_created(void);

// What an RDMA adapter sees of a device range: an alias that the host may touch. NULL if the range
// is not all cuMemAlloc memory, a device global, or VMM memory made with gpuDirectRDMACapable. The
// alias stays with the physical memory, so it goes stale when that is freed.
//
// A dma-buf from cuMemGetHandleForAddressRange is a file to map with MAP_SHARED, at the offset that
// lseek(descriptor, 0, SEEK_CUR) gives. The descriptor, or a mapping of it, keeps the memory in
// use.
void* fake_cuda_peer_memory(unsigned long long address, size_t size);

#ifdef __cplusplus
}
#endif
