// A rank of the built-in job.

#include <unistd.h>

#include <array>
#include <cstring>
#include <fstream>
#include <random>
#include <sstream>

#include "tools/pinion/paths.h"
#include "tools/pinion/report/statistics.h"
#include "tools/pinion/report/words.h"
#include "tools/pinion/verify/checks.h"
#include "tools/pinion/verify/protocol.h"

namespace pinion::verify {
namespace {

std::string version_of_mpi() {
  std::array<char, 1 << 13> text{};
  int length = 0;
  World::call("MPI_Get_library_version", text.data(), &length);
  const Words lines = split(text.data(), "\n");
  return lines.empty() ? ""
                       : joined(split(lines[0].substr(0, lines[0].find(", package")), " \t"), " ");
}

// The rank's statistics show that Pinion was there, and what it carried. The folder is on this
// node.
void tell_statistics(int rank) {
  const std::string folder = variable("PINION_STATS");
  if (folder.empty()) return;
  const std::string path = formatted("%s/stats.%d.json", folder.c_str(), rank);
  auto statistics =
      report::parse_statistics((std::ostringstream() << std::ifstream(path).rdbuf()).str());
  unlink(path.c_str());
  rmdir(folder.c_str());
  if (!statistics) return;
  say({kCarried, std::to_string(statistics->counters["bytes_sent_shm"]),
       std::to_string(statistics->counters["bytes_sent_verbs"]),
       std::to_string(statistics->counters["bytes_mapped"])});
  if (rank != 0) return;
  for (const auto& [topic, sentence] : statistics->setup) say({kSetup, topic, sentence});
}

}  // namespace

void say(const Words& fields) {
  std::string line(kMark);
  for (const std::string& field : fields) line += harmless(field) + "\t";
  line.append(kMark.substr(1)) += '\n';
  fputs(line.c_str(), stdout);
  fflush(stdout);
}

Step::Step(const World& job, const char* name) : world(job), name_(name) {
  World::call("MPI_Barrier", world.comm);
  if (world.rank == 0) say({kStep, name});
}

Bytes Step::next_message(size_t size) {
  ++message_;
  return message_of(world.rank, size);
}

Bytes Step::message_of(int sender, size_t size) const {
  std::mt19937_64 random(message_ << 32 | static_cast<uint32_t>(sender));
  Bytes bytes(size + sizeof(uint64_t));
  for (size_t at = 0; at < size; at += sizeof(uint64_t)) {
    const uint64_t word = random();
    std::memcpy(&bytes[at], &word, sizeof word);
  }
  bytes.resize(size);
  return bytes;
}

void Step::expect(bool is_right, const std::string& what) {
  if (is_right || std::exchange(has_failed_, true)) return;
  say({kWrong, name_, formatted("rank %d got wrong data %s", world.rank, what.c_str())});
}

void Step::expect_from(int sender, const void* received, size_t size, const std::string& what) {
  expect(size == 0 || std::memcmp(message_of(sender, size).data(), received, size) == 0,
         formatted("in %s from rank %d%s%s", size_text(size).c_str(), sender,
                   what.empty() ? "" : ", ", what.c_str()));
}

void Step::skip(const std::string& why) const {
  if (world.rank == 0) say({kSkip, name_, why});
}

void Step::conclude() const {
  const int failures = world.sum(has_failed_);
  if (failures > 0 && world.rank == 0)
    say({kSomeWrong, name_, report::counted(failures, "rank") + " got wrong data"});
}

int be_rank(const Words& words) {
  if (words.size() != 2) return 1;
  const Result<World> joined_world = World::join(words[1]);
  if (!joined_world) {
    say({kRefusal, joined_world.failure().reason});
    return 1;
  }
  const World& world = *joined_world;
  if (world.rank == 0)
    say({kHello, std::to_string(world.size), std::to_string(world.node_count()), version_of_mpi()});
  if (words[0] == kTime) time_patterns(world);
  if (words[0] == kCheck) {
    using Check = std::pair<const char*, void (*)(Step&)>;
    for (const auto& [name, check] :
         {Check{kPayloads, check_payloads}, Check{kReleases, check_releases},
          Check{kDatatypes, check_datatypes}, Check{kCollectives, check_collectives},
          Check{kDevice, check_device}}) {
      Step step(world, name);
      check(step);
      step.conclude();
    }
  }
  World::call("MPI_Barrier", world.comm);
  if (world.rank == 0) say({kEnd});
  World::call("MPI_Finalize");
  tell_statistics(world.rank);
  return 0;
}

}  // namespace pinion::verify
