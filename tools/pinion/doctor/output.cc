#include "tools/pinion/doctor/output.h"

#include <jansson.h>

#include <array>
#include <cstdlib>
#include <map>

#include "base/version.h"
#include "tools/pinion/text.h"

namespace pinion::doctor {
namespace {

constexpr int kFormat = 1;
constexpr size_t kIndent = 9;

const char* name_of(Status status) {
  constexpr std::array kNames = {"ok", "absent", "limited", "failed"};
  return kNames[static_cast<size_t>(status)];
}

const char* in_words(std::string_view path) {
  static const std::map<std::string_view, const char*> kWords = {
      {"shm", "shared memory"},        {"verbs", "verbs"},
      {"host", "the host MPI"},        {"ipc", "CUDA IPC"},
      {"gpudirect", "GPUDirect RDMA"}, {"staged", "copies through host memory"},
  };
  return kWords.find(path)->second;
}

json_t* text_or_null(const std::string& text) {
  return text.empty() ? json_null() : json_string(harmless(text).c_str());
}

}  // namespace

std::string text_of(const Finding& finding) {
  const std::string subject = finding.subject.empty() ? "" : " " + finding.subject;
  std::string lines = wrapped(harmless(finding.check + subject + ": " + finding.detail), kIndent);
  lines.replace(0, std::string_view(name_of(finding.status)).size(), name_of(finding.status));
  return finding.remedy.empty() ? lines : lines + wrapped("Remedy: " + finding.remedy, kIndent);
}

std::string verdict(const Paths& paths, bool healthy) {
  std::string text = "\nPinion would use\n";
  const auto add = [&](const char* traffic, std::string_view path) {
    if (path != "none") text += formatted("  %-29s%s\n", traffic, in_words(path));
  };
  add("within a node:", paths.within_node);
  add("between nodes:", paths.between_nodes);
  add("between GPUs of a node:", paths.device_within_node);
  add("between GPUs of two nodes:", paths.device_between_nodes);
  return text + (healthy ? "No check has failed.\n" : "A check has failed; see its remedy.\n");
}

std::string json_of(const Findings& findings, const Paths& paths, bool healthy) {
  json_t* checks = json_array();
  for (const Finding& finding : findings) {
    json_array_append_new(
        checks,
        json_pack("{ss so ss so so}", "check", finding.check.c_str(), "subject",
                  text_or_null(finding.subject), "status", name_of(finding.status), "detail",
                  text_or_null(finding.detail), "remedy", text_or_null(finding.remedy)));
  }
  json_t* uses = json_pack("{ss ss ss ss}", "within_node", paths.within_node, "between_nodes",
                           paths.between_nodes, "device_within_node", paths.device_within_node,
                           "device_between_nodes", paths.device_between_nodes);
  json_t* whole = json_pack("{si ss sb so so}", "format", kFormat, "version", kVersion, "healthy",
                            healthy, "uses", uses, "checks", checks);
  char* dumped = json_dumps(whole, JSON_INDENT(2));
  std::string text = formatted("%s\n", dumped);
  std::free(dumped);
  json_decref(whole);
  return text;
}

}  // namespace pinion::doctor
