#include "tools/pinion/report/advice.h"
#include "tools/pinion/report/remedies.h"
#include "tools/pinion/report/words.h"

namespace pinion::report {
namespace {

// Counters show that registrations did not last, but only suggest why.
void guess_from_counters(const Statistics& counts, std::vector<Advice>& all) {
  const uint64_t registrations = counts["registrations"];
  const auto is_most = [&](uint64_t count) {
    return count > kOften * counts.ranks.size() && count >= registrations / 3;
  };
  const auto add = [&](const char* kind, const std::string& finding, const std::string& remedy) {
    all.push_back({kind, finding, remedy + " PINION_TRACE names the lines.", {}});
  };
  const auto of_all = [&](const char* counter) {
    return concat(count_text(counts[counter]), " of ", counted(registrations, "registration"));
  };
  const uint64_t blocks = counts["alloc_mem_calls"];
  if (is_most(counts["invalidations"]) && blocks >= counts["invalidations"] / 2) {
    add("alloc_mem_churn",
        concat(of_all("invalidations"), " ended with their memory, beside ", count_text(blocks),
               " calls of MPI_Alloc_mem: probably each MPI_Free_mem deregisters."),
        "Unset PINION_ALLOC_MEM and PINION_DEREG, so that the pool keeps its blocks registered. Or "
        "allocate once, outside the loop.");
  } else if (is_most(counts["invalidations"])) {
    add("malloc_churn",
        of_all("invalidations") + " ended because the program freed or unmapped their memory.",
        concat(kKeepPages, " Leave PINION_DEREG unset."));
  }
  if (is_most(counts["evictions"])) {
    add("thrashing", of_all("evictions") + " were evicted to stay within a limit.", kRaiseLimit);
  }
  const uint64_t explained = counts["invalidations"] + counts["evictions"];
  const std::string witnesses = counts.sentence("witnesses");
  if (is_most(registrations) && explained < registrations / 3 &&
      counts["cache_hits"] < registrations / 3) {
    const std::string finding = concat(counted(registrations, "registration"), " met only ",
                                       counted(counts["cache_hits"], "cache hit"), ".");
    if (says(witnesses, "PINION_DEREG=eager")) add("no_cache", finding, kDeregisterLazily);
    if (says(witnesses, "userfaultfd off")) add("uncached_memory", finding, kAllowUserfaultfd);
  }
  if (counts["registration_failures"] > 0) {
    add("copy_fallback",
        counted(counts["registration_failures"], "buffer") +
            " could not be pinned, and went by copies.",
        kAllowPinning);
  }
}

// None unless the sentence on this topic names a fallback that the user did not ask for.
std::optional<Advice> fallback_in(const std::string& topic, const std::string& sentence,
                                  const std::string& who, const Statistics& statistics) {
  const auto advise = [&](const char* kind, const char* finding, const char* remedy) {
    return Advice{kind, concat(finding, " on ", who, ": ", with_units(sentence), "."), remedy, {}};
  };
  const bool failed = sentence.starts_with("off (") && !says(sentence, "PINION_LANES") &&
                      !says(sentence, "no rank is beyond");
  if (topic == "shm" && failed) {
    return advise("lane_fallback", "Shared memory could not start", kAskDoctor);
  }
  if (topic == "verbs" && failed && statistics.sentence("MPI_COMM_WORLD") != "carried") {
    return advise("lane_fallback", "The host MPI carried the traffic, as verbs could not start",
                  kAskDoctor);
  }
  if (topic == "MPI_COMM_WORLD" && sentence.starts_with("bypassed")) {
    return advise("bypassed", "Pinion stood aside",
                  says(sentence, "ABI") ? "Use an MPI of Open MPI's or MPICH's family."
                                        : "Link the program to one shared MPI library.");
  }
  if (topic == "heap" && sentence != "on" && !says(sentence, "under ")) {
    return advise("heap_fallback", "The shared heap did less than was asked",
                  "Remove the cause that is named, or unset PINION_HEAP.");
  }
  if (topic == "cuda" && says(sentence, "; no ")) {
    return advise("device_fallback", "Device buffers took a slower way", kAskDoctor);
  }
  return std::nullopt;
}

}  // namespace

std::vector<Advice> advise_on_statistics(const Job& job) {
  std::vector<Advice> all;
  if (job.tally.ranks.empty()) guess_from_counters(job.statistics, all);
  for (const auto& [topic, sentences] : job.statistics.setup) {
    for (const auto& [sentence, ranks] : sentences) {
      if (auto advice = fallback_in(topic, sentence, ranks_text(ranks), job.statistics)) {
        all.push_back(std::move(*advice));
        break;  // The other ranks' words for it would only lengthen the list.
      }
    }
  }
  return all;
}

}  // namespace pinion::report
