// How each implementation of MPI behaves, whichever ABI it is used through. An ABI adapter takes in
// the names of one of these namespaces.
#pragma once

#include <cstddef>
#include <cstdint>

namespace pinion::mpi {

namespace mpich_behaviour {

// The private part of a status.
struct StatusOutcome {
  void set(size_t size, bool was_cancelled) {
    bytes_low = static_cast<uint32_t>(size);
    bytes_high_and_cancelled = static_cast<uint32_t>(size >> 32) << 1 | (was_cancelled ? 1 : 0);
  }
  size_t size() const { return size_t{bytes_high_and_cancelled >> 1} << 32 | bytes_low; }
  bool is_cancelled() const { return (bytes_high_and_cancelled & 1) != 0; }

  uint32_t bytes_low;
  uint32_t bytes_high_and_cancelled;
};

// A communicator without a handler of its own uses that of MPI_COMM_SELF or MPI_COMM_WORLD.
constexpr bool kHandlersFallBack = true;
// MPI_Alltoallv sends no message for an empty block.
constexpr bool kSkipsEmptyBlocks = true;
// Whether MPI_Type_get_contents returns a new copy of each derived member, and not its handle.
constexpr bool kCopiesMemberTypes = false;

// It makes Pinion's private communicator, by traffic apart from the program's messages and
// collectives. The tag is one that every MPI accepts and that a program is unlikely to give the
// same call.
constexpr const char* kPrivateCommFunction = "PMPI_Comm_create_group";
constexpr int kPrivateCommTag = 28777;

}  // namespace mpich_behaviour

namespace openmpi_behaviour {

constexpr bool kHandlersFallBack = false;
constexpr bool kSkipsEmptyBlocks = false;
constexpr bool kCopiesMemberTypes = true;

// MPI_Comm_create_group sends on the parent with the caller's tag, where a wildcard receive of the
// program would take it. No receive can match a negative tag, which only the internal function
// accepts. That takes Open MPI's own handles, so Pinion cannot serve it through the standard ABI.
constexpr const char* kPrivateCommFunction = "ompi_comm_create_group";
constexpr int kPrivateCommTag = -3;

}  // namespace openmpi_behaviour

}  // namespace pinion::mpi
