#include "tools/pinion/report/advice.h"
#include "tools/pinion/report/words.h"

namespace pinion::report {
namespace {

constexpr uint64_t kSecond = 1'000'000'000;

void advise_on_open_calls(const Profile& profile, std::vector<Advice>& all) {
  for (const auto& [function, open] : profile.open_calls) {
    if (open.longest_ns < std::max(kSecond, profile.total().run_ns / profile.ranks.size() / 4))
      continue;
    all.push_back({"stuck",
                   concat("When the job was last seen, ", ranks_text(open.ranks), " had been in ",
                          function, " for up to ", time_text(open.longest_ns), "."),
                   "Run it with PINION_CHECK=on, which tells a deadlock from a slow rank and says "
                   "who waits for whom.",
                   {}});
    return;
  }
}

void advise_on_imbalance(const Profile& profile, std::vector<Advice>& all) {
  const auto [least, most] = profile.extremes();
  const RankTime& busy = profile.ranks.at(least);
  const RankTime& idle = profile.ranks.at(most);
  if (idle.mpi_ns - busy.mpi_ns < idle.run_ns / 4) return;
  all.push_back(
      {"imbalance",
       concat("Rank ", std::to_string(most), " spent ", time_text(idle.mpi_ns), " in MPI and rank ",
              std::to_string(least), " only ", time_text(busy.mpi_ns),
              ": the difference is spent waiting for the busier ranks."),
       concat("Give rank ", std::to_string(least),
              " less work, or see whether it shares its core. A faster MPI would not help."),
       {}});
}

void advise_on_collectives(const Statistics& statistics, std::vector<Advice>& all) {
  uint64_t ns = 0;
  for (const auto& [name, function] : statistics.profile.functions) {
    const auto part = function.forwarded.find("the communicator spans nodes");
    if (part != function.forwarded.end()) ns += part->second.ns;
  }
  const uint64_t run_ns = statistics.profile.total().run_ns;
  if (ns < run_ns / 10 || !statistics.sentence("verbs").starts_with("on")) return;
  all.push_back({"host_collectives",
                 concat("Collectives between nodes took ", share_text(ns, run_ns),
                        " of the run, in the host MPI."),
                 "Try PINION_COLLECTIVES=all. pinion verify, run with that variable, says whether "
                 "it is faster here.",
                 {}});
}

void advise_on_small_messages(const Profile& profile, std::vector<Advice>& all) {
  constexpr uint64_t kSmall = 256;
  constexpr uint64_t kNanosecondsPerMessage = 10'000;
  const RankTime total = profile.total();
  CallTotal sends;
  for (const auto& [name, function] : profile.functions) {
    if (sends_to_one_rank(name) && function.bytes) sends.add(function);
  }
  if (sends.calls <= total.run_ns / kNanosecondsPerMessage || total.mpi_ns < total.run_ns / 4)
    return;
  const uint64_t mean = sends.bytes.value_or(0) / sends.calls;
  if (mean > kSmall) return;
  all.push_back({"small_messages",
                 concat("The ranks sent ", counted(sends.calls, "message"), " of ", size_text(mean),
                        " on average."),
                 "Combine those that go to the same rank: so short a message costs the same "
                 "whatever its size.",
                 {}});
}

// The time of a receive or a wait is not known by size, so this estimates the copies from the
// bytes.
void advise_on_large_messages(const Statistics& statistics, std::vector<Advice>& all) {
  constexpr uint64_t kLarge = 32 * kKiB;
  constexpr uint64_t kBytesPerNanosecond = 5;
  const RankTime total = statistics.profile.total();
  uint64_t large_bytes = 0;
  for (const auto& [name, function] : statistics.profile.functions) {
    if (function.bytes.value_or(0) >= function.calls * kLarge)
      large_bytes += function.bytes.value_or(0);
  }
  const uint64_t bytes = std::min(large_bytes, statistics["bytes_sent_shm"]);
  if (statistics.setup.contains("heap") ||
      statistics["bytes_device_staged"] + statistics["bytes_device_ipc"] > 0 ||
      std::min(bytes / kBytesPerNanosecond, total.mpi_ns) < total.run_ns / 20) {
    return;
  }
  all.push_back(
      {"shared_heap",
       concat("The ranks sent ", size_text(bytes), " within nodes in large messages, and spent ",
              share_text(total.mpi_ns, total.run_ns), " of the run in MPI."),
       "Try PINION_HEAP=shared, which copies such messages only once, unless the program forks "
       "often.",
       {}});
}

}  // namespace

std::vector<Advice> advise_on_profile(const Statistics& statistics) {
  const Profile& profile = statistics.profile;
  std::vector<Advice> all;
  if (profile.empty() || profile.total().run_ns / profile.ranks.size() < kSecond) return all;
  advise_on_open_calls(profile, all);
  if (!all.empty()) return all;
  advise_on_imbalance(profile, all);
  advise_on_collectives(statistics, all);
  advise_on_small_messages(profile, all);
  advise_on_large_messages(statistics, all);
  return all;
}

}  // namespace pinion::report
