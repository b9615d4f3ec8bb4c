#include "interpose/mpi/binding.h"

#include "base/loader/next_definition.h"
#include "base/log.h"
#include "interpose/mpi/imports.h"
#include "interpose/mpi/observe/observer.h"
#include "interpose/mpi/observe/profile.h"
#include "interpose/mpi/routes.h"
#include "interpose/process.h"

namespace pinion::mpi {
namespace {

// Empty if Pinion does not know this version of the native MPI. The table is built only once:
// `native` is of a known family, and so is always the same library.
const CallTable& implementations_for(const NativeLibrary& native) {
  static const CallTable table = [&]() -> CallTable {
    switch (native.abi()) {
      case Abi::kOpenMpi: return openmpi::implement(native);
      case Abi::kMpich: return mpich::implement(native);
      case Abi::kStandard: return standard::implement(native);
      case Abi::kUnknown: break;
    }
    return {};
  }();
  return table;
}

std::string unknown_abi_of(const std::string& path) {
  return "Pinion does not know the ABI of " + path;
}

void log_standing_aside(const std::string& cause) {
  if (process().options.enable) {
    log(LogLevel::kInfo, "standing aside: %s", printable(cause).c_str());
  }
}

bool is_observing() {
  static const bool observing = start_observing();
  return observing;
}

void stand_aside(const std::string& cause) {
  static constinit std::atomic<bool> logged{false};
  if (!logged.exchange(true)) log_standing_aside(cause);
  is_observing();
}

const char* name_of(size_t call, Side side) {
  return kCalls[call].name + (side == &Targets::mpi ? 1 : 0);
}

bool fill_targets(const NativeLibrary& library) {
  const bool enabled = process().options.enable;
  const bool observing = is_observing();
  const CallTable& own = implementations_for(library);
  const Options& options = process().options;
  const bool is_profiling =
      enabled && own != CallTable{} && !(options.stats.empty() && options.trace.empty());
  if (const std::string cause = why_unknown(library); !cause.empty()) log_standing_aside(cause);
  // Points each export at the definition that follows Pinion's. This also ends the observing of a
  // library that translates its calls to the native MPI, because the observer has only one target
  // for each call.
  Scopes::inspect({}, [](const Scopes& scopes) {
    const Routes routes(scopes);
    for (size_t call = 0; call < kCalls.size(); ++call) {
      for (const Side side : {&Targets::mpi, &Targets::pmpi}) {
        void* next = routes.behind_export(name_of(call, side));
        (targets[call].*side).store(next, std::memory_order_release);
      }
    }
  });
  for (size_t call = 0; call < kCalls.size(); ++call) {
    void* native = library.function(kCalls[call].name);
    // A program that finds a symbol takes it to work, so Pinion supplies what the native MPI lacks
    // even when it is off.
    void* target = own[call] && (enabled || !native) ? own[call] : native;
    const bool is_own = target != native;
    if (observing && target) target = observed(static_cast<Call>(call), target);
    if (is_profiling && target) target = profiled(static_cast<Call>(call), target, is_own);
    for (const Side side : {&Targets::mpi, &Targets::pmpi, &Targets::own}) {
      void* unset = nullptr;
      (targets[call].*side).compare_exchange_strong(unset, target);
    }
  }
  return true;
}

// For a call that is made while no MPI of a known family is loaded. One may be loaded later, so
// only a definition that was loaded with the program is stored in `targets`.
void* bind_without_native(Call call, Side side, const void* caller,
                          const std::optional<NativeLibrary>& other) {
  if (other) stand_aside(why_unknown(*other));
  const char* name = name_of(index_of(call), side);
  void* next = nullptr;
  Scopes::inspect({}, [&](const Scopes& scopes) { next = Routes(scopes).behind_export(name); });
  if (next == nullptr) {  // The caller was loaded before any definition.
    route_imports_of(caller);
    return next_definition({name}, caller);
  }
  if (other && is_observing() && next == other->function(name)) {
    if (void* profiled = other->function(kCalls[index_of(call)].name)) {
      next = observed(call, profiled);
    }
  }
  (targets[index_of(call)].*side).store(next, std::memory_order_release);
  return next;
}

}  // namespace

std::string why_unknown(const NativeLibrary& library) {
  if (library.abi() == Abi::kUnknown) {
    return library.has_standard_abi()
               ? library.path() + " has the standard ABI, behind which Pinion knows only MPICH"
               : unknown_abi_of(library.path());
  }
  if (implementations_for(library) != CallTable{}) return {};
  return unknown_abi_of("this version of " + library.path());
}

void stand_aside_for(const std::string& path) { stand_aside(unknown_abi_of(path)); }

void* bind(Call call, Side side, const void* caller) {
  const auto library = NativeLibrary::find();
  if (!library || !library->is_of_known_family()) {
    return bind_without_native(call, side, caller, library);
  }
  [[maybe_unused]] static const bool once = fill_targets(*library);
  return (targets[index_of(call)].*side).load(std::memory_order_acquire);
}

}  // namespace pinion::mpi
