// What the native MPI does, or was told to do, that programs may rely on.
#pragma once

#include "interpose/mpi/abi/abi.h"
#include "transport/engine/engine.h"

namespace pinion::mpi::PINION_ABI {

struct NativeSettings {
  // After the native MPI has started.
  static NativeSettings read();

  transport::NativeBuffering buffering;
  bool yields = false;  // While it waits.
  bool sleeps = false;
  bool tolerates_faults = false;
};

}  // namespace pinion::mpi::PINION_ABI
