#include "interpose/mpi/runtime/runtime.h"

#include <numeric>

#include "check/checking.h"
#include "check/page_audit.h"
#include "interpose/process.h"
#include "transport/collectives/runner.h"

namespace pinion::mpi::PINION_ABI {
namespace {

int find_largest_tag() {
  constexpr int kLeastAllowed = 32767;
  const int* value = nullptr;
  int found = 0;
  native.Comm_get_attr(native.world, kTagUpperBoundKey, &value, &found);
  return found != 0 ? *value : kLeastAllowed;
}

// Only one domain of a process can have witnesses, so a local runtime does without.
cache::MemoryDomain memory_for(Runtime::Model model) {
  if (model == Runtime::Model::kLocal) return cache::MemoryDomain(process().pool);
  Userfaultfd use = process().options.userfaultfd;
  if (use == Userfaultfd::kAuto && process().driver.rules_out_hmm()) use = Userfaultfd::kOn;
  return {process().pool, process().options.dereg, use};
}

Runtime::CollectiveSettings agree_on_collectives(transport::Bootstrap& bootstrap) {
  using Settings = Runtime::CollectiveSettings;
  const auto all =
      bootstrap.gather(Settings{process().options.collectives, process().driver.may_come()});
  const bool may_use_gpus = std::ranges::any_of(all, &Settings::may_use_gpus);
  for (const CollectiveScope least : {CollectiveScope::kHost, CollectiveScope::kNode}) {
    if (std::ranges::count(all, least, &Settings::scope) > 0) return {least, may_use_gpus};
  }
  return {CollectiveScope::kAll, may_use_gpus};
}

std::string describe_routes(const transport::Fabric& fabric,
                            std::span<const transport::Peer> everyone) {
  if (fabric.connects(everyone)) return "carried";
  const size_t reached = fabric.count_reached(everyone);
  if (reached == 0) return "forwarded (neither shared memory nor RDMA reaches another rank)";
  return "carried to " + std::to_string(reached) + " of the " +
         std::to_string(everyone.size() - 1) + " other ranks, and forwarded to the rest";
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
      collectives(agree_on_collectives(bootstrap)),
      memory([kind] { return memory_for(kind); }),
      fabric(bootstrap, options_for(kind), memory.unguarded(),
             [](int local_rank) { return process().driver.likely_gpu(local_rank); }),
      has_native_routes(std::ranges::count(fabric.routes(), nullptr) > 0),
      presence(fabric.presence()),
      wait_policy(process().options.wait, fabric.crowding(), native_settings),
      devices(driver, process().pool),
      engine([this] {
        const auto may_have = [this](uint64_t context, transport::Peer peer) PINION_NEEDS_LOCK {
          return communicators->may_have(context, peer);
        };
        return transport::Engine(fabric.routes(), devices, presence, native_settings.buffering,
                                 may_have);
      }),
      datatypes(private_comm),
      notes(fabric.notes()) {
  if (model == Model::kLocal) return;
  native.largest_tag = find_largest_tag();
  add_predefined_communicators(bootstrap.ranks);
  start_caches();
}

void Runtime::add_predefined_communicators(int ranks) {
  std::vector<transport::Peer> everyone(ranks);
  std::iota(everyone.begin(), everyone.end(), 0);
  notes.emplace_back("MPI_COMM_WORLD", describe_routes(fabric, everyone));
  add_communicator(native.world, Communicators::kWorldContext, rank, std::move(everyone));
  add_communicator(native.self, communicators.unguarded().fresh_context(rank), 0, {rank});
}

void Runtime::start_caches() {
  cache::MemoryDomain& domain = memory.unguarded();
  notes.emplace_back("witnesses", domain.conclude_start());
  cache::RegistrationCache* cache = domain.host_cache();
  if (cache == nullptr) return;
  cache->trace_limits();
  if (check::is_running()) cache->set_auditor(std::make_unique<check::PageAudit>());
  release_collector.emplace(domain);
}

cache::MemoryType Runtime::classify_slowly(uintptr_t address) {
  cuda::Gpu* gpu = driver.gpu();
  if (gpu == nullptr) return {};
  const EngineGuard guard;
  return memory->classify(address, *gpu);
}

void Runtime::finish_delivery(const transport::Transfer& receive) {
  for (bool more = true; more;) {
    const EngineGuard guard;
    more = engine->is_delivering(receive);
    if (more) engine->progress();
  }
}

void Runtime::add_communicator(Comm comm, uint64_t context, int own_rank,
                               std::vector<transport::Peer> members) {
  const bool connected = fabric.connects(members);
  const bool carried = connected || fabric.connects_any(members);
  const Lanes lanes = connected                           ? Lanes::kToAll
                      : fabric.count_reached(members) > 0 ? Lanes::kToSome
                                                          : Lanes::kToNone;
  const bool runs_collectives =
      members.size() > 1 && collectives.scope != CollectiveScope::kHost &&
      (collectives.scope == CollectiveScope::kAll ? connected : fabric.share_memory(members));
  const EngineGuard guard;
  communicators->add(comm,
                     {context, own_rank, carried, lanes, runs_collectives, std::move(members)});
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
  Comm released = private_comm.exchange(successor);
  // With a session open, another thread may be in a call that uses the communicator or the key.
  if (successor != native.world) return;
  datatypes.free_key();
  native.run<Call::Comm_free>(&released);
}

void Runtime::look_for_revocations(Clock::time_point now) {
  if (native.is_revoked == nullptr || now < next_look_for_revocations_) return;
  // A look asks about every communicator, so with many it comes less often.
  const auto period = std::chrono::microseconds(std::max<size_t>(1000, communicators->size()));
  next_look_for_revocations_ = now + period;
  for (const uint64_t context : communicators->revoked_contexts()) revoke(context);
}

void Runtime::revoke(uint64_t context) {
  engine->revoke(context);
  engine->revoke(transport::collectives::Team::context_for(context));
}

}  // namespace pinion::mpi::PINION_ABI
