#include "base/statistics.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cstdio>

#include "base/counters.h"
#include "base/system.h"

namespace pinion {
namespace {

// Bytes outside printable ASCII are escaped one by one, so any input gives valid JSON.
std::string quoted(const std::string& text) {
  std::string result = "\"";
  for (const unsigned char c : text) {
    if (c >= ' ' && c < 0x7f && c != '"' && c != '\\') {
      result += static_cast<char>(c);
    } else {
      std::array<char, 7> escape{};
      snprintf(escape.data(), escape.size(), "\\u%04x", c);
      result += escape.data();
    }
  }
  return result + '"';
}

void add_member(std::string& object, const std::string& name, const std::string& json) {
  object += (object.empty() ? "\n    " : ",\n    ") + quoted(name) + ": " + json;
}

bool make_folders(const std::string& path) {
  for (size_t slash = path.find('/', 1); slash != std::string::npos;
       slash = path.find('/', slash + 1)) {
    mkdir(path.substr(0, slash).c_str(), 0777);  // A failure that matters shows below.
  }
  return mkdir(path.c_str(), 0777) == 0 || errno == EEXIST;
}

bool write_file(const std::string& path, std::string_view content) {
  const Descriptor file(open(path.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666));
  while (file && !content.empty()) {
    const ssize_t written = write(file.get(), content.data(), content.size());
    if (written < 0 && errno != EINTR) return false;
    if (written > 0) content.remove_prefix(written);
  }
  return content.empty();
}

}  // namespace

std::string statistics_json(int rank, int ranks, const Notes& notes) {
  std::string setup;
  for (const auto& [topic, sentence] : notes) add_member(setup, topic, quoted(sentence));
  std::string counts;
#define PINION_COUNTER_MEMBER(name) \
  add_member(counts, #name, std::to_string(counters.name.value()));
  PINION_COUNTERS(PINION_COUNTER_MEMBER)
#undef PINION_COUNTER_MEMBER
  return "{\n  \"format\": 1,\n  \"rank\": " + std::to_string(rank) +
         ",\n  \"ranks\": " + std::to_string(ranks) + ",\n  \"setup\": {" + setup +
         "\n  },\n  \"counters\": {" + counts + "\n  }\n}\n";
}

std::optional<Failure> write_statistics(const std::string& folder, int rank, int ranks,
                                        const Notes& notes) {
  if (!make_folders(folder)) return Failure::from_errno("cannot make the folder");
  const std::string name = "stats." + std::to_string(rank) + ".json";
  const std::string draft = folder + "/." + name + "." + std::to_string(getpid());
  if (write_file(draft, statistics_json(rank, ranks, notes)) &&
      rename(draft.c_str(), (folder + "/" + name).c_str()) == 0) {
    return std::nullopt;
  }
  Failure failure = Failure::from_errno("cannot write the statistics");
  unlink(draft.c_str());
  return failure;
}

}  // namespace pinion
