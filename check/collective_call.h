// One rank's side of a collective call, as far as it must agree with the others'.
#pragma once

#include <cstdint>
#include <string>

#include "check/signature.h"

namespace pinion::check {

// So much data, of these types.
struct Share {
  static constexpr uint64_t kUnknown = UINT64_MAX;

  bool agrees_with(const Share& other) const {
    return bytes == kUnknown || other.bytes == kUnknown ||
           (bytes == other.bytes && types.agrees_with(other.types));
  }

  uint64_t bytes = kUnknown;
  Fingerprint types{};
};

// Plain data, which goes to other ranks.
struct CollectiveCall {
  using Name = std::array<char, 40>;
  static constexpr int64_t kNoRoot = -1;

  // How the call of `other`, which is rank `who` of the communicator, differs from this one; or
  // empty. `is_previous` says that it is the rank before this one, so that their blocks compare.
  std::string difference_from(const CollectiveCall& other, int who, bool is_previous) const;

  uint64_t context = 0;
  uint64_t number = 0;  // Among the communicator's collectives, from 1.
  Name name{};
  Name operation{};
  int64_t root = kNoRoot;
  Share block;  // Where that is the same on all ranks.
  // Where it is not: what it gives the next rank, and expects of the previous one.
  Share to_next;
  Share from_previous;
};

}  // namespace pinion::check
