#include "tools/pinion/report/profile.h"

#include "tools/pinion/report/json_input.h"

namespace pinion::report {
namespace {

CallTotal total_in(const json_t* object) {
  CallTotal total{count_at(object, "calls"), std::nullopt, count_at(object, "nanoseconds")};
  if (json_object_get(object, "bytes")) total.bytes = count_at(object, "bytes");
  return total;
}

}  // namespace

bool is_outside_run(const std::string& function) {
  return function == "MPI_Init" || function == "MPI_Init_thread" || function == "MPI_Finalize";
}

bool sends_to_one_rank(const std::string& function) {
  return function.find("send") != function.npos || function.starts_with("MPI_Send");
}

void CallTotal::add(const CallTotal& other) {
  calls += other.calls;
  if (other.bytes) bytes = bytes.value_or(0) + *other.bytes;
  ns += other.ns;
}

Profile Profile::of_rank(const json_t* statistics, uint32_t rank) {
  Profile profile;
  json_t* calls = json_object_get(statistics, "calls");
  if (!json_is_object(calls)) return profile;
  RankTime& time = profile.ranks[rank];
  time.run_ns = count_at(statistics, "run_nanoseconds");
  time.mpi_ns = std::min(count_at(statistics, "mpi_nanoseconds"), time.run_ns);
  const char* name = nullptr;
  json_t* entry = nullptr;
  json_object_foreach(calls, name, entry) {
    FunctionProfile& function = profile.functions[harmless(name)];
    function.add(total_in(entry));
    const char* reason = nullptr;
    json_t* part = nullptr;
    json_object_foreach(json_object_get(entry, "forwarded"), reason, part) {
      function.forwarded[harmless(reason)] = total_in(part);
    }
  }
  for (const json_t* open : items_at(statistics, "open_calls")) {
    const std::string function = string_at(open, "function");
    const uint64_t ns = count_at(open, "nanoseconds");
    profile.open_calls[function] = {{rank}, ns};
    profile.functions[function].add({1, std::nullopt, ns});
  }
  for (auto& [function, figures] : profile.functions) figures.most_ns = figures.ns;
  for (const json_t* site : items_at(statistics, "sites")) {
    SampledTime& sampled = profile.samples[{string_at(site, "function"), frames_in(site)}];
    sampled.ns += count_at(site, "nanoseconds");
    sampled.ranks = {rank};
  }
  return profile;
}

void Profile::add(const Profile& other) {
  for (const auto& [rank, time] : other.ranks) {
    ranks[rank].run_ns += time.run_ns;
    ranks[rank].mpi_ns += time.mpi_ns;
  }
  for (const auto& [name, theirs] : other.functions) {
    FunctionProfile& own = functions[name];
    own.add(theirs);
    own.most_ns = std::max(own.most_ns, theirs.most_ns);
    for (const auto& [reason, part] : theirs.forwarded) own.forwarded[reason].add(part);
  }
  for (const auto& [name, theirs] : other.open_calls) {
    OpenCalls& own = open_calls[name];
    own.ranks.insert(theirs.ranks.begin(), theirs.ranks.end());
    own.longest_ns = std::max(own.longest_ns, theirs.longest_ns);
  }
  for (const auto& [site, theirs] : other.samples) {
    SampledTime& own = samples[site];
    own.ns += theirs.ns;
    own.ranks.insert(theirs.ranks.begin(), theirs.ranks.end());
  }
}

RankTime Profile::total() const {
  RankTime sum;
  for (const auto& [rank, time] : ranks) {
    sum.run_ns += time.run_ns;
    sum.mpi_ns += time.mpi_ns;
  }
  return sum;
}

std::pair<uint32_t, uint32_t> Profile::extremes() const {
  const auto [least, most] =
      std::ranges::minmax_element(ranks, {}, [](const auto& rank) { return rank.second.mpi_ns; });
  return {least->first, most->first};
}

uint64_t Profile::bytes_of_other_forwarded_calls() const {
  uint64_t bytes = 0;
  for (const auto& [name, function] : functions) {
    if (sends_to_one_rank(name) || name.starts_with("MPI_File_")) continue;
    for (const auto& [reason, part] : function.forwarded) {
      if (reason != "the communicator has one rank") bytes += part.bytes.value_or(0);
    }
  }
  return bytes;
}

}  // namespace pinion::report
