// Where a receive or a probe from any source looks first, on a communicator whose messages come
// both by lanes and through the native MPI. Needs the engine's lock.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>

#include "interpose/mpi/abi/abi.h"

namespace pinion::mpi::PINION_ABI {

class RouteOrder {
 public:
  // Whether to ask the native MPI first. `taken` is Engine::messages_taken.
  //
  // Programs expect a receive from any source to get the message that their probe has just found.
  // Otherwise the two take turns, so that neighbours cannot starve the other ranks.
  bool starts_with_native(bool engine_has_message, uint64_t taken) {
    if (probed_native_) return true;
    return engine_has_message && probed_engine_at_ != taken && ++skipped_ >= interval_;
  }

  // What the native MPI said when it was asked first.
  void note_native_answer(bool has_message) {
    constexpr unsigned kLongestInterval = 16;
    interval_ = has_message ? 2 : std::min(2 * interval_, kLongestInterval);
    skipped_ = 0;
    probed_native_ = false;
  }

  void note_probe_found_native() { probed_native_ = true; }
  void note_probe_found_in_engine(uint64_t taken) { probed_engine_at_ = taken; }
  void note_native_receive() { probed_native_ = false; }

  // Whether the last few receives from any source have all had their messages from lanes.
  bool expects_lanes() const { return from_lanes_ == kRun; }
  void note_match(bool from_lane) { from_lanes_ = from_lane ? std::min(from_lanes_ + 1, kRun) : 0; }

 private:
  static constexpr unsigned kRun = 4;

  unsigned interval_ = 2;
  unsigned skipped_ = 0;
  unsigned from_lanes_ = 0;
  bool probed_native_ = false;
  std::optional<uint64_t> probed_engine_at_;
};

}  // namespace pinion::mpi::PINION_ABI
