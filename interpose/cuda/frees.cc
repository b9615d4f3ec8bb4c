// The calls by which a program frees CUDA memory. Each hook first ends Pinion's registrations of
// that memory, so that the driver can really release it.
//
// Correct transfers do not depend on these hooks: a statically linked CUDA runtime bypasses them,
// and the buffer id is compared before each use anyway. Their arguments are all machine words, so
// they need no CUDA header.

#include "base/loader/next_definition.h"
#include "interpose/export.h"
#include "interpose/release.h"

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

// The hooks do not know a block's size, and its first byte is enough to find it.
void before_free(uintptr_t address, const char* function) {
  before_release<Released::kDeviceBlock>({address, address + 1}, function);
}

void before_free_host(uintptr_t address, const char* function) {
  before_release<Released::kPinnedBlock>({address, address + 1}, function);
}

void before_reset() { before_release<Released::kDevice>(Range::everything(), "a reset"); }

}  // namespace

#define PINION_CUDA_HOOK(name, parameters, action, ...)                                 \
  PINION_EXPORT int name parameters {                                                   \
    static constinit NextDefinition definition({#name});                                \
    action;                                                                             \
    return pass_on(definition, __builtin_return_address(0) __VA_OPT__(, ) __VA_ARGS__); \
  }

using Word = uintptr_t;

PINION_CUDA_HOOK(cudaFree, (Word address), before_free(address, __func__), address)
PINION_CUDA_HOOK(cuMemFree_v2, (Word address), before_free(address, __func__), address)
PINION_CUDA_HOOK(cudaFreeAsync, (Word address, Word stream), before_free(address, __func__),
                 address, stream)
PINION_CUDA_HOOK(cudaFreeAsync_ptsz, (Word address, Word stream), before_free(address, __func__),
                 address, stream)
PINION_CUDA_HOOK(cuMemFreeAsync, (Word address, Word stream), before_free(address, __func__),
                 address, stream)
PINION_CUDA_HOOK(cuMemFreeAsync_ptsz, (Word address, Word stream), before_free(address, __func__),
                 address, stream)
PINION_CUDA_HOOK(cudaFreeHost, (Word address), before_free_host(address, __func__), address)
PINION_CUDA_HOOK(cuMemFreeHost, (Word address), before_free_host(address, __func__), address)
PINION_CUDA_HOOK(cudaDeviceReset, (), before_reset())
PINION_CUDA_HOOK(cuDevicePrimaryCtxReset_v2, (Word device), before_reset(), device)
PINION_CUDA_HOOK(cuCtxDestroy_v2, (Word context), before_reset(), context)

}  // namespace pinion::interpose
