// libibverbs' calls that register and deregister, so that a trace shows the native MPI's
// registrations.
//
// Each is exported under libibverbs' current version of it, and not as the default. So dlsym finds
// none of them in a process without libibverbs, and callers of an older version bypass the hooks.

#include <infiniband/verbs.h>

#include "base/loader/next_definition.h"
#include "interpose/export.h"
#include "interpose/process.h"
#include "trace/accounted.h"
#include "trace/recorder.h"

// Also defines next_NAME, which leads to that same version.
#define PINION_VERBS_HOOK(name, version)                                    \
  asm(".symver pinion_hook_" #name ", " #name "@IBVERBS_" version);         \
  static constinit NextDefinition next_##name({#name, "IBVERBS_" version}); \
  PINION_EXPORT

namespace pinion::interpose {
namespace {

using trace::Action;
using trace::Memory;
using trace::Owner;
using trace::Reason;

template <class Result, class... Arguments>
Result call_next(void* next, Result if_missing, Arguments... arguments) {
  if (next != nullptr) return reinterpret_cast<Result (*)(Arguments...)>(next)(arguments...);
  errno = ENOSYS;
  return if_missing;
}

// Records one call that the native MPI makes to libibverbs, but not the calls that libibverbs makes
// from within it.
class NativeCall {
 public:
  ibv_mr* registered(ibv_mr* region, Range pages, std::optional<Memory> memory = {}) const {
    if (recorder_ == nullptr) return region;
    const Memory likely = process().driver.known() ? Memory::kUnknown : Memory::kHost;
    recorder_->record({region ? Action::kRegister : Action::kRefusal,
                       region ? Reason::kUnknown : Reason::kSystem, memory.value_or(likely),
                       Owner::kNativeMpi, start_, region, pages, pages, region ? 0 : errno});
    return region;
  }

  void deregistered(const ibv_mr* region, Range pages) const {
    if (recorder_ == nullptr) return;
    recorder_->record({Action::kDeregister, Reason::kUnknown, Memory::kUnknown, Owner::kNativeMpi,
                       start_, region, pages, pages});
  }

  void replaced(const ibv_mr* region, Range pages) const {
    if (recorder_ == nullptr) return;
    recorder_->record({Action::kDeregister,
                       Reason::kReplaced,
                       Memory::kUnknown,
                       Owner::kNativeMpi,
                       Clock::now(),
                       region,
                       pages,
                       {}});
  }

 private:
  trace::Recorder* const recorder_ = trace::Accounted::now() ? nullptr : trace::recorder();
  const trace::Accounted accounted_;
  const Clock::time_point start_ = recorder_ ? Clock::now() : Clock::time_point{};
};

Range range_of(const ibv_mr* region) { return Range::of(region->addr, region->length); }

template <class... Rest>
ibv_mr* register_memory(void* next, ibv_pd* domain, void* start, size_t size, Rest... rest) {
  const NativeCall call;
  return call.registered(call_next<ibv_mr*>(next, nullptr, domain, start, size, rest...),
                         Range::of(start, size));
}

}  // namespace

PINION_VERBS_HOOK(ibv_reg_mr, "1.1")
ibv_mr* pinion_hook_ibv_reg_mr(ibv_pd* domain, void* start, size_t size, int access) {
  void* next = next_ibv_reg_mr.for_caller(__builtin_return_address(0));
  return register_memory(next, domain, start, size, access);
}

PINION_VERBS_HOOK(ibv_reg_mr_iova, "1.7")
ibv_mr* pinion_hook_ibv_reg_mr_iova(ibv_pd* domain, void* start, size_t size, uint64_t iova,
                                    int access) {
  void* next = next_ibv_reg_mr_iova.for_caller(__builtin_return_address(0));
  return register_memory(next, domain, start, size, iova, access);
}

PINION_VERBS_HOOK(ibv_reg_mr_iova2, "1.8")
ibv_mr* pinion_hook_ibv_reg_mr_iova2(ibv_pd* domain, void* start, size_t size, uint64_t iova,
                                     unsigned access) {
  void* next = next_ibv_reg_mr_iova2.for_caller(__builtin_return_address(0));
  return register_memory(next, domain, start, size, iova, access);
}

PINION_VERBS_HOOK(ibv_reg_dmabuf_mr, "1.12")
ibv_mr* pinion_hook_ibv_reg_dmabuf_mr(ibv_pd* domain, uint64_t offset, size_t size, uint64_t iova,
                                      int file, int access) {
  void* next = next_ibv_reg_dmabuf_mr.for_caller(__builtin_return_address(0));
  const NativeCall call;
  return call.registered(
      call_next<ibv_mr*>(next, nullptr, domain, offset, size, iova, file, access),
      {iova, iova + size}, Memory::kDevice);
}

// Recorded as a deregistration that takes no time, and a registration.
PINION_VERBS_HOOK(ibv_rereg_mr, "1.1")
int pinion_hook_ibv_rereg_mr(ibv_mr* region, int flags, ibv_pd* domain, void* start, size_t size,
                             int access) {
  void* next = next_ibv_rereg_mr.for_caller(__builtin_return_address(0));
  const NativeCall call;
  const Range before = range_of(region);
  const int error =
      call_next<int>(next, IBV_REREG_MR_ERR_INPUT, region, flags, domain, start, size, access);
  const bool moves = (flags & IBV_REREG_MR_CHANGE_TRANSLATION) != 0;
  if (error == 0) call.replaced(region, before);
  call.registered(error == 0 ? region : nullptr, moves ? Range::of(start, size) : before);
  return error;
}

PINION_VERBS_HOOK(ibv_dereg_mr, "1.1") int pinion_hook_ibv_dereg_mr(ibv_mr* region) {
  void* next = next_ibv_dereg_mr.for_caller(__builtin_return_address(0));
  const NativeCall call;
  const Range pages = range_of(region);
  const int error = call_next<int>(next, ENOSYS, region);
  if (error == 0) call.deregistered(region, pages);
  return error;
}

}  // namespace pinion::interpose
