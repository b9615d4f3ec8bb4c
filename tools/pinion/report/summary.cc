#include "tools/pinion/report/summary.h"

#include <algorithm>
#include <utility>

#include "tools/pinion/paths.h"
#include "tools/pinion/report/words.h"

namespace pinion::report {
namespace {

using trace::Reason;

constexpr size_t kCallersShown = 3;

std::string why_of(const Statistics& statistics, const std::string& topic) {
  const auto at = statistics.setup.find(topic);
  if (at == statistics.setup.end()) return "";
  std::string sentence = statistics.sentence(topic);
  if (at->second.size() == 1) return with_units(sentence);
  return concat(with_units(sentence), " (", ranks_text(at->second.at(sentence)),
                "; --json has the others)");
}

std::string why_forwarded(const Statistics& statistics) {
  const std::string world = statistics.sentence("MPI_COMM_WORLD");
  constexpr const char* kUnwanted = "off (not in PINION_LANES)";
  if (statistics.sentence("shm") == kUnwanted && statistics.sentence("verbs") == kUnwanted) {
    return "all, by PINION_LANES=host";
  }
  if (world.empty()) return "a program with sessions is forwarded";
  if (world != "carried") return "MPI_COMM_WORLD is " + world;
  if (statistics.profile.bytes_of_other_forwarded_calls() > 0)
    return "with the collectives and one-sided calls that it ran";
  return statistics["bytes_forwarded"] == 0
             ? "MPI_COMM_WORLD is carried by Pinion"
             : "on communicators that Pinion does not carry, such as intercommunicators";
}

std::string describe_total(const char* who, const Cost& cost) {
  std::string text = concat(who, ": ", counted(cost.registered.count, "registration"));
  if (cost.registered.count > 0) {
    append(text, " (", size_text(cost.registered.bytes), ") in ", time_text(cost.registered.ns));
  }
  if (cost.deregistered.count > 0) {
    append(text, ", ", counted(cost.deregistered.count, "deregistration"), " in ",
           time_text(cost.deregistered.ns));
  }
  if (cost.refused.count > 0) append(text, "; ", count_text(cost.refused.count), " refused");
  return text;
}

const char* words_for(Reason reason) {
  switch (reason) {
    case Reason::kFirstUse: return "on first use";
    case Reason::kOneTransfer: return "for one transfer";
    case Reason::kMoreRights: return "for more rights";
    case Reason::kAllocMem: return "on allocation";
    case Reason::kEviction: return "evicted";
    case Reason::kUnmap: return "unmapped";
    case Reason::kDiscard: return "discarded";
    case Reason::kFree:
    case Reason::kDeviceFree: return "freed";
    case Reason::kFreeMem: return "ended by MPI_Free_mem";
    case Reason::kFinalize: return "kept to the end";
    case Reason::kReplaced: return "replaced";
    case Reason::kEager: return "ended at once";
    case Reason::kFlush: return "flushed";
    case Reason::kOverLimit: return "refused as too large";
    case Reason::kCacheFull: return "refused by a full cache";
    case Reason::kSystem: return "refused by the system";
    default: return nullptr;
  }
}

// "40 on first use; 38 evicted, 2 freed".
std::string describe_reasons(const Cost& cost) {
  std::string text;
  const char* separator = "";
  for (const auto* counts : {&cost.reasons, &cost.endings}) {
    for (const auto& [reason, count] : *counts) {
      const bool said = counts == &cost.endings && reason == Reason::kOneTransfer;
      if (said || words_for(reason) == nullptr) continue;
      append(text, std::exchange(separator, ", "), count_text(count), " ", words_for(reason));
    }
    if (!text.empty()) separator = "; ";
  }
  return text;
}

}  // namespace

const char* name_of(Reason reason) {
  switch (reason) {
    case Reason::kFirstUse: return "first_use";
    case Reason::kOneTransfer: return "one_transfer";
    case Reason::kMoreRights: return "more_rights";
    case Reason::kAllocMem: return "MPI_Alloc_mem";
    case Reason::kEviction: return "eviction";
    case Reason::kUnmap: return "unmap";
    case Reason::kDiscard: return "discard";
    case Reason::kFree: return "free";
    case Reason::kFreeMem: return "MPI_Free_mem";
    case Reason::kFinalize: return "MPI_Finalize";
    case Reason::kReplaced: return "replaced";
    case Reason::kEager: return "eager";
    case Reason::kDeviceFree: return "device_free";
    case Reason::kFlush: return "flush";
    case Reason::kOverLimit: return "over_limit";
    case Reason::kCacheFull: return "cache_full";
    case Reason::kSystem: return "system_refused";
    default: return "unknown";
  }
}

const char* name_of(trace::Memory memory) {
  switch (memory) {
    case trace::Memory::kHost: return "host";
    case trace::Memory::kPool: return "pool";
    case trace::Memory::kDevice: return "device";
    default: return "unknown";
  }
}

std::string headline(const Job& job) {
  Words words = split(job.statistics.program, " ");
  for (std::string& word : words) word = file_name(word);
  std::string program = joined(words, " ");
  std::string options;
  std::set<std::string> hosts;
  for (const RankTrace& rank : job.tally.ranks) {
    if (rank.notes.contains("host")) hosts.insert(rank.notes.at("host"));
  }
  if (!job.tally.ranks.empty()) {
    for (const auto& [key, value] : job.tally.ranks.front().notes) {
      if (key == "program" && program.empty()) program = file_name(value);
      if (!key.starts_with("PINION_") || key == "PINION_TRACE" || key == "PINION_STATS") continue;
      append(options, options.empty() ? ", with " : " ", key, "=", value);
    }
  }
  std::string text = concat(program.empty() ? "A job" : program, ": ", counted(job.ranks, "rank"));
  if (!hosts.empty()) {
    append(text, " on ", hosts.size() == 1 ? *hosts.begin() : counted(hosts.size(), "host"));
  }
  return text + options;
}

std::string Route::amount() const {
  return is_complete ? size_text(bytes) : bytes == 0 ? "unknown" : ">" + size_text(bytes);
}

std::vector<Route> routes_of(const Statistics& statistics) {
  if (statistics.ranks.empty()) return {};
  std::vector<Route> routes = {
      {"shared memory", statistics["bytes_sent_shm"], why_of(statistics, "shm")},
      {"verbs", statistics["bytes_sent_verbs"], why_of(statistics, "verbs")},
      {"the host MPI",
       statistics["bytes_forwarded"] + statistics.profile.bytes_of_other_forwarded_calls(),
       why_forwarded(statistics) +
           (statistics.profile.empty() ? "; collectives that the host runs are not counted" : ""),
       !statistics.profile.empty()}};
  std::stable_sort(routes.begin(), routes.end(),
                   [](const Route& a, const Route& b) { return a.bytes > b.bytes; });
  for (const Route& route : std::initializer_list<Route>{
           {"within a rank", statistics["bytes_sent_self"], "sent to the rank itself"},
           {"device, IPC", statistics["bytes_device_ipc"], "from device to device in a node"},
           {"device, direct", statistics["bytes_device_direct"], "by GPUDirect RDMA"},
           {"device, gdrcopy", statistics["bytes_device_gdrcopy"], "copied by the CPU"},
           {"device, staged", statistics["bytes_device_staged"],
            "through host memory; " + why_of(statistics, "cuda")}}) {
    if (route.bytes > 0) routes.push_back(route);
  }
  return routes;
}

Cost total_of(const std::vector<Site>& sites, trace::Owner owner) {
  Cost total;
  for (const Site& site : sites) {
    if (site.owner == owner) total += site.cost;
  }
  return total;
}

uint64_t total_ns(const std::vector<Site>& sites) {
  uint64_t ns = 0;
  for (const Site& site : sites) ns += site.cost.ns();
  return ns;
}

std::vector<std::string> describe_cost(const Findings& findings) {
  const Statistics& counts = findings.job.statistics;
  const std::string cache = concat(counted(counts["cache_hits"], "cache hit"), ", ",
                                   counted(counts["invalidations"], "invalidation"), ", ",
                                   counted(counts["evictions"], "eviction"));
  if (findings.job.tally.ranks.empty()) {
    if (counts["registrations"] == 0) return {};
    return {concat("Pinion: ", counted(counts["registrations"], "registration"), ", ", cache),
            "Times, lines and the host MPI's registrations need a trace: set PINION_TRACE=DIR"};
  }
  if (findings.sites.empty()) return {};
  std::vector<std::string> lines;
  if (const Cost own = total_of(findings.sites, trace::Owner::kPinion); !own.ranks.empty()) {
    lines.push_back(describe_total("Pinion", own));
    if (!counts.ranks.empty()) lines.push_back("Its cache had " + cache);
  }
  if (const Cost host = total_of(findings.sites, trace::Owner::kNativeMpi); !host.ranks.empty()) {
    lines.push_back(describe_total("The host MPI", host));
  }
  uint64_t unavoidable = 0;
  for (const Site& site : findings.sites)
    unavoidable += site.is_the_mpis_own() ? site.cost.ns() : 0;
  if (unavoidable > 0) {
    lines.push_back(
        concat(time_text(unavoidable), " went to the MPI's own buffers, which are listed last"));
  }
  uint64_t lifetimes = 0;
  uint64_t peak = 0;
  for (const RankTrace& rank : findings.job.tally.ranks) {
    lifetimes += rank.pinned.end_ns();
    peak = std::max(peak, rank.pinned.peak());
  }
  const uint64_t ns = total_ns(findings.sites);
  lines.push_back(concat("In all, ", share_text(ns, std::max(ns, lifetimes)),
                         " of the ranks' time (", time_text(lifetimes), "); a rank had at most ",
                         size_text(peak), " pinned"));
  return lines;
}

std::array<std::string, 4> figures_of(const Site& site, uint64_t total_ns) {
  Amount asked = site.cost.registered;
  asked += site.cost.refused;
  return {time_text(site.cost.ns()), share_text(site.cost.ns(), total_ns), count_text(asked.count),
          size_text(asked.bytes)};
}

std::vector<std::string> describe_site(const Site& site) {
  std::string first =
      concat(site.call.empty() ? "Outside MPI" : site.call, " on ", ranks_text(site.cost.ranks));
  if (site.owner != trace::Owner::kPinion) first += ", registered by the host MPI";
  if (site.memory == trace::Memory::kDevice) first += ", device memory";
  if (const std::string reasons = describe_reasons(site.cost); !reasons.empty()) {
    append(first, ": ", reasons);
  }
  std::vector<std::string> lines = {first};
  if (site.is_the_mpis_own()) return lines;
  const Stack own = own_frames(site.stack);
  for (size_t at = 1; at < own.size() && at <= kCallersShown; ++at) {
    lines.push_back(
        concat(own[at - 1]->inlined ? "inlined in " : "called from ", own[at]->describe()));
  }
  if (!own_frames(site.allocation).empty() && site.call != site.allocator) {
    lines.push_back(concat("allocated ", site.allocator.empty() ? "" : "by " + site.allocator + " ",
                           "in ", place_of(site.allocation)));
  }
  if (!own_frames(site.release).empty()) lines.push_back("released in " + place_of(site.release));
  return lines;
}

std::string describe_missing_lines(std::span<const Site> sites) {
  for (const Site& site : sites) {
    const Stack own = own_frames(site.stack);
    if (own.empty() || !own.front()->file.empty()) continue;
    return concat("For lines in ", file_name(own.front()->module),
                  ", build it with -g, or name its debug file's folder with --debug-dir");
  }
  return "";
}

std::string describe_finding(const Advice& advice) {
  if (advice.sites.size() < 2) return advice.finding;
  return concat(advice.finding, " The same holds for ",
                counted(advice.sites.size() - 1, "other call"), ".");
}

std::vector<std::string> describe_live(const Findings& findings, size_t top) {
  std::vector<std::string> lines;
  const auto cut = [&](size_t count, const char* noun) {
    if (count > top) lines.push_back(concat("and ", counted(count - top, noun)));
  };
  for (size_t at = 0; at < std::min(top, findings.leaks.size()); ++at) {
    const auto& [stack, blocks] = findings.leaks[at];
    lines.push_back(concat(size_text(blocks.amount.bytes), " in ",
                           counted(blocks.amount.count, "block"),
                           " from MPI_Alloc_mem, never freed: ", place_of(stack)));
  }
  cut(findings.leaks.size(), "more line");

  std::vector<const Site*> pinning;
  for (const Site& site : findings.sites) {
    if (site.cost.live.count > 0) pinning.push_back(&site);
  }
  std::stable_sort(pinning.begin(), pinning.end(), [](const Site* a, const Site* b) {
    return a->cost.live.bytes > b->cost.live.bytes;
  });
  for (size_t at = 0; at < std::min(top, pinning.size()); ++at) {
    const Site& site = *pinning[at];
    lines.push_back(concat(size_text(site.cost.live.bytes), " in ",
                           counted(site.cost.live.count, "region"),
                           " still pinned: ", site.describe()));
  }
  cut(pinning.size(), "more call");
  return lines;
}

}  // namespace pinion::report
