// Sessions. Their communicators are forwarded, but staging a device buffer takes a runtime, and
// outside MPI_Init and MPI_Finalize there is none. So while the program has a session, Pinion keeps
// one of its own, with a runtime that has no lane.

#include "interpose/mpi/setup/sessions.h"

#include "interpose/mpi/abi/implement.h"
#include "interpose/mpi/setup/tables.h"
#include "interpose/process.h"

namespace pinion::mpi::PINION_ABI {
namespace {

class Alone final : public transport::Bootstrap {
 public:
  Alone() : Bootstrap(0, 1) {}

 private:
  void gather_bytes(const void* own, void* all, size_t size, const Meanwhile&) override {
    std::memcpy(all, own, size);
  }
};

constinit std::mutex sessions_mutex;
int open_sessions = 0;
Session own_session{};
Runtime* own_runtime = nullptr;
// The world's runtime after MPI_Finalize, while a thread that uses a session may still be in it.
Runtime* retired_runtime = nullptr;

Group members_of(const char* set) {
  Group group{};
  if (native.Group_from_session_pset(own_session, set, &group) != kSuccess) {
    fatal("the host MPI has no process set %s", set);
  }
  return group;
}

Runtime* start_own_runtime() {
  if (!process().error.empty()) fatal("%s", process().error.c_str());
  if (native.run<Call::Session_init>(native.no_info, native.errors_return, &own_session) !=
      kSuccess) {
    fatal("the host MPI refused Pinion a session");
  }
  Group self = members_of("mpi://SELF");
  Group everyone = members_of("mpi://WORLD");
  int rank = 0;
  int ranks = 0;
  Comm comm{};
  native.Group_rank(everyone, &rank);
  native.Group_size(everyone, &ranks);
  if (native.ask<Call::Comm_create_from_group>(self, "pinion", native.no_info, native.errors_return,
                                               &comm) != kSuccess) {
    fatal("the host MPI could not make Pinion's communicator");
  }
  native.Group_free(&self);
  native.Group_free(&everyone);
  process_rank = rank;
  Runtime* started = start_local_runtime(comm);
  if (!native.finalized && runtime == nullptr) {
    schedule_statistics({job_from_launcher(), rank, ranks}, {{"sessions", "forwarded"}});
  }
  return started;
}

// Needs the mutex.
void provide_runtime() {
  if (runtime != nullptr || open_sessions == 0 || !process().options.enable) return;
  if (own_runtime == nullptr) own_runtime = start_own_runtime();
  runtime.replace(own_runtime);
}

int init_session(Info hints, Errhandler handler, Session* session) {
  if (!native.has(Call::Session_init)) return kErrUnsupported;
  const std::lock_guard guard(sessions_mutex);
  engine_lock.remove_bias();
  const int error = native.run<Call::Session_init>(hints, handler, session);
  if (error == kSuccess) ++open_sessions;
  provide_runtime();
  return error;
}

// The native MPI's call may wait for other ranks, and so for other threads of this one.
int finalize_session(Session* session) {
  if (!native.has(Call::Session_finalize)) return kErrUnsupported;
  const int error = native.run<Call::Session_finalize>(session);
  const std::lock_guard guard(sessions_mutex);
  if (error != kSuccess || --open_sessions > 0 || own_runtime == nullptr) return error;
  // Freed requests end here, and those on device memory need the runtime.
  release_native_objects(*own_runtime);
  if (runtime == own_runtime) runtime.replace(nullptr);
  delete_runtime(std::exchange(retired_runtime, nullptr), false);
  delete_runtime(std::exchange(own_runtime, nullptr), runtime == nullptr);
  return native.run<Call::Session_finalize>(&own_session);
}

}  // namespace

Runtime* start_local_runtime(Comm alone) {
  Alone bootstrap;
  return new Runtime(bootstrap, alone, Runtime::Model::kLocal);
}

void bias_lock_unless_sessions() {
  const std::lock_guard guard(sessions_mutex);
  if (open_sessions == 0) engine_lock.add_bias();
}

Comm comm_after_finalize() {
  const std::lock_guard guard(sessions_mutex);
  if (open_sessions == 0 || !process().options.enable) return native.world;
  if (own_runtime == nullptr) own_runtime = start_own_runtime();
  return own_runtime->private_comm;
}

void leave_runtime_to_sessions() {
  comm_after_finalize();
  const std::lock_guard guard(sessions_mutex);
  if (runtime == own_runtime) return;
  Runtime* world = nullptr;
  {
    const EngineGuard engine_guard;
    world = runtime.replace(own_runtime);
  }
  if (open_sessions == 0) return delete_runtime(world, true);
  retired_runtime = world;
}

void implement_sessions(CallTable& table) {
  set<Call::Session_init>(table, init_session);
  set<Call::Session_finalize>(table, finalize_session);
}

}  // namespace pinion::mpi::PINION_ABI
