// The ABI that MPICH, MVAPICH and Intel MPI share. tests/programs/adapter.cc checks it against
// mpi.h.
#pragma once

#include <cstddef>
#include <cstdint>

#include "interpose/mpi/abi/combiners.h"
#include "interpose/mpi/abi/implementations.h"
#include "interpose/mpi/abi/native_library.h"

namespace pinion::mpi::mpich {

using namespace mpich_behaviour;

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
  void set_outcome(size_t size, bool was_cancelled) { outcome.set(size, was_cancelled); }
  size_t size() const { return outcome.size(); }
  bool is_cancelled() const { return outcome.is_cancelled(); }

  StatusOutcome outcome;
  int source;
  int tag;
  int error;
};

inline Status* status_ignore() { return reinterpret_cast<Status*>(1); }

constexpr const char* kAbiName = "MPICH";
// Whether the handles and error codes in the MPIX_ extensions are known.
constexpr bool kHasExtensions = true;
constexpr int kAnySource = -2;
constexpr int kProcNull = -1;
constexpr int kRoot = -3;
constexpr uintptr_t kInPlace = -1;
constexpr int kGraph = 1;
constexpr int kCartesian = 2;
constexpr int kAnyTag = -1;
constexpr uintptr_t kAutomaticBuffer = -2;
constexpr int kThreadMultiple = 3;
constexpr int kDistributedGraph = 3;
constexpr int kTagUpperBoundKey = 0x64400001;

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
constexpr auto kCombinerOrder = kOlderCombinerOrder;
constexpr int kOrderC = 56;
constexpr int kDistributeBlock = 121;
constexpr int kDistributeNone = 123;
constexpr int kDefaultDistribution = -49767;

// For the entries of predefined.h.
template <class Handle>
Handle predefined(const NativeLibrary&, const char* /*symbol*/, unsigned value,
                  uintptr_t /*standard*/) {
  return static_cast<Handle>(value);
}

struct Handles {
  Handles() = default;
  explicit Handles(const NativeLibrary&) {}

  static constexpr Comm world{0x44000000};
  static constexpr Comm self{0x44000001};
  static constexpr Comm no_comm{0x04000000};
  static constexpr Datatype byte{0x4c00010d};
  static constexpr Datatype no_type{0x0c000000};
  static constexpr RequestHandle no_request{0x2c000000};
  static constexpr MessageHandle no_message{0x2c000000};
  static constexpr Info no_info{0x1c000000};
  static constexpr Op no_op{0x5800000e};
  static constexpr Errhandler errors_are_fatal{0x54000000};
  static constexpr Errhandler errors_return{0x54000001};
  static constexpr Errhandler errors_abort{0x54000003};
};

}  // namespace pinion::mpi::mpich
