// The ABI that MPICH, MVAPICH and Intel MPI share. tests/programs/adapter.cc checks it against
// mpi.h.
#pragma once

#include <cstddef>
#include <cstdint>

#include "interpose/mpi/abi/native_library.h"

namespace pinion::mpi::mpich {

enum class Comm : int {};
enum class Datatype : int {};
enum class RequestHandle : int {};
enum class MessageHandle : int {};
enum class Group : int {};
enum class Info : int {};
enum class Errhandler : int {};
enum class Op : int {};
enum class Win : int {};
enum class Session : int {};

struct Status {
  void set_outcome(size_t size, bool was_cancelled) {
    bytes_low = static_cast<uint32_t>(size);
    bytes_high_and_cancelled = static_cast<uint32_t>(size >> 32) << 1 | (was_cancelled ? 1 : 0);
  }
  size_t size() const { return size_t{bytes_high_and_cancelled >> 1} << 32 | bytes_low; }
  bool is_cancelled() const { return (bytes_high_and_cancelled & 1) != 0; }

  uint32_t bytes_low;
  uint32_t bytes_high_and_cancelled;
  int source;
  int tag;
  int error;
};

inline Status* status_ignore() { return reinterpret_cast<Status*>(1); }

constexpr const char* kAbiName = "MPICH";
constexpr int kAnySource = -2;
constexpr int kProcNull = -1;
constexpr int kRoot = -3;
constexpr uintptr_t kInPlace = -1;
constexpr int kGraph = 1;
constexpr int kCartesian = 2;
constexpr int kTagUpperBoundKey = 0x64400001;

// A communicator without a handler of its own uses that of MPI_COMM_SELF or MPI_COMM_WORLD.
constexpr bool kHandlersFallBack = true;
// MPI_Alltoallv sends no message for an empty block.
constexpr bool kSkipsEmptyBlocks = true;
// Whether MPI_Type_get_contents returns a new copy of each derived member, and not its handle.
constexpr bool kCopiesMemberTypes = false;

constexpr int kErrArg = 12;
constexpr int kErrTruncate = 14;
constexpr int kErrOther = 15;
constexpr int kErrRequest = 19;
constexpr int kErrInStatus = 17;
constexpr int kErrPending = 18;
constexpr int kErrBase = 46;
constexpr int kErrNoMem = 34;
constexpr int kErrUnsupported = 44;
constexpr int kErrRevoked = 103;

constexpr int kCombinerNamed = 1;
constexpr int kOrderC = 56;
constexpr int kDistributeBlock = 121;
constexpr int kDistributeNone = 123;
constexpr int kDefaultDistribution = -49767;

// It makes Pinion's private communicator, by traffic apart from the program's messages and
// collectives. The tag is one that every MPI accepts and that a program is unlikely to give the
// same call.
constexpr const char* kPrivateCommFunction = "PMPI_Comm_create_group";
constexpr int kPrivateCommTag = 28777;

// For the entries of predefined.h.
template <class Handle>
Handle predefined(const NativeLibrary&, const char* /*symbol*/, int value) {
  return Handle{value};
}

struct Handles {
  Handles() = default;
  explicit Handles(const NativeLibrary&) {}

  static constexpr Comm world{0x44000000};
  static constexpr Comm self{0x44000001};
  static constexpr Comm no_comm{0x04000000};
  static constexpr Datatype byte{0x4c00010d};
  static constexpr RequestHandle no_request{0x2c000000};
  static constexpr MessageHandle no_message{0x2c000000};
  static constexpr Info no_info{0x1c000000};
  static constexpr Op no_op{0x5800000e};
  static constexpr Errhandler errors_are_fatal{0x54000000};
  static constexpr Errhandler errors_return{0x54000001};
  static constexpr Errhandler errors_abort{0x54000003};
};

}  // namespace pinion::mpi::mpich
