#include "base/statistics.h"

#include <fcntl.h>
#include <unistd.h>

#include <cstdio>

#include "base/counters.h"
#include "base/files.h"
#include "base/json.h"

namespace pinion {
namespace {

constexpr std::string_view kIndent = "\n    ";
constexpr std::string_view kJobMember = "\n  \"job\": \"";

bool write_file(const std::string& path, std::string_view content) {
  const Descriptor file(open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666));
  return file && write_whole(file, 0, std::as_bytes(std::span(content)));
}

// The job id in the statistics file at `path`, or a random id if the file has none.
std::string job_in(const std::string& path) {
  std::string job = hexadecimal(random_number());
  const std::string text = read_short_file(path);
  const size_t member = text.find(kJobMember);
  if (member == std::string::npos) return job;
  const std::string named = text.substr(member + kJobMember.size(), job.size() + 1);
  return named.find_first_not_of("0123456789abcdef") == job.size() ? named.substr(0, job.size())
                                                                   : job;
}

// Moves an existing statistics file out of the way. It renames the file first and reads its job id
// afterwards, so that no other process can replace the file in between.
bool displace(const std::string& path, const std::string& folder, const Identity& identity) {
  const std::string stem = folder + "/earlier." + std::to_string(identity.rank) + ".";
  const std::string taken = stem + hexadecimal(random_number()) + ".json";
  if (rename(path.c_str(), taken.c_str()) != 0) return errno == ENOENT;
  const std::string job = job_in(taken);
  if (job == hexadecimal(identity.job)) {
    unlink(taken.c_str());
  } else {
    rename(taken.c_str(), (stem + job + ".json").c_str());
  }
  return true;
}

// Uses link, since rename would replace another job's file. Falls back to rename on a file system
// without hard links.
bool publish(const std::string& draft, const std::string& folder, const Identity& identity) {
  const std::string path = folder + "/stats." + std::to_string(identity.rank) + ".json";
  const std::string job = hexadecimal(identity.job);
  if (job_in(path) == job) return rename(draft.c_str(), path.c_str()) == 0;
  // Another job may have moved an earlier file of this one's aside.
  unlink((folder + "/earlier." + std::to_string(identity.rank) + "." + job + ".json").c_str());
  while (link(draft.c_str(), path.c_str()) != 0) {
    const bool has_links = errno == EEXIST;
    if (!displace(path, folder, identity)) return false;
    if (!has_links) return rename(draft.c_str(), path.c_str()) == 0;
  }
  return true;
}

}  // namespace

std::string statistics_json(const Identity& identity, const Notes& notes, const std::string& more) {
  std::string setup;
  for (const auto& [topic, sentence] : notes)
    add_member(setup, topic, json_quoted(sentence), kIndent);
  std::string counts;
#define PINION_COUNTER_MEMBER(name) \
  add_member(counts, #name, std::to_string(counters.name.value()), kIndent);
  PINION_COUNTERS(PINION_COUNTER_MEMBER)
#undef PINION_COUNTER_MEMBER
  return "{\n  \"format\": 1," + std::string(kJobMember) + hexadecimal(identity.job) +
         "\",\n  \"rank\": " + std::to_string(identity.rank) +
         ",\n  \"ranks\": " + std::to_string(identity.ranks) + ",\n  \"setup\": {" + setup +
         "\n  },\n  \"counters\": {" + counts + "\n  }" + more + "\n}\n";
}

void withdraw_statistics(const std::string& folder, const Identity& identity) {
  const std::string path = folder + "/stats." + std::to_string(identity.rank) + ".json";
  if (job_in(path) == hexadecimal(identity.job)) unlink(path.c_str());
}

std::optional<Failure> write_statistics(const std::string& folder, const Identity& identity,
                                        const Notes& notes, const std::string& more) {
  if (!make_folders(folder)) return Failure::from_errno("cannot make the folder");
  const std::string draft = folder + "/.stats." + hexadecimal(random_number());
  std::optional<Failure> failure;
  if (!write_file(draft, statistics_json(identity, notes, more)) ||
      !publish(draft, folder, identity)) {
    failure = Failure::from_errno("cannot write the statistics");
  }
  unlink(draft.c_str());
  return failure;
}

}  // namespace pinion
