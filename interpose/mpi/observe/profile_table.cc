#include "interpose/mpi/observe/profile_table.h"

#include <pthread.h>

#include <algorithm>
#include <map>
#include <mutex>

#include "base/json.h"
#include "check/finding.h"
#include "trace/journal.h"
#include "trace/recorder.h"

namespace pinion::mpi {
namespace {

constexpr std::array<const char*, kPerformers> kReasons = {
    "",
    "Pinion has no version of its own",
    "Pinion carries nothing in this job",
    "Pinion has neither shared memory nor RDMA to the other rank",
    "an intercommunicator, or a communicator of a session",
    "the communicator spans nodes",
    "PINION_COLLECTIVES=host",
    "the communicator has one rank",
    "a datatype or an operation that Pinion leaves to the host MPI",
    "the other end is MPI_PROC_NULL",
    "the requests are the host MPI's",
};

struct Moment {
  static Moment now() { return {ticks(), Clock::now()}; }

  uint64_t count;
  Clock::time_point time;
};

struct Profile {
  const Moment start = Moment::now();
  std::atomic<ProfileTable*> tables{nullptr};
  std::atomic<uint64_t> run_began{0};
  std::atomic<uint64_t> run_ended{0};
  pthread_key_t key = [] {
    pthread_key_t made{};
    pthread_key_create(&made,
                       [](void* table) { static_cast<ProfileTable*>(table)->is_taken = false; });
    return made;
  }();

  std::mutex mutex;  // Covers the rest.
  std::map<std::pair<Call, trace::Stack>, uint64_t> ticks_by_site;
  std::map<trace::Stack, std::string> frames;
};

// Never destroyed: programs call MPI from their own destructors.
Profile& profile() {
  static auto& instance = *new Profile;
  return instance;
}

// Turns ticks into nanoseconds.
class Rate {
 public:
  uint64_t nanoseconds_of(uint64_t count) const {
    const uint64_t elapsed = std::chrono::nanoseconds(end_.time - profile().start.time).count();
    return static_cast<__uint128_t>(count) * elapsed /
           std::max<uint64_t>(end_.count - profile().start.count, 1);
  }
  std::string operator()(uint64_t count) const { return std::to_string(nanoseconds_of(count)); }
  uint64_t now() const { return end_.count; }

 private:
  const Moment end_ = Moment::now();
};

struct Sum {
  void add(const Sum& other) {
    calls += other.calls;
    bytes += other.bytes;
    ticks += other.ticks;
  }

  std::string as_members(Call call, const Rate& rate) const {
    std::string members;
    add_member(members, "calls", std::to_string(calls));
    if (call_measures[index_of(call)].bytes && !is_persistent(call))
      add_member(members, "bytes", std::to_string(bytes));
    add_member(members, "nanoseconds", rate(ticks));
    return members;
  }

  static bool is_persistent(Call call) {
    return std::string_view(name_of(call)).find("_init") != std::string_view::npos;
  }

