// MPI_Init and MPI_Finalize.

#include <sched.h>

#include <cstdlib>

#include "base/stop_signal.h"
#include "base/version.h"
#include "cache/heap/start.h"
#include "check/checking.h"
#include "check/threads.h"
#include "hooks/static_data.h"
#include "interpose/mpi/abi/implement.h"
#include "interpose/mpi/native/quirks.h"
#include "interpose/mpi/requests/wait.h"
#include "interpose/mpi/runtime/native_progress.h"
#include "interpose/mpi/setup/job_checker.h"
#include "interpose/mpi/setup/sessions.h"
#include "interpose/mpi/setup/tables.h"
#include "interpose/process.h"

namespace pinion::mpi::PINION_ABI {
namespace {

JobChecker* checker = nullptr;  // Null unless this rank checks.
const std::set<pid_t>* threads_before_init = nullptr;

bool own_collective_has_ended(RequestHandle& request) {
  int done = 0;
  if (native.ask<Call::Test>(&request, &done, status_ignore()) != kSuccess) {
    fatal("the host MPI failed one of Pinion's own collectives");
  }
  return done != 0;
}

class NativeBootstrap final : public transport::Bootstrap {
 public:
  NativeBootstrap(Comm comm, int own_rank, int rank_count)
      : Bootstrap(own_rank, rank_count), comm_(comm) {}

 private:
  void gather_bytes(const void* own, void* all, size_t size, const Meanwhile& meanwhile) override {
    const int bytes = size;
    RequestHandle request{};
    if (native.ask<Call::Iallgather>(own, bytes, native.byte, all, bytes, native.byte, comm_,
                                     &request) != kSuccess) {
      fatal("the host MPI refused one of Pinion's own collectives");
    }
    for (; !own_collective_has_ended(request); sched_yield()) meanwhile();
  }

