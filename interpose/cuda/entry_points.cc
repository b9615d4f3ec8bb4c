// The frees of a statically linked CUDA runtime, which nvcc makes by default. It imports no symbol
// of the driver's: it finds cuGetProcAddress with dlsym, and asks that for the rest. So Pinion's
// dlsym gives it a cuGetProcAddress that puts hooks in front of the few functions that free memory.

#include <array>
#include <atomic>
#include <string_view>

#include "base/loader/loaded_objects.h"
#include "interpose/cuda/frees.h"

namespace pinion::interpose {
namespace {

// None of these functions has more arguments. Passing on too many does no harm.
using Function = int(Word, Word, Word, Word, Word);

// A function may come in several forms, by version and by the meaning of the null stream. Each
// needs a hook of its own, and one that finds none left stays as it is.
template <class Action>
class Hooks {
 public:
  static void* in_front_of(void* function) {
    const std::array<Function*, kForms> hooks = {hook<0>, hook<1>, hook<2>};
    for (size_t form = 0; form < kForms; ++form) {
      void* known = nullptr;
      if (forms_[form].compare_exchange_strong(known, function) || known == function) {
        return reinterpret_cast<void*>(hooks[form]);
      }
    }
    return function;
  }

 private:
  static constexpr size_t kForms = 3;

  template <size_t form>
  static int hook(Word a, Word b, Word c, Word d, Word e) {
    return Action::call(reinterpret_cast<Function*>(forms_[form].load()), a, b, c, d, e);
  }

  static inline constinit std::array<std::atomic<void*>, kForms> forms_{};
};

struct Free {
  const char* name;
  Freed what;
};
constexpr std::array kFrees = {
    Free{"cuMemFree", Freed::kDeviceBlock}, Free{"cuMemFreeAsync", Freed::kDeviceBlock},
    Free{"cuMemFreeHost", Freed::kPinnedBlock}, Free{"cuDevicePrimaryCtxReset", Freed::kContext},
    Free{"cuCtxDestroy", Freed::kContext}};

template <size_t which>
struct Frees {
  static int call(Function* function, Word address, auto... rest) {
    const Freeing freeing(kFrees[which].what, address, kFrees[which].name);
    return function(address, rest...);
  }
};

struct GetsAddresses {
  static int call(Function* function, Word name, Word result, auto... rest) {
    const int error = function(name, result, rest...);
    if (error == 0)
      hook(reinterpret_cast<const char*>(name), *reinterpret_cast<void**>(result),
           std::make_index_sequence<kFrees.size()>());
    return error;
  }

  template <size_t... which>
  static void hook(std::string_view name, void*& found, std::index_sequence<which...>) {
    if (found == nullptr) return;
    if (name == "cuGetProcAddress") found = Hooks<GetsAddresses>::in_front_of(found);
    ((found = name == kFrees[which].name ? Hooks<Frees<which>>::in_front_of(found) : found), ...);
  }
};

}  // namespace

void* cuda_hook_for(void* handle, const char* name) {
  if (!is_same_text(name, "cuGetProcAddress") && !is_same_text(name, "cuGetProcAddress_v2"))
    return nullptr;
  void* found = real_dlsym(handle, name);
  return found ? Hooks<GetsAddresses>::in_front_of(found) : nullptr;
}

}  // namespace pinion::interpose
