#include "interpose/mpi/binding.h"

#include <dlfcn.h>

#include "base/loaded_objects.h"
#include "base/log.h"
#include "interpose/mpi/observer.h"
#include "interpose/mpi/process.h"

namespace pinion::mpi {
namespace {

CallTable implementations_for(const HostLibrary& library) {
  switch (library.abi()) {
    case Abi::kOpenMpi: return openmpi::implement(library);
    case Abi::kMpich: return mpich::implement(library);
    case Abi::kUnknown: break;
  }
  if (process().options.enable) {
    log(LogLevel::kInfo, "standing aside: the ABI of %s is not known",
        printable(library.path()).c_str());
  }
  return {};
}

bool fill_targets(const HostLibrary& library) {
  const bool enabled = process().options.enable;
  const bool observing = start_observing();
  const CallTable own = implementations_for(library);
  for (size_t call = 0; call < kCalls.size(); ++call) {
    const char* profiled_name = kCalls[call].name + 1;
    void* host = library.function(kCalls[call].name);
    // A program that finds a symbol takes it to work, so Pinion supplies what the host lacks even
    // when it is off.
    void* target = own[call] && (enabled || !host) ? own[call] : host;
    if (observing && target) target = observed(static_cast<Call>(call), target);
    void* next = dlsym(RTLD_NEXT, profiled_name);
    const bool is_tool = next != nullptr && next != library.function(profiled_name);
    targets[call].pmpi.store(target, std::memory_order_release);
    targets[call].mpi.store(is_tool ? next : target, std::memory_order_release);
  }
  dlerror();  // Failed look-ups are not the program's to hear of.
  return true;
}

}  // namespace

void* bind(Call call, Side side) {
  std::atomic<void*>& wanted = targets[index_of(call)].*side;
  if (const auto library = HostLibrary::find()) {
    [[maybe_unused]] static const bool once = fill_targets(*library);
  } else {  // A serial program's stand-in for MPI has no profiling interface.
    wanted = next_definition(kCalls[index_of(call)].name + (side == &Targets::mpi ? 1 : 0));
  }
  return wanted.load(std::memory_order_acquire);
}

}  // namespace pinion::mpi
