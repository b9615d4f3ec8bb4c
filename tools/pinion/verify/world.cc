#include "tools/pinion/verify/world.h"

#include <unistd.h>

#include <algorithm>
#include <set>

#include "base/system.h"
#include "interpose/mpi/abi/mpich.h"
#include "interpose/mpi/abi/openmpi.h"

namespace pinion::verify {

Result<World> World::join(const std::string& library, bool is_open_mpi) {
  if (dlopen(library.c_str(), RTLD_LAZY | RTLD_GLOBAL) == nullptr) return Failure{dlerror()};
  const auto handle = [&](const char* symbol, auto mpich_value) {
    return is_open_mpi ? word(dlsym(RTLD_DEFAULT, symbol)) : word(mpich_value);
  };
  World world;
  world.comm = handle("ompi_mpi_comm_world", mpi::mpich::Handles::world);
  world.byte = handle("ompi_mpi_byte", mpi::mpich::Handles::byte);
  world.no_info = handle("ompi_mpi_info_null", mpi::mpich::Handles::no_info);
  world.integer = handle("ompi_mpi_int", 0x4c000405);
  world.add = handle("ompi_mpi_op_sum", 0x58000003);
  world.no_status =
      is_open_mpi ? word(mpi::openmpi::status_ignore()) : word(mpi::mpich::status_ignore());
  world.any_source = is_open_mpi ? mpi::openmpi::kAnySource : mpi::mpich::kAnySource;
  world.handle_size =
      is_open_mpi ? sizeof(mpi::openmpi::RequestHandle) : sizeof(mpi::mpich::RequestHandle);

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
