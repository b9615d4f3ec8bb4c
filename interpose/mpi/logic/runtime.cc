#include "interpose/mpi/logic/runtime.h"

#include <numeric>

#include "check/page_audit.h"
#include "check/releases.h"
#include "interpose/mpi/process.h"

namespace pinion::mpi::PINION_ABI {
namespace {

int find_largest_tag() {
  constexpr int kLeastAllowed = 32767;
  const int* value = nullptr;
  int found = 0;
  host.Comm_get_attr(host.world, kTagUpperBoundKey, &value, &found);
  return found != 0 ? *value : kLeastAllowed;
}

bool is_thread_multiple() {
  int level = 0;
  host.Query_thread(&level);
  return level == kThreadMultiple;
}

// A process has one watcher at most, so the sessions do without.
std::optional<cache::HostWatcher> watcher_for(Runtime::Model model) {
  if (model == Runtime::Model::kSessions) return std::nullopt;
  return std::optional<cache::HostWatcher>(std::in_place, process().pool, process().options.dereg);
}

// The sessions have no lane.
Options options_for(Runtime::Model model) {
  Options options = process().options;
  if (model == Runtime::Model::kSessions) {
    options.lanes = {.automatic = false, .shm = false, .verbs = false};
  }
  return options;
}

}  // namespace

Runtime::Runtime(transport::Exchange& exchange, Comm job_comm, Model kind)
    : private_comm(job_comm),
      rank(exchange.rank),
      threaded(kind != Model::kWorld || is_thread_multiple()),
      driver(process().driver),
      // MPI_Alloc_mem is safe from any thread at every level, and in this mode it takes the lock.
      lock(threaded || process().options.alloc_mem == AllocMem::kRegister),
      model(kind),
      watcher(watcher_for(kind)),
      fabric(exchange, options_for(kind), watcher ? &*watcher : nullptr),
      crowded(fabric.crowded()),
      devices(driver, process().pool),
      engine(fabric.routes(), devices,
             [this](uint64_t context, transport::Peer peer) {
               return communicators.may_have(context, peer);
             }),
      datatypes(lock, private_comm),
      requests(lock, private_comm),
      matched_messages(lock, private_comm, rank),
      notes(fabric.notes()) {
  if (model == Model::kSessions) return;
  host.largest_tag = find_largest_tag();
  if (!check::is_running()) requests.make_sent_request();  // The checks tell sends by handle.
  reductions.emplace(datatypes);
  add_predefined_communicators(exchange.ranks);
  settle_watcher();
  if (fabric.connects(std::array{rank}) &&
      !progress_thread.emplace(engine, lock, inside_host).started()) {
    log(LogLevel::kError, "rank %d cannot start its progress thread, and may stall", rank);
  }
}

void Runtime::add_predefined_communicators(int ranks) {
  std::vector<transport::Peer> everyone(ranks);
  std::iota(everyone.begin(), everyone.end(), 0);
  notes.emplace_back("MPI_COMM_WORLD", fabric.connects(everyone)
                                           ? "carried"
                                           : "forwarded (not every pair of ranks has a lane)");
  add_communicator(host.world, Communicators::kWorldContext, rank, std::move(everyone));
  add_communicator(host.self, communicators.fresh_context(rank), 0, {rank});
}

// Without a lane that registers there is no cache, and the watcher goes.
void Runtime::settle_watcher() {
  notes.emplace_back("witnesses", watcher->describe());
  if (cache::RegistrationCache* cache = fabric.registration_cache()) {
    cache->trace_limits();
    if (check::is_running()) cache->submit_to(std::make_unique<check::PageAudit>());
  } else {
    notes.back().second += ", but no lane registers any";
    watcher.reset();
  }
}

cache::MemoryType Runtime::classify_slowly(uintptr_t address) {
  cuda::Gpu* gpu = driver.gpu();
  if (gpu == nullptr) return {};
  if (model == Model::kSessions) return gpu->query(address);
  const std::lock_guard guard(lock);
  if (!watcher) watcher.emplace(process().pool, process().options.dereg);
  return memory_types.classify(address, *gpu, *watcher, fabric.registration_cache());
}

void Runtime::add_communicator(Comm comm, uint64_t context, int own_rank,
                               std::vector<transport::Peer> members) {
  const bool carried = fabric.connects(members);
  const bool runs_collectives = members.size() > 1 && fabric.share_memory(members);
  const std::lock_guard guard(lock);
  communicators.add(comm, {context, own_rank, carried, runs_collectives, std::move(members)});
}

// A duplicate would run the program's callbacks.
Comm Runtime::private_self() {
  std::call_once(made_private_self_, [this] {
    host.run<Call::Comm_split>(host.self, 0, 0, &private_self_);
    host.Comm_set_errhandler(private_self_, host.errors_return);
  });
  return private_self_;
}

void Runtime::release_host_objects() {
  if (private_self_ != host.no_comm) host.run<Call::Comm_free>(&private_self_);
  requests.free_spare_handles();
  matched_messages.free_spare_handles();
  datatypes.free_key();
  host.run<Call::Comm_free>(&private_comm);
  private_comm = host.world;  // For the callbacks that the host runs later still.
}

// The host makes progress before it says that there is no such message.
void Runtime::give_host_a_turn() const {
  int found = 0;
  host.run<Call::Iprobe>(rank, kUnusedTag, private_comm, &found, status_ignore());
}

}  // namespace pinion::mpi::PINION_ABI
