// The calls by which a program frees CUDA memory. Each lets go of Pinion's registrations of it
// first, so that the memory really comes back.
//
// Nothing that is sent depends on them: a static runtime passes no symbol, and the buffer id is
// compared anyway. Their arguments are all machine words, so they need no CUDA header.

#include <array>
#include <mutex>

#include "base/loaded_objects.h"
#include "check/releases.h"
#include "hooks/releases.h"
#include "interpose/export.h"
#include "transport/device_access.h"

namespace pinion::interpose {
namespace {

// cudaErrorNotSupported and CUDA_ERROR_NOT_SUPPORTED, for a program that found only the hook.
constexpr int kNotSupported = 801;

// A process can hold several versions of the runtime, and Python hides some from global look-ups.
// The caller's own is then the right one.
class Definition {
 public:
  explicit constexpr Definition(const char* name) : name_(name) {}

  void* for_caller(const void* caller) {
    std::unique_lock guard(mutex_);
    Site& site = sites_[hash_bits(address_of(caller), kSiteBits)];
    if (site.caller == caller) return site.function;
    guard.unlock();  // A constructor may come here with the loader's lock held.
    void* function = look_up(caller);
    guard.lock();
    if (function) site = {caller, function};
    return function;
  }

 private:
  static constexpr int kSiteBits = 6;

  struct Site {
    const void* caller;
    void* function;
  };

  void* look_up(const void* caller) const {
    void* next = next_definition(name_);
    const bool is_tool = next && object_of(next).find("/libcuda") == std::string::npos;
    void* own = is_tool ? nullptr : definition_for(caller, name_);
    keep_loaded(object_of(own));
    return own ? own : next;
  }

  const char* name_;
  std::mutex mutex_;
  std::array<Site, 1 << kSiteBits> sites_{};
};

template <class... Words>
int pass_on(Definition& definition, const void* caller, Words... words) {
  auto* function = reinterpret_cast<int (*)(Words...)>(definition.for_caller(caller));
  return function ? function(words...) : kNotSupported;
}

void tell_checks(uintptr_t address, const char* function) {
  if (check::is_running() && address != 0)
    check::before_block_goes({address, address + 1}, function);
}

void before_free(uintptr_t address, const char* function) {
  tell_checks(address, function);
  cache::device_frees_are_seen.store(true, std::memory_order_relaxed);
  transport::DeviceAccess::forget({address, address + 1});
}

void before_free_host(uintptr_t address, const char* function) {
  tell_checks(address, function);
  hooks::announce({address, address + 1}, hooks::Release::Kind::kDiscard);
}

void before_reset() { transport::DeviceAccess::forget(Range::everything()); }

}  // namespace

#define PINION_CUDA_HOOK(name, parameters, action, ...)                                 \
  PINION_EXPORT int name parameters {                                                   \
    static constinit Definition definition(#name);                                      \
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
