// A job of two ranks with no MPI: sibling processes, each with the library's lanes and engine.
#pragma once

#include <functional>

#include "cache/memory_domain.h"
#include "tools/pinion/children.h"
#include "tools/pinion/doctor/finding.h"
#include "transport/engine/engine.h"
#include "transport/fabric/fabric.h"

namespace pinion::doctor {

enum class LaneName { kShm, kVerbs };

// Long enough for a rendezvous on every lane.
constexpr size_t kLongMessage = kMiB;

// Bytes that differ by position and by `seed`.
std::vector<std::byte> pattern(size_t size, int seed);

// Both ranks make the same calls in the same order.
struct Rank {
  Rank(transport::Bootstrap& between, const Options& options);

  int self() const { return bootstrap.rank; }
  int other() const { return 1 - bootstrap.rank; }

  // What the statistics would say of the lane.
  std::string note_on(LaneName lane) const;

  // Sends `out` to the other rank, and receives `in` from it.
  std::optional<Failure> swap(const Buffer& out, const Buffer& in,
                              const cache::MemoryType& type = {});
  void barrier();

  transport::Bootstrap& bootstrap;
  cache::Pool pool;
  cuda::Driver driver;
  cache::MemoryDomain memory;
  transport::Fabric fabric;
  transport::DeviceAccess devices;
  transport::Engine engine;
};

// Runs `body` on both ranks once `lane` joins them. The answer is the first that is not empty.
Answer on_pair(LaneName lane, const Settings& settings, const std::function<Answer(Rank&)>& body);

}  // namespace pinion::doctor
