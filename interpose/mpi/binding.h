// Decides, at the first MPI call of a process, what each exported symbol jumps to.
#pragma once

#include <array>
#include <atomic>
#include <string>

#include "interpose/mpi/abi/calls.h"
#include "interpose/mpi/abi/native_library.h"

namespace pinion::mpi {

// An exported symbol leads to the definition that follows Pinion's among the objects that came with
// the program: a profiling tool's, or a serial stand-in's. If that is the native MPI's, or there is
// none, it leads to `own`. routes.h deals with the callers that would have got another.
struct Targets {
  std::atomic<void*> mpi;
  std::atomic<void*> pmpi;
  std::atomic<void*> own;  // Pinion; the native MPI where Pinion is off or does not know the ABI.
};

using Side = std::atomic<void*> Targets::*;

inline constinit std::array<Targets, kCalls.size()> targets{};

// Fills `targets`, and returns the value of one of them. Null if nothing can serve that call.
void* bind(Call call, Side side, const void* caller);

// A function that jumps to `own`, and so takes the place of the native MPI's definition.
void* own_entry(Call call);

// Why Pinion cannot work with `library`, which is the one that NativeLibrary::find gives. Empty if
// it can.
std::string why_unknown(const NativeLibrary& library);

// Logs that Pinion does not know the ABI of the MPI at `path`, and starts the trace if asked.
void stand_aside_for(const std::string& path);

// The MPI layer (setup/implement.cc), compiled once for each ABI: it finds what it needs in
// `library`, and returns its implementation of every call.
namespace openmpi {
CallTable implement(const NativeLibrary& library);
}
namespace mpich {
CallTable implement(const NativeLibrary& library);
}
namespace standard {
CallTable implement(const NativeLibrary& library);
}

}  // namespace pinion::mpi
