// The symbols by which a program frees CUDA memory.

#include "interpose/cuda/frees.h"

#include "base/loader/next_definition.h"
#include "interpose/export.h"

namespace pinion::interpose {
namespace {

// cudaErrorNotSupported and CUDA_ERROR_NOT_SUPPORTED, for a process in which only Pinion defines
// the function.
constexpr int kNotSupported = 801;

template <class... Words>
int pass_on(NextDefinition& definition, const void* caller, Words... words) {
  auto* function = reinterpret_cast<int (*)(Words...)>(definition.for_caller(caller));
  return function ? function(words...) : kNotSupported;
}

}  // namespace

#define PINION_CUDA_HOOK(name, parameters, what, address, ...)                          \
  PINION_EXPORT int name parameters {                                                   \
    static constinit NextDefinition definition({#name});                                \
    const Freeing freeing(Freed::what, address, #name);                                 \
    return pass_on(definition, __builtin_return_address(0) __VA_OPT__(, ) __VA_ARGS__); \
  }

PINION_CUDA_HOOK(cudaFree, (Word address), kDeviceBlock, address, address)
PINION_CUDA_HOOK(cuMemFree_v2, (Word address), kDeviceBlock, address, address)
PINION_CUDA_HOOK(cudaFreeAsync, (Word address, Word stream), kDeviceBlock, address, address, stream)
PINION_CUDA_HOOK(cudaFreeAsync_ptsz, (Word address, Word stream), kDeviceBlock, address, address,
                 stream)
PINION_CUDA_HOOK(cuMemFreeAsync, (Word address, Word stream), kDeviceBlock, address, address,
                 stream)
PINION_CUDA_HOOK(cuMemFreeAsync_ptsz, (Word address, Word stream), kDeviceBlock, address, address,
                 stream)
PINION_CUDA_HOOK(cudaFreeHost, (Word address), kPinnedBlock, address, address)
PINION_CUDA_HOOK(cuMemFreeHost, (Word address), kPinnedBlock, address, address)
PINION_CUDA_HOOK(cudaDeviceReset, (), kContext, 0)
PINION_CUDA_HOOK(cuDevicePrimaryCtxReset_v2, (Word device), kContext, 0, device)
PINION_CUDA_HOOK(cuCtxDestroy_v2, (Word context), kContext, 0, context)

}  // namespace pinion::interpose
