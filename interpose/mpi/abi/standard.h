// The standard ABI of MPI 5, with MPICH behind it. tests/programs/adapter.cc checks it against
// mpi.h.
#pragma once

#include <cstddef>
#include <cstdint>

#include "interpose/mpi/abi/combiners.h"
#include "interpose/mpi/abi/implementations.h"
#include "interpose/mpi/abi/native_library.h"

namespace pinion::mpi::standard {

using namespace mpich_behaviour;

enum class Comm : uintptr_t {};
enum class Datatype : uintptr_t {};
enum class RequestHandle : uintptr_t {};
enum class MessageHandle : uintptr_t {};
enum class Group : uintptr_t {};
enum class Info : uintptr_t {};
enum class Errhandler : uintptr_t {};
enum class Op : uintptr_t {};
enum class Win : uintptr_t {};
enum class Session : uintptr_t {};

// The standard leaves the last five integers to the implementation. So MPI_Init makes sure that
// they are used in this way (native/quirks.h).
struct Status {
  void set_outcome(size_t size, bool was_cancelled) { outcome.set(size, was_cancelled); }
  size_t size() const { return outcome.size(); }
  bool is_cancelled() const { return outcome.is_cancelled(); }

  int source;
  int tag;
  int error;
  StatusOutcome outcome;
  std::array<int, 3> unused;
};

inline Status* status_ignore() { return nullptr; }

constexpr const char* kAbiName = "standard";
constexpr bool kHasExtensions = false;
constexpr int kAnySource = -1;
constexpr int kAnyTag = -2;
constexpr int kProcNull = -3;
constexpr int kRoot = -4;
constexpr uintptr_t kInPlace = 1;
constexpr uintptr_t kAutomaticBuffer = 2;
constexpr int kThreadMultiple = 4096;
constexpr int kCartesian = 211;
constexpr int kGraph = 212;
constexpr int kDistributedGraph = 213;
constexpr int kTagUpperBoundKey = 501;

constexpr int kErrArg = 13;
constexpr int kErrTruncate = 15;
constexpr int kErrOther = 16;
constexpr int kErrRequest = 7;
constexpr int kErrInStatus = 19;
constexpr int kErrPending = 18;
constexpr int kErrBase = 24;
constexpr int kErrNoMem = 39;
constexpr int kErrUnsupported = 55;
constexpr int kErrRevoked = kErrOther;  // Revocation is an extension.

constexpr int kCombinerNamed = 101;
constexpr auto kCombinerOrder = [] {
  using enum Combiner;
  return std::array{kNamed,    kDup,          kContiguous,    kVector,  kHvector,   kIndexed,
                    kHindexed, kIndexedBlock, kHindexedBlock, kStruct,  kSubarray,  kDarray,
                    kF90Real,  kF90Complex,   kF90Integer,    kResized, kValueIndex};
}();
constexpr int kOrderC = 12;
constexpr int kDistributeNone = 16;
constexpr int kDistributeBlock = 17;
constexpr int kDefaultDistribution = 19;

// For the entries of predefined.h.
template <class Handle>
Handle predefined(const NativeLibrary&, const char* /*symbol*/, unsigned /*mpich*/,
                  uintptr_t value) {
  return Handle{value};
}

struct Handles {
  Handles() = default;
  explicit Handles(const NativeLibrary&) {}

  static constexpr Comm world{0x101};
  static constexpr Comm self{0x102};
  static constexpr Comm no_comm{0x100};
  static constexpr Datatype byte{0x247};
  static constexpr Datatype no_type{0x200};
  static constexpr RequestHandle no_request{0x180};
  static constexpr MessageHandle no_message{0x128};
  static constexpr Info no_info{0x130};
  static constexpr Op no_op{0x3d};
  static constexpr Errhandler errors_are_fatal{0x141};
  static constexpr Errhandler errors_abort{0x142};
  static constexpr Errhandler errors_return{0x143};
};

}  // namespace pinion::mpi::standard
