#include "tools/pinion/report/faults.h"

#include "base/option_values.h"
#include "tools/pinion/paths.h"
#include "tools/pinion/report/json_input.h"
#include "tools/pinion/report/sites.h"
#include "tools/pinion/report/words.h"

namespace pinion::report {

bool parse_faults(std::string_view text, uint32_t rank, std::vector<RecordedFault>& faults) {
  if (text.starts_with(kByteOrderMark)) text.remove_prefix(kByteOrderMark.size());
  bool is_whole = true;
  for (const std::string& line : split(text, "\r\n")) {
    const OwnedJson root(json_loadb(line.data(), line.size(), JSON_ALLOW_NUL, nullptr));
    RecordedFault fault{string_at(root.get(), "kind"), string_at(root.get(), "details"), {}, {}};
    if (fault.kind.empty()) {
      is_whole = false;
      continue;
    }
    for (const json_t* scene : items_at(root.get(), "stacks")) {
      fault.ranks.insert(count_at(scene, "rank"));
      fault.scenes.push_back({static_cast<uint32_t>(count_at(scene, "rank")),
                              string_at(scene, "role"), string_at(scene, "call"),
                              frames_in(scene)});
    }
    std::ranges::stable_sort(fault.scenes, {}, &RecordedFault::Scene::rank);
    if (fault.ranks.empty()) fault.ranks.insert(rank);
    faults.push_back(std::move(fault));
  }
  return is_whole;
}

std::vector<Fault> merge_faults(const std::vector<RecordedFault>& faults, Symbolizer& symbolizer) {
  std::vector<Fault> merged;
  std::map<std::string, size_t> index_by_places;
  for (const RecordedFault& recorded : faults) {
    Fault fault{recorded.kind, recorded.details, recorded.ranks, {}};
    std::string places = fault.kind;
    for (const auto& scene : recorded.scenes) {
      fault.scenes.push_back(
          {scene.rank, scene.role, scene.call, symbolizer.resolve(scene.frames)});
      append(places, "\n", scene.call, place_of(fault.scenes.back().frames));
    }
    const auto [at, is_new] = index_by_places.try_emplace(places, merged.size());
    if (is_new) merged.push_back(fault);
    merged[at->second].ranks.merge(fault.ranks);
  }
  return merged;
}

std::vector<std::string> describe_faults(const std::vector<Fault>& faults) {
  std::vector<std::string> lines;
  for (const Fault& fault : faults) {
    lines.push_back(concat(fault.kind, " on ", ranks_text(fault.ranks), ": ", fault.details));
    for (const auto& scene : fault.scenes)
      lines.push_back(concat("  ", fault.kind == "deadlock" ? ranks_text({scene.rank}) + " " : "",
                             scene.role, " ", scene.call, " in ", place_of(scene.frames)));
  }
  return lines;
}

}  // namespace pinion::report
