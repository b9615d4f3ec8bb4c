#include "tools/pinion/report/sites.h"

#include <algorithm>
#include <tuple>

#include "tools/pinion/report/progress.h"
#include "tools/pinion/report/words.h"

namespace pinion::report {
namespace {

// Equal for the calls on one line, wherever the compiler has copied it.
std::string line_key(const Stack& stack) {
  const Stack own = own_frames(stack);
  if (own.empty()) return "";
  const Frame& frame = *own.front();
  return concat(frame.file.empty() ? frame.module : frame.file, "\n", frame.describe());
}

StackId commonest(const std::map<StackId, uint64_t>& counts) {
  const auto fewer = [](const auto& a, const auto& b) { return a.second < b.second; };
  return counts.empty() ? kNone : std::max_element(counts.begin(), counts.end(), fewer)->first;
}

}  // namespace

bool Site::is_the_mpis_own() const {
  // UCX grows its pools on a thread of its own.
  if (owner != trace::Owner::kPinion && call.empty()) {
    return own_frames(stack).empty() && own_frames(allocation).empty();
  }
  return call == "MPI_Init" || call == "MPI_Init_thread" || call == "MPI_Session_init" ||
         call == "MPI_Finalize";
}

std::string Site::describe() const {
  if (is_the_mpis_own()) return concat("The MPI's own buffers", call.empty() ? "" : ", in ", call);
  const std::string what = call.empty() ? "A registration" : call;
  return own_frames(stack).empty() ? what : concat(what, " in ", place_of(stack));
}

std::string Site::title() const { return is_the_mpis_own() ? describe() : place_of(stack); }

Stack own_frames(const Stack& stack) {
  Stack own;
  std::copy_if(stack.begin(), stack.end(), std::back_inserter(own),
               [](const Frame* frame) { return frame->own; });
  return own;
}

std::string place_of(const Stack& stack) {
  const Stack own = own_frames(stack);
  return own.empty() ? "(outside the program's code)" : own.front()->describe();
}

std::vector<Site> find_sites(const Tally& tally, Symbolizer& symbolizer) {
  std::vector<std::pair<Origin, const Cost*>> origins;
  origins.reserve(tally.costs.size());
  for (const auto& [origin, cost] : tally.costs) origins.emplace_back(origin, &cost);
  std::sort(origins.begin(), origins.end(), [](const auto& a, const auto& b) {
    return std::pair(b.second->ns(), a.first) < std::pair(a.second->ns(), b.first);
  });

  Progress progress("resolving names", origins.size());
  std::vector<Site> sites;
  std::map<std::tuple<std::string, NameId, trace::Owner>, size_t> numbers;
  for (const auto& [origin, cost] : origins) {
    Stack stack = symbolizer.resolve(origin.stack);
    std::string line = line_key(stack);
    // A thread of the MPI's has no frame of the program, but the buffer may have one.
    if (line.empty()) line = "\n" + line_key(symbolizer.resolve(origin.allocation));
    const auto [at, is_new] = numbers.try_emplace({line, origin.call, origin.owner}, sites.size());
    if (is_new) {
      sites.push_back({std::move(stack),
                       tally.catalogue.names[origin.call],
                       origin.owner,
                       origin.memory,
                       {},
                       {},
                       {},
                       {}});
    }
    Site& site = sites[at->second];
    if (site.allocator.empty() && site.allocation.empty()) {
      site.allocation = symbolizer.resolve(origin.allocation);
      site.allocator = tally.catalogue.names[origin.allocator];
    }
    site.cost += *cost;
    progress.advance(1);
  }
  for (Site& site : sites) site.release = symbolizer.resolve(commonest(site.cost.releases));
  std::stable_sort(sites.begin(), sites.end(), [](const Site& a, const Site& b) {
    return std::pair(a.is_the_mpis_own(), b.cost.ns()) <
           std::pair(b.is_the_mpis_own(), a.cost.ns());
  });
  return sites;
}

std::vector<Leak> find_leaks(const Tally& tally, Symbolizer& symbolizer) {
  std::vector<Leak> leaks;
  std::map<std::string, size_t> numbers;
  for (const auto& [id, blocks] : tally.live_blocks) {
    const Stack stack = symbolizer.resolve(id);
    const auto [at, is_new] = numbers.try_emplace(line_key(stack), leaks.size());
    if (is_new) leaks.push_back({stack, {}});
    leaks[at->second].blocks.amount += blocks.amount;
    leaks[at->second].blocks.ranks.insert(blocks.ranks.begin(), blocks.ranks.end());
  }
  std::stable_sort(leaks.begin(), leaks.end(), [](const Leak& a, const Leak& b) {
    return a.blocks.amount.bytes > b.blocks.amount.bytes;
  });
  return leaks;
}

}  // namespace pinion::report
