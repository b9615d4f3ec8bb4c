// The kinds of finding.
#pragma once

#include <array>
#include <string_view>

namespace pinion::check {

enum class Fault {
  kReleased,
  kSendChanged,
  kOverlap,
  kInaccessible,
  kNeverCompleted,
  kPayloadChanged,
  kPagesMoved,
  kDeadlock,
  kTypeMismatch,
  kCollectiveMismatch,
};

inline constexpr std::array kFaultNames = {"buffer released in flight",
                                           "send buffer changed",
                                           "overlapping receives",
                                           "inaccessible buffer",
                                           "request never completed",
                                           "payload changed",
                                           "stale registration",
                                           "deadlock",
                                           "type mismatch",
                                           "collective mismatch"};

}  // namespace pinion::check
