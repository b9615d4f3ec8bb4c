#include "interpose/mpi/logic/runtime.h"

#include <numeric>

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

bool has_concurrent_callers() {
  int level = 0;
  host.Query_thread(&level);
  // MPI_Alloc_mem is safe from any thread at every level, and in this mode it takes the lock.
  return level == kThreadMultiple || process().options.alloc_mem == AllocMem::kRegister;
}

Options without_lanes() {
  Options options = process().options;
  options.lanes = {.automatic = false, .shm = false, .verbs = false};
  return options;
}

}  // namespace

Runtime::Runtime(transport::Exchange& exchange, Comm job_comm, Model kind)
    : private_comm(job_comm),
      rank(exchange.rank),
      largest_tag(kind == Model::kWorld ? find_largest_tag() : 0),
      lock(kind != Model::kWorld || has_concurrent_callers()),
      model(kind),
      watcher(kind == Model::kWorld ? std::optional<cache::HostWatcher>(
                                          std::in_place, process().pool, process().options.dereg)
                                    : std::nullopt),
      fabric(exchange, kind == Model::kWorld ? process().options : without_lanes(),
             watcher ? &*watcher : nullptr),
      crowded(fabric.crowded()),
      devices(process().driver, process().pool),
      engine(fabric.routes(), devices,
             [this](uint64_t context, transport::Peer peer) {
               return communicators.may_have(context, peer);
             }),
      datatypes(lock, private_comm),
      requests(lock, private_comm),
      matched_messages(lock, private_comm, rank),
      notes(fabric.notes()) {
  if (model == Model::kSessions) return;
  std::vector<transport::Peer> everyone(exchange.ranks);
  std::iota(everyone.begin(), everyone.end(), 0);
  notes.emplace_back("MPI_COMM_WORLD", fabric.connects(everyone)
                                           ? "carried"
                                           : "forwarded (not every pair of ranks has a lane)");
  add_communicator(host.world, Communicators::kWorldContext, rank, std::move(everyone));
  add_communicator(host.self, communicators.fresh_context(rank), 0, {rank});

  notes.emplace_back("witnesses", watcher->describe());
  if (const cache::RegistrationCache* cache = fabric.registration_cache()) {
    cache->trace_limits();
  } else {
    notes.back().second += ", but no lane registers any";
    watcher.reset();
  }
  if (fabric.connects(std::array{rank}) &&
      !progress_thread.emplace(engine, lock, inside_host).started()) {
    log(LogLevel::kError, "rank %d cannot start its progress thread, and may stall", rank);
  }
}

// A process has one watcher at most, so the sessions do without.
cache::MemoryType Runtime::classify_slowly(uintptr_t address) {
  cuda::Gpu* gpu = process().driver.gpu();
  if (gpu == nullptr) return {};
  if (model == Model::kSessions) return gpu->query(address);
  const std::lock_guard guard(lock);
  if (!watcher) watcher.emplace(process().pool, process().options.dereg);
  return memory_types.classify(address, *gpu, *watcher, fabric.registration_cache());
}

void Runtime::add_communicator(Comm comm, uint64_t context, int own_rank,
                               std::vector<transport::Peer> members) {
  const bool carried = fabric.connects(members);
  const std::lock_guard guard(lock);
  communicators.add(comm, {context, own_rank, carried, std::move(members)});
}

void Runtime::release_host_objects() {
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
