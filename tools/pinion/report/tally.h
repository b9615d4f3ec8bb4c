// What the traces of a job add up to. It grows with the distinct stacks, not with the events.
#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <unordered_map>
#include <vector>

#include "base/range.h"
#include "tools/pinion/report/catalogue.h"
#include "tools/pinion/report/timeline.h"
#include "trace/format.h"

namespace pinion::report {

struct Amount {
  uint64_t count = 0;
  uint64_t bytes = 0;
  uint64_t ns = 0;

  Amount& operator+=(const Amount& other) {
    count += other.count;
    bytes += other.bytes;
    ns += other.ns;
    return *this;
  }
};

// A deregistration is charged to what caused its registration.
struct Cost {
  Amount registered;
  Amount deregistered;
  Amount refused;
  Amount live;                                // Still pinned when MPI or the trace ended.
  std::map<trace::Reason, uint64_t> reasons;  // Of the registrations and refusals.
  std::map<trace::Reason, uint64_t> endings;  // Of the deregistrations.
  // Registrations that only make up for an earlier deregistration, by the reason for that.
  std::map<trace::Reason, uint64_t> repeats;
  std::map<StackId, uint64_t> releases;
  uint64_t largest = 0;    // In bytes, registered or refused.
  int error = 0;           // Of a refusal.
  bool is_static = false;  // An uncached buffer lay in the data of the program or a library.
  std::set<uint32_t> ranks;

  uint64_t ns() const { return registered.ns + deregistered.ns + refused.ns; }
  Cost& operator+=(const Cost& other) {
    registered += other.registered;
    deregistered += other.deregistered;
    refused += other.refused;
    live += other.live;
    for (const auto& [reason, count] : other.reasons) reasons[reason] += count;
    for (const auto& [reason, count] : other.endings) endings[reason] += count;
    for (const auto& [reason, count] : other.repeats) repeats[reason] += count;
    for (const auto& [stack, count] : other.releases) releases[stack] += count;
    largest = std::max(largest, other.largest);
    if (error == 0) error = other.error;
    is_static |= other.is_static;
    ranks.insert(other.ranks.begin(), other.ranks.end());
    return *this;
  }
};

// All that a registration is blamed on.
struct Origin {
  StackId stack;
  StackId allocation;
  NameId call;
  NameId allocator;
  trace::Owner owner;
  trace::Memory memory;

  auto operator<=>(const Origin&) const = default;  // NOLINT(modernize-use-nullptr)

  struct Hash {
    size_t operator()(const Origin& origin) const {
      return scramble(scramble(uint64_t{origin.stack} << 32 | origin.allocation) + origin.call);
    }
  };
};

struct LiveBlocks {
  Amount amount;
  std::set<uint32_t> ranks;
};

struct RankTrace {
  uint32_t rank = 0;
  std::map<std::string, std::string> notes;
  Timeline pinned;
  uint64_t events = 0;
  bool exited = false;
};

struct Tally {
  Catalogue catalogue;
  std::unordered_map<Origin, Cost, Origin::Hash> costs;
  std::map<StackId, LiveBlocks> live_blocks;
  std::vector<RankTrace> ranks;
};

}  // namespace pinion::report