  uint64_t calls = 0;
  uint64_t bytes = 0;
  uint64_t ticks = 0;
};

Sum sum_of(Call call, size_t performer) {
  Sum sum;
  for (const ProfileTable* table = profile().tables; table; table = table->next) {
    const ProfileTable::Row& row = table->rows[performer][index_of(call)];
    sum.add({row.calls.value(), row.bytes.value(), row.ticks.value()});
  }
  return sum;
}

std::string describe_calls(const Rate& rate) {
  std::string calls;
  for (size_t index = 0; index < kCalls.size(); ++index) {
    const auto call = static_cast<Call>(index);
    Sum all = sum_of(call, 0);
    std::string forwarded;
    for (size_t performer = 1; performer < kPerformers; ++performer) {
      const Sum sum = sum_of(call, performer);
      all.add(sum);
      if (sum.calls > 0)
        add_member(forwarded, kReasons[performer], "{" + sum.as_members(call, rate) + " }");
    }
    if (all.calls == 0) continue;
    add_member(calls, name_of(call),
               "{" + all.as_members(call, rate) + ", \"forwarded\": {" + forwarded + " } }",
               "\n    ");
  }
  return "{" + calls + "\n  }";
}

uint64_t ticks_of_busiest_thread(const Rate& rate) {
  uint64_t most = 0;
  for (const ProfileTable* table = profile().tables; table; table = table->next) {
    const uint64_t began = table->began;
    uint64_t sum =
        began != 0 && began < rate.now() && profile().run_ended == 0 ? rate.now() - began : 0;
    for (size_t index = 0; index < kCalls.size(); ++index) {
      const auto call = static_cast<Call>(index);
      if (call == Call::Init || call == Call::Init_thread || call == Call::Finalize) continue;
      for (const auto& rows : table->rows) sum += rows[index].ticks.value();
    }
    most = std::max(most, sum);
  }
  return most;
}

std::string describe_open_calls(const Rate& rate) {
  std::string open;
  for (const ProfileTable* table = profile().tables; table; table = table->next) {
    const uint64_t began = table->began.load(std::memory_order_acquire);
    const Call call = table->call.load(std::memory_order_relaxed);
    if (began == 0 || began > rate.now()) continue;
    open.append(open.empty() ? "" : ", ")
        .append("{ \"function\": " + json_quoted(name_of(call)) +
                ", \"nanoseconds\": " + rate(rate.now() - began) + " }");
  }
  return "[" + open + "]";
}

std::string describe_sites(const Rate& rate) {
  constexpr size_t kMostSites = 32;
  Profile& own = profile();
  std::unique_lock guard(own.mutex);
  std::vector<std::pair<std::pair<Call, trace::Stack>, uint64_t>> sites(own.ticks_by_site.begin(),
                                                                        own.ticks_by_site.end());
  guard.unlock();
  std::ranges::sort(sites, std::greater(), [](const auto& site) { return site.second; });
  sites.resize(std::min(sites.size(), kMostSites));
  std::string list;
  for (const auto& [site, count] : sites) {
    std::string& frames = own.frames[site.second];
    if (frames.empty()) frames = check::frames_as_json(site.second);
    list.append(list.empty() ? "" : ",")
        .append("\n    { \"function\": " + json_quoted(name_of(site.first)) +
                ", \"nanoseconds\": " + rate(count) + ", \"frames\": " + frames + " }");
  }
  return "[" + list + "\n  ]";
}

}  // namespace

ProfileTable* ProfileTable::for_this_thread() {
  constexpr uint64_t kFirstTicksPerSample = 50000;
  Profile& own = profile();
  ProfileTable* table = own.tables;
  while (table && table->is_taken.exchange(true)) table = table->next;
  if (table == nullptr) {
    // The pages are zeros already, and most rows are never touched.
    table = reinterpret_cast<ProfileTable*>(raw_map(sizeof(ProfileTable)));
    if (table == nullptr) return nullptr;
    table->is_taken = true;
    table->ticks_per_sample = trace::recorder() ? kFirstTicksPerSample : UINT64_MAX;
    table->next = own.tables;
    while (!own.tables.compare_exchange_weak(table->next, table)) {
    }
  }
  table->frame = 0;  // Its last thread may have been cancelled in a call.
  pthread_setspecific(own.key, table);
  return table;
}

// The ticks between two samples are kept at fifty times the cost of one.
void ProfileTable::sample_site(Call sampled) {
  constexpr size_t kTellingFrames = 8;
  constexpr uint64_t kTicksPerCost = 50;
  const uint64_t start = ticks();
  const trace::Backtrace backtrace = trace::Backtrace::here();
  const trace::Frames frames = backtrace.frames();
  const trace::Stack stack =
      trace::Journal::get()->stacks.intern(frames.first(std::min(frames.size(), kTellingFrames)));
  const std::lock_guard guard(profile().mutex);
  profile().ticks_by_site[{sampled, stack}] += std::exchange(unsampled_ticks, 0);
  ticks_per_sample = std::min(kTicksPerCost * (ticks() - start), 2 * ticks_per_sample + 1);
}

void note_start_of_run() { profile().run_began = ticks(); }
void note_end_of_run() { profile().run_ended = ticks(); }

std::string describe_profile() {
  const Rate rate;
  const Profile& own = profile();
  const uint64_t began = own.run_began != 0 ? own.run_began.load() : own.start.count;
  const uint64_t ended = own.run_ended > began ? own.run_ended.load() : rate.now();
  std::string members = ",\n  \"run_nanoseconds\": " + rate(ended - std::min(began, ended)) +
                        ",\n  \"mpi_nanoseconds\": " + rate(ticks_of_busiest_thread(rate)) +
                        ",\n  \"calls\": " + describe_calls(rate);
  if (own.run_ended == 0) members += ",\n  \"open_calls\": " + describe_open_calls(rate);
  if (trace::recorder()) members += ",\n  \"sites\": " + describe_sites(rate);
  return members;
}

}  // namespace pinion::mpi
