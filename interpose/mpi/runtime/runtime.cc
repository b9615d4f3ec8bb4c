#include "interpose/mpi/runtime/runtime.h"

#include <numeric>

#include "check/checking.h"
#include "check/page_audit.h"
#include "interpose/process.h"
#include "transport/collectives/team.h"

namespace pinion::mpi::PINION_ABI {
namespace {

int find_largest_tag() {
  constexpr int kLeastAllowed = 32767;
  const int* value = nullptr;
  int found = 0;
  native.Comm_get_attr(native.world, kTagUpperBoundKey, &value, &found);
  return found != 0 ? *value : kLeastAllowed;
}

// A process has one watcher at most, so a local runtime does without.
std::optional<cache::HostWatcher> watcher_for(Runtime::Model model) {
  if (model == Runtime::Model::kLocal) return std::nullopt;
  Userfaultfd use = process().options.userfaultfd;
  if (use == Userfaultfd::kAuto && process().driver.rules_out_hmm()) use = Userfaultfd::kOn;
  return std::make_optional<cache::HostWatcher>(process().pool, process().options.dereg, use);
}

Options options_for(Runtime::Model model) {
  Options options = process().options;
  if (model == Runtime::Model::kLocal) {
    options.lanes = {.automatic = false, .shm = false, .verbs = false};
  }
  return options;
}

}  // namespace

Runtime::Runtime(transport::Bootstrap& bootstrap, Comm job_comm, Model kind)
    : private_comm(job_comm),
      rank(bootstrap.rank),
      driver(process().driver),
      native_settings(NativeSettings::read()),
      model(kind),
      watcher(watcher_for(kind)),
      fabric(bootstrap, options_for(kind), watcher ? &*watcher : nullptr),
      presence(fabric.presence()),
      wait_policy(process().options.wait, fabric.crowding(), native_settings),
      devices(driver, process().pool),
      engine(fabric.routes(), devices, presence, native_settings.buffering,
             [this](uint64_t context, transport::Peer peer) {
               return communicators.may_have(context, peer);
             }),
      datatypes(lock, private_comm),
      requests(lock, private_comm),
      matched_messages(lock, private_comm, rank),
      notes(fabric.notes()) {
  if (model == Model::kLocal) return;
  native.largest_tag = find_largest_tag();
  if (!check::is_running()) requests.make_sent_request();  // The checks tell sends by handle.
  reductions.emplace(datatypes);
  add_predefined_communicators(bootstrap.ranks);
  settle_watcher();
  if (auto* cache = fabric.registration_cache()) release_collector.emplace(*cache, lock);
}

void Runtime::add_predefined_communicators(int ranks) {
  std::vector<transport::Peer> everyone(ranks);
  std::iota(everyone.begin(), everyone.end(), 0);
  notes.emplace_back("MPI_COMM_WORLD", fabric.connects(everyone)
                                           ? "carried"
                                           : "forwarded (not every pair of ranks has a lane)");
  add_communicator(native.world, Communicators::kWorldContext, rank, std::move(everyone));
  add_communicator(native.self, communicators.fresh_context(rank), 0, {rank});
}

// Without a lane that registers there is no cache, and the watcher goes.
void Runtime::settle_watcher() {
  notes.emplace_back("witnesses", watcher->describe());
  if (cache::RegistrationCache* cache = fabric.registration_cache()) {
    cache->trace_limits();
    if (check::is_running()) cache->set_auditor(std::make_unique<check::PageAudit>());
  } else {
    notes.back().second += ", but no lane registers any";
    watcher.reset();
  }
}

cache::MemoryType Runtime::classify_slowly(uintptr_t address) {
  cuda::Gpu* gpu = driver.gpu();
  if (gpu == nullptr) return {};
  if (model == Model::kLocal) return gpu->query(address);
  const std::lock_guard guard(lock);
  if (!watcher) watcher.emplace(process().pool, Dereg::kEager, Userfaultfd::kOff);
  return memory_types.classify(address, *gpu, *watcher, fabric.registration_cache());
}

void Runtime::add_communicator(Comm comm, uint64_t context, int own_rank,
                               std::vector<transport::Peer> members) {
  const bool carried = fabric.connects(members);
  const bool runs_collectives = members.size() > 1 && fabric.share_memory(members);
  const std::lock_guard guard(lock);
  communicators.add(comm, {context, own_rank, carried, runs_collectives, std::move(members)});
}

// MPI_Comm_split, since MPI_Comm_dup would run the program's attribute copy callbacks.
Comm Runtime::private_self() {
  std::call_once(made_private_self_, [this] {
    native.ask<Call::Comm_split>(native.self, 0, 0, &private_self_);
    native.ask<Call::Comm_set_errhandler>(private_self_, native.errors_return);
  });
  return private_self_;
}

void Runtime::release_native_objects(Comm successor) {
  if (private_self_ != native.no_comm) native.run<Call::Comm_free>(&private_self_);
  requests.free_spare_handles();
  matched_messages.free_spare_handles();
  datatypes.free_key();
  Comm released = std::exchange(private_comm, successor);
  // With a session open, another thread may be in a call on it.
  if (successor == native.world) native.run<Call::Comm_free>(&released);
}

void Runtime::look_for_revocations(Clock::time_point now) {
  if (native.is_revoked == nullptr || now < next_look_for_revocations_) return;
  next_look_for_revocations_ = now + std::chrono::milliseconds(1);
  communicators.for_each_revoked([this](uint64_t context) { revoke(context); });
}

void Runtime::revoke(uint64_t context) {
  engine.revoke(context);
  engine.revoke(transport::collectives::Team::context_for(context));
}

}  // namespace pinion::mpi::PINION_ABI