  Comm comm_;
};

// Makes Pinion's private communicator, by traffic that a rank without Pinion cannot mistake for the
// program's. Such a rank never answers, so a timer ends the job.
Comm create_private_comm(int rank) {
  const size_t seconds = process().options.init_timeout_seconds;
  StopSignal answered;
  const Thread timer("pinion-timer", [&] {
    if (answered.wait_for(std::chrono::seconds(seconds))) return;
    fatal(
        "rank %d stops the job: not every rank has answered within %zu s. All ranks need the "
        "preload and the same PINION_ENABLE; PINION_INIT_TIMEOUT allows more time",
        rank, seconds);
  });
  Group everyone{};
  Comm comm{};
  native.Comm_group(native.world, &everyone);
  if (native.create_group_privately(native.world, everyone, kPrivateCommTag, &comm) != kSuccess) {
    fatal("the host MPI could not make Pinion's communicator");
  }
  native.Group_free(&everyone);
  native.ask<Call::Comm_set_errhandler>(comm, native.errors_return);
  answered.raise();
  return comm;
}

void barrier() {
  RequestHandle request{};
  native.ask<Call::Ibarrier>(runtime->private_comm.load(), &request);
  wait_until([&] {
    if (checker) checker->collect();
    return own_collective_has_ended(request);
  });
}

template <class HasWork>
void drive_engine_while(HasWork has_work) {
  runtime->catch_up();
  wait_until([&] {
    const EngineGuard guard;
    return !has_work();
  });
}

// The program may have freed the requests at both ends of a message, and read its buffer after
// MPI_Finalize.
void finish_transfers() {
  if (checker) checker->flush();
  drive_engine_while([]() PINION_NEEDS_LOCK { return runtime->engine->has_backlog(); });
  barrier();  // Every message has now been announced, and those that anyone waits for have arrived.
  drive_engine_while([]() PINION_NEEDS_LOCK { return runtime->engine->has_arrivals(); });
  if (checker) checker->conclude();
  barrier();
  {
    const EngineGuard guard;
    runtime->engine->quiesce();
  }
  barrier();  // No rank has another's device memory open when that is freed.
}

bool needs_winding_down = false;

// Runs when MPI_Finalize deletes the attributes of MPI_COMM_SELF. Pinion's was set first and so
// goes last, after the program's callbacks, which may still send.
int wind_down(Comm, int, void*, void*) {
  if (!std::exchange(needs_winding_down, false)) return kSuccess;
  if (runtime->model == Runtime::Model::kWorld) finish_transfers();
  release_native_objects(*runtime, comm_after_finalize());
  return kSuccess;
}

// The engine lasts through the native MPI's call, whose callbacks may still communicate.
int finalize() {
  process().driver.clear_mark();
  comm_after_finalize();  // The native MPI cannot start a session from within its MPI_Finalize.
  prepare_progress_for_finalize();
  const int error = native.run<Call::Finalize>();
  if (error != kSuccess) return error;
  // While a session is open, MPICH 4.0 has not yet deleted the attributes of MPI_COMM_SELF.
  wind_down(native.self, 0, nullptr, nullptr);
  native.finalized = true;
  cache::heap::stop();
  showing_native_calls = false;
  leave_runtime_to_sessions();
  flush_statistics();
  return kSuccess;
}

// If any rank has an `error`, the first one prints it and all of them end in good order.
void stop_on_error(transport::Bootstrap& bootstrap, Comm comm, const std::string& error) {
  const auto first = bootstrap.first_rank_with(!error.empty());
  if (!first) return;
  if (*first == bootstrap.rank) log(LogLevel::kError, "%s", error.c_str());
  bootstrap.first_rank_with(false);  // A barrier: an exit would have the printing rank killed.
  if (runtime && runtime->model == Runtime::Model::kWorld) {
    release_native_objects(*runtime);
  } else {
    native.run<Call::Comm_free>(&comm);
  }
  finalize();
  std::exit(1);
}

void log_setup(int ranks) {
  const LogLevel level = process_rank == 0 ? LogLevel::kInfo : LogLevel::kDebug;
  log(level, "rank %d of %d: Pinion %s, on the %s ABI", process_rank, ranks, kVersion, kAbiName);
  for (const auto& [topic, sentence] : runtime->notes) {
    log(level, "rank %d: %s: %s", process_rank, topic.c_str(), sentence.c_str());
  }
}

bool was_spawned() {
  Comm parent = native.no_comm;
  native.Comm_get_parent(&parent);
  return parent != native.no_comm;
}

// One exchange gives the job its id, and tells which ranks check.
Identity exchange_job_info(transport::Bootstrap& bootstrap) {
  struct Greeting {
    uint64_t job;
    uint64_t checks;
  };
  const auto greetings = bootstrap.gather(Greeting{random_number(), check::is_running()});
  if (std::ranges::any_of(greetings, &Greeting::checks)) {
    std::vector<bool> checking;
    checking.reserve(greetings.size());
    for (const Greeting& each : greetings) checking.push_back(each.checks != 0);
    checker = start_job_checker(bootstrap, std::move(checking), *threads_before_init);
  }
  return {greetings[0].job, bootstrap.rank, bootstrap.ranks, was_spawned()};
}

void log_warnings() {
  for (const std::string& warning : process().warnings)
    log(LogLevel::kError, "%s", warning.c_str());
}

// MPI_Alloc_mem is safe from any thread at every level, and under `register` it takes the lock.
bool has_concurrent_callers() {
  return native.is_thread_multiple() || process().options.alloc_mem == AllocMem::kRegister;
}

Identity start_world_runtime(int rank, int ranks) {
  const Comm comm = create_private_comm(rank);
  NativeBootstrap bootstrap(comm, rank, ranks);
  stop_on_error(bootstrap, comm, process().error);
  if (bootstrap.first_rank_with(!process().warnings.empty()) == rank) log_warnings();
  if (!has_concurrent_callers()) bias_lock_unless_sessions();
  const bool wants_heap = process().options.heap == HeapKind::kShared;
  const std::string heap = wants_heap ? cache::heap::start() : "";
  runtime.replace(new Runtime(bootstrap, comm, Runtime::Model::kWorld));
  if (wants_heap) runtime->notes.emplace_back("heap", heap);
  start_world_tables();
  stop_on_error(bootstrap, comm, runtime->fabric.failure().value_or(Failure{}).reason);
  if (runtime->fabric.connects(std::array{rank})) start_progress();
  return exchange_job_info(bootstrap);
}

// Null if Pinion can carry this job. Under fault tolerance only the native MPI knows which
// operations must fail after a rank has died, and how.
const char* why_leave_job_to_native() {
  if (NativeSettings::read().tolerates_faults) return "the host MPI runs with fault tolerance";
  return has_known_status_layout() ? nullptr : "Pinion does not know this host MPI's MPI_Status";
}

// Any collective of Pinion's own could meet a dead rank, so there is none.
Identity leave_job_to_native(int rank, int ranks, const std::string& cause) {
  if (!process().error.empty()) fatal("%s", process().error.c_str());
  if (rank == 0) log_warnings();
  Comm alone{};
  native.ask<Call::Comm_split>(native.self, 0, 0, &alone);
  native.ask<Call::Comm_set_errhandler>(alone, native.errors_return);
  runtime.replace(start_local_runtime(alone));
  runtime->notes = {{"MPI_COMM_WORLD", "forwarded (" + cause + ")"}};
  return {job_from_launcher(), rank, ranks, was_spawned()};
}

void start_runtime() {
  int ranks = 0;
  native.Comm_rank(native.world, &process_rank);
  native.Comm_size(native.world, &ranks);
  const char* cause = why_leave_job_to_native();
  const Identity identity = cause ? leave_job_to_native(process_rank, ranks, cause)
                                  : start_world_runtime(process_rank, ranks);
  log_setup(ranks);
  schedule_statistics(identity, runtime->notes);

  int key = 0;
  needs_winding_down = true;
  native.Comm_create_keyval(never_copy<Comm>, wind_down, &key, nullptr);
  native.Comm_set_attr(native.self, key, nullptr);
  native.Comm_free_keyval(&key);
}

// Before the native MPI starts its threads. The first of these is quick only then.
void prepare_while_alone() {
  engine_lock.prepare_visits();
  if (process().options.lanes.verbs && access("/dev/infiniband", F_OK) == 0) {
    hooks::detach_static_data_from_file();
  }
}

bool entered = false;  // The native MPI may implement one form of the call through the other.

template <Call call, class... Parameters>
int initialize(Parameters... arguments) {
  const bool outermost = !std::exchange(entered, true);
  const link_map* programs_last = LoaderMark::last_object();
  const auto threads = check::is_running() ? check::list_threads() : std::set<pid_t>();
  if (outermost) threads_before_init = &threads;
  if (outermost && has_one_thread()) prepare_while_alone();
  const int error = native.run<call>(arguments...);
  if (!outermost || error != kSuccess) return error;
  start_runtime();
  process().driver.mark_absence(programs_last);
  return kSuccess;
}

}  // namespace

void implement_lifecycle(CallTable& table) {
  set<Call::Finalize>(table, finalize);
  set<Call::Init>(
      table, +[](int* count, char*** words) { return initialize<Call::Init>(count, words); });
  set<Call::Init_thread>(
      table, +[](int* count, char*** words, int required, int* provided) {
        return initialize<Call::Init_thread>(count, words, required, provided);
      });
}

}  // namespace pinion::mpi::PINION_ABI
