#include "tools/pinion/verify/world.h"

#include <unistd.h>

#include <algorithm>
#include <set>

#include "base/system.h"
#include "interpose/mpi/abi/mpich.h"
#include "interpose/mpi/abi/openmpi.h"
#include "interpose/mpi/abi/standard.h"

namespace pinion::verify {

Result<World> World::join(const std::string& library) {
  if (dlopen(library.c_str(), RTLD_LAZY | RTLD_GLOBAL) == nullptr) return Failure{dlerror()};
  const auto native = mpi::NativeLibrary::find();
  World world;
#define PINION_TAKE_ABI(abi)                                                                      \
  world.comm = word(mpi::abi::Handles(*native).world);                                            \
  world.byte = word(mpi::abi::Handles(*native).byte);                                             \
  world.no_info = word(mpi::abi::Handles(*native).no_info);                                       \
  world.integer =                                                                                 \
      word(mpi::abi::predefined<mpi::abi::Datatype>(*native, "ompi_mpi_int", 0x4c000405, 0x209)); \
  world.add =                                                                                     \
      word(mpi::abi::predefined<mpi::abi::Op>(*native, "ompi_mpi_op_sum", 0x58000003, 0x21));     \
  world.no_status = word(mpi::abi::status_ignore());                                              \
  world.any_source = mpi::abi::kAnySource;                                                        \
  world.handle_size = sizeof(mpi::abi::RequestHandle)
  switch (native ? native->abi() : mpi::Abi::kUnknown) {
    case mpi::Abi::kOpenMpi: PINION_TAKE_ABI(openmpi); break;
    case mpi::Abi::kMpich: PINION_TAKE_ABI(mpich); break;
    case mpi::Abi::kStandard: PINION_TAKE_ABI(standard); break;
    case mpi::Abi::kUnknown: return Failure{library + " has an unknown ABI"};
  }
#undef PINION_TAKE_ABI

  call("MPI_Init", nullptr, nullptr);
  call("MPI_Comm_rank", world.comm, &world.rank);
  call("MPI_Comm_size", world.comm, &world.size);
  const uint64_t node =
      std::hash<std::string>()(read_short_file("/proc/sys/kernel/random/boot_id"));
  world.nodes.resize(world.size);
  call("MPI_Allgather", &node, sizeof node, world.byte, world.nodes.data(), sizeof node, world.byte,
       world.comm);
  return world;
}

// Ranks are usually placed in blocks or in turns.
std::vector<int> World::distances() const {
  const int per_node = std::ranges::count(nodes, nodes[0]);
  std::set<int> found = {1, per_node % size, node_count() % size};
  found.erase(0);
  return {found.begin(), found.end()};
}

int World::node_count() const { return std::set(nodes.begin(), nodes.end()).size(); }

int World::local_rank() const {
  return std::count(nodes.begin(), nodes.begin() + rank, nodes[rank]);
}

void World::shift(int distance, const void* out, void* in, int bytes) const {
  call("MPI_Sendrecv", out, bytes, byte, beside(distance), 0, in, bytes, byte, beside(-distance), 0,
       comm, no_status);
}

int World::sum(int value) const {
  int total = 0;
  call("MPI_Allreduce", &value, &total, 1, integer, add, comm);
  return total;
}

void World::rest() const {
  Handle request = 0;
  call("MPI_Ibarrier", comm, &request);
  for (int done = 0;; usleep(2000)) {
    call("MPI_Test", &request, &done, no_status);
    if (done != 0) return;
  }
}

}  // namespace pinion::verify
