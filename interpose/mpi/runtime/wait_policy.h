// What a waiting rank does with its core: from PINION_WAIT, the native MPI's settings and the node.
#pragma once

#include <string>

#include "base/options.h"
#include "base/processors.h"
#include "interpose/mpi/native/native_settings.h"

namespace pinion::mpi::PINION_ABI {

struct WaitPolicy {
  WaitPolicy(WaitMode mode, Crowding crowding, const NativeSettings& settings)
      : may_yield(mode != WaitMode::kSpin),
        yields(may_yield && (crowding != Crowding::kNone || settings.yields)),
        sleeps(mode == WaitMode::kSleep || (may_yield && settings.sleeps)),
        saves_quota(may_yield && crowding == Crowding::kOverQuota) {}

  std::string describe() const {
    return sleeps        ? "a long wait sleeps"
           : saves_quota ? "a long wait sleeps, since the ranks exceed their CPU quota"
           : yields      ? "a wait yields its core"
                         : "a wait spins";
  }

  const bool may_yield;  // To another rank or thread of the job that turns out to share the core.
  const bool yields;     // At every empty poll.
  const bool sleeps;
  const bool saves_quota;  // It sleeps unless the native MPI has work.
};

}  // namespace pinion::mpi::PINION_ABI
