// Decides, at the first MPI call of a process, what each exported symbol jumps to.
#pragma once

#include <array>
#include <atomic>

#include "interpose/mpi/calls.h"
#include "interpose/mpi/host_library.h"

namespace pinion::mpi {

struct Targets {
  std::atomic<void*> mpi;   // The next profiling tool if there is one, otherwise as `pmpi`.
  std::atomic<void*> pmpi;  // Pinion; the host MPI where Pinion is off or does not know the ABI.
};

using Side = std::atomic<void*> Targets::*;

inline constinit std::array<Targets, kCalls.size()> targets{};

// Fills `targets`, and returns the value of one of them. Null if nothing can serve that call.
void* bind(Call call, Side side);

// The MPI logic, compiled once for each ABI: it finds what it needs in `library`, and returns its
// implementation of every call.
namespace openmpi {
CallTable implement(const HostLibrary& library);
}
namespace mpich {
CallTable implement(const HostLibrary& library);
}

}  // namespace pinion::mpi
