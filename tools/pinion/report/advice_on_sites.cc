#include <algorithm>

#include "tools/pinion/report/advice.h"
#include "tools/pinion/report/remedies.h"
#include "tools/pinion/report/words.h"

namespace pinion::report {
namespace {

using trace::Reason;

std::string note_of(const Job& job, const char* key) {
  for (const RankTrace& rank : job.tally.ranks) {
    if (const auto at = rank.notes.find(key); at != rank.notes.end()) return at->second;
  }
  return "";
}

std::string limits_of(const Job& job) {
  const std::string bytes = note_of(job, "cache_max_bytes");
  if (bytes.empty()) return "";
  return concat(" A rank may pin ", size_text(strtoull(bytes.c_str(), nullptr, 10)), " in ",
                counted(strtoull(note_of(job, "cache_max_regions").c_str(), nullptr, 10), "region"),
                ".");
}

// "MPI_Send at halo.c:42". A C++ name would bury the sentence, and the list of lines has it.
std::string call_at(const std::string& call, const Stack& stack) {
  const Frame& frame = *own_frames(stack).front();
  if (frame.file.empty()) return concat(call, " in ", frame.describe());
  return concat(call, " at ", frame.source_line());
}

std::string subject_of(const Site& site) {
  return site.call.empty() || own_frames(site.stack).empty() ? site.describe()
                                                             : call_at(site.call, site.stack);
}

std::string buffer_of(const Site& site) {
  if (own_frames(site.allocation).empty()) return "its buffer";
  return "the buffer from " +
         call_at(site.allocator.empty() ? "an allocation" : site.allocator, site.allocation);
}

// The host MPI gives no reasons, so the calls and the allocator have to tell.
Advice explain_host(const Site& site, const std::string& again) {
  if (site.call == "MPI_Alloc_mem" || site.allocator == "MPI_Alloc_mem") {
    return {"alloc_mem_churn",
            concat(again, ": the host MPI drops it at each MPI_Free_mem."),
            site.memory == trace::Memory::kPool
                ? "Unset PINION_LANES, or turn on the host MPI's registration cache."
                : kUsePool,
            {}};
  }
  if (site.call.starts_with("MPI_Win_")) {
    return {"window_churn",
            concat(again, ": each new window is registered."),
            "Create the window once and reuse it.",
            {}};
  }
  if (!site.allocator.empty() || !site.release.empty()) {
    return {
        "malloc_churn",
        concat(again, ": the host MPI drops it when its pages are freed, or its cache is full."),
        kKeepPages,
        {}};
  }
  return {"host_churn",
          concat(again, ": the host MPI does not keep it registered."),
          "Reuse one buffer, and see that the host MPI's registration cache is on and large enough "
          "(for UCX, the UCX_RCACHE_ variables). Or let Pinion carry this traffic.",
          {}};
}

Advice explain_repeats(const Job& job, const Site& site, Reason reason, uint64_t count) {
  const std::string again = concat(subject_of(site), " registered ",
                                   site.call == "MPI_Alloc_mem" ? "a block" : buffer_of(site),
                                   " anew ", counted(count, "time"));
  if (site.owner != trace::Owner::kPinion) return explain_host(site, again);
  const auto because = [&](const char* kind, const std::string& cause, const char* remedy) {
    return Advice{kind, concat(again, ": ", cause), remedy, {}};
  };
  switch (reason) {
    case Reason::kFreeMem:
      if (!note_of(job, "PINION_DEREG").empty()) {
        return because("alloc_mem_churn", "each MPI_Free_mem deregisters.", kDeregisterLazily);
      }
      return because("alloc_mem_churn", "the pool gives such blocks back to the system.",
                     "Allocate once, outside the loop.");
    case Reason::kFree:
      if (says(job.statistics.sentence("witnesses"), "userfaultfd off")) {
        return because("malloc_churn", "without userfaultfd, each free deregisters.",
                       kAllowUserfaultfd);
      }
      if (strcasecmp(note_of(job, "PINION_DEREG").c_str(), "free") == 0) {
        return because("malloc_churn", "each free deregisters.", kDeregisterLazily);
      }
      [[fallthrough]];
    case Reason::kUnmap:
    case Reason::kDiscard:
      if (site.allocator.starts_with("mmap")) {
        return because("mapping_churn", "its pages go back to the system in between.",
                       "Map the buffer once and reuse it, or take it from MPI_Alloc_mem.");
      }
      if (site.memory == trace::Memory::kPool) {
        return because("alloc_mem_churn", "the pool gives such blocks back to the system.",
                       "Allocate once, outside the loop.");
      }
      return because("malloc_churn", "its pages go back to the system in between.", kKeepPages);
    case Reason::kEviction:
      return because("thrashing", "the cache evicts it before its next use." + limits_of(job),
                     kRaiseLimit);
    case Reason::kEager: return because("no_cache", "nothing is cached.", kDeregisterLazily);
    case Reason::kOneTransfer:
      if (site.cost.is_static) {
        return because(
            "uncached_memory",
            "it is static data, and a page that comes from the program's file is not cached.",
            "Take the buffer from malloc, ALLOCATE or MPI_Alloc_mem, once.");
      }
      return because("uncached_memory", "its memory cannot be watched, so it is not cached.",
                     says(job.statistics.sentence("witnesses"), "userfaultfd off")
                         ? kAllowUserfaultfd
                         : "Communicate from malloc or MPI_Alloc_mem, not from a shared or "
                           "file-backed mapping.");
    case Reason::kDeviceFree:
      return because("device_churn", "the device memory is freed in between.",
                     "Allocate the device buffer once and reuse it.");
    default:
      return because("release_storm",
                     "memory is released so often that the whole cache is dropped.", kKeepPages);
  }
}

Advice explain_allocations(const Site& site) {
  return {"alloc_mem_churn",
          concat(subject_of(site), " registered ", counted(site.cost.registered.count, "block"),
                 ": each MPI_Alloc_mem registers, and each MPI_Free_mem deregisters."),
          kUsePool,
          {}};
}

Advice explain_refusals(const Job& job, const Site& site) {
  const Cost& cost = site.cost;
  std::string cause = concat("the system refused", cost.error != 0 ? ": " : "",
                             cost.error != 0 ? std::strerror(cost.error) : "", ".");
  if (cost.reasons.contains(Reason::kCacheFull)) cause = "the cache was full of regions in use.";
  if (cost.reasons.contains(Reason::kOverLimit)) {
    cause = concat("a buffer of ", size_text(cost.largest), " exceeds the limit.");
  }
  const bool own = site.owner == trace::Owner::kPinion;
  const char* remedy = own ? kAllowPinning : "Raise ulimit -l; pinion doctor shows the limit.";
  if (cost.error == EFAULT) remedy = "Communicate from ordinary writable memory.";
  return {"copy_fallback",
          concat(subject_of(site), " could not pin ", counted(cost.refused.count, "buffer"),
                 ", so ", size_text(cost.refused.bytes), " took a slower way: ", cause,
                 own ? limits_of(job) : ""),
          remedy,
          {}};
}

// One cause at many lines is one piece of advice.
void merge(Advice advice, size_t site, std::vector<Advice>& all) {
  auto same = std::find_if(all.begin(), all.end(), [&](const Advice& other) {
    return std::string_view(other.kind) == advice.kind && other.remedy == advice.remedy;
  });
  if (same == all.end()) same = all.insert(all.end(), std::move(advice));
  if (same->sites.empty() || same->sites.back() != site) same->sites.push_back(site);
}

}  // namespace

std::vector<Advice> advise_on_sites(const Job& job, const std::vector<Site>& sites) {
  std::vector<Advice> all;
  for (size_t index = 0; index < sites.size(); ++index) {
    const Site& site = sites[index];
    if (site.is_the_mpis_own()) continue;
    const uint64_t often = kOften * site.cost.ranks.size();
    if (site.cost.reasons.contains(Reason::kAllocMem)) {
      // The pool spares these even if no stack comes twice, as behind a wrapper with many callers.
      if (site.cost.registered.count >= often) merge(explain_allocations(site), index, all);
    } else {
      for (const auto& [reason, count] : site.cost.repeats) {
        if (count >= often) merge(explain_repeats(job, site, reason, count), index, all);
      }
    }
    if (site.cost.refused.count > 0) merge(explain_refusals(job, site), index, all);
  }
  return all;
}

}  // namespace pinion::report
