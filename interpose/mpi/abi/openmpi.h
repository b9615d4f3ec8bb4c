// The ABI of Open MPI 4 and 5. tests/programs/adapter.cc checks it against mpi.h.
#pragma once

#include <cstddef>
#include <cstdint>

#include "interpose/mpi/abi/combiners.h"
#include "interpose/mpi/abi/implementations.h"
#include "interpose/mpi/abi/native_library.h"

namespace pinion::mpi::openmpi {

using namespace openmpi_behaviour;

using Comm = struct CommObject*;
using Datatype = struct DatatypeObject*;
using RequestHandle = struct RequestObject*;
using MessageHandle = struct MessageObject*;
using Group = struct GroupObject*;
using Info = struct InfoObject*;
using Errhandler = struct ErrhandlerObject*;
using Op = struct OpObject*;
using Win = struct WinObject*;
using Session = struct SessionObject*;

struct Status {
  void set_outcome(size_t size, bool was_cancelled) {
    bytes = size;
    cancelled = was_cancelled ? 1 : 0;
  }
  size_t size() const { return bytes; }
  bool is_cancelled() const { return cancelled != 0; }

  int source;
  int tag;
  int error;
  int cancelled;
  size_t bytes;
};

inline Status* status_ignore() { return nullptr; }

constexpr const char* kAbiName = "Open MPI";
constexpr bool kHasExtensions = true;
constexpr int kAnySource = -1;
constexpr int kProcNull = -2;
constexpr int kRoot = -4;
constexpr uintptr_t kInPlace = 1;
constexpr int kCartesian = 1;
constexpr int kGraph = 2;
constexpr int kAnyTag = -1;
constexpr uintptr_t kAutomaticBuffer = -2;
constexpr int kThreadMultiple = 3;
constexpr int kDistributedGraph = 3;
constexpr int kTagUpperBoundKey = 0;

constexpr int kErrArg = 13;
constexpr int kErrTruncate = 15;
constexpr int kErrOther = 16;
constexpr int kErrRequest = 7;
constexpr int kErrInStatus = 18;
constexpr int kErrPending = 19;
constexpr int kErrBase = 24;
constexpr int kErrNoMem = 39;
constexpr int kErrUnsupported = 52;
constexpr int kErrRevoked = 77;

constexpr int kCombinerNamed = 0;
constexpr auto kCombinerOrder = kOlderCombinerOrder;
constexpr int kOrderC = 0;
constexpr int kDistributeBlock = 0;
constexpr int kDistributeNone = 2;
constexpr int kDefaultDistribution = -1;

// For the entries of predefined.h. Null if this build of the library lacks it.
template <class Handle>
Handle predefined(const NativeLibrary& library, const char* symbol, unsigned /*mpich*/,
                  uintptr_t /*standard*/) {
  return static_cast<Handle>(library.variable(symbol));
}

struct Handles {
  Handles() = default;
  explicit Handles(const NativeLibrary& library)
      : world(static_cast<Comm>(library.variable("ompi_mpi_comm_world"))),
        self(static_cast<Comm>(library.variable("ompi_mpi_comm_self"))),
        no_comm(static_cast<Comm>(library.variable("ompi_mpi_comm_null"))),
        byte(static_cast<Datatype>(library.variable("ompi_mpi_byte"))),
        no_type(static_cast<Datatype>(library.variable("ompi_mpi_datatype_null"))),
        no_request(static_cast<RequestHandle>(library.variable("ompi_request_null"))),
        no_message(static_cast<MessageHandle>(library.variable("ompi_message_null"))),
        no_info(static_cast<Info>(library.variable("ompi_mpi_info_null"))),
        no_op(static_cast<Op>(library.variable("ompi_mpi_op_no_op"))),
        errors_are_fatal(static_cast<Errhandler>(library.variable("ompi_mpi_errors_are_fatal"))),
        errors_abort(static_cast<Errhandler>(library.variable("ompi_mpi_errors_abort"))),
        errors_return(static_cast<Errhandler>(library.variable("ompi_mpi_errors_return"))) {}

  Comm world{};
  Comm self{};
  Comm no_comm{};
  Datatype byte{};
  Datatype no_type{};
  RequestHandle no_request{};
  MessageHandle no_message{};
  Info no_info{};
  Op no_op{};
  Errhandler errors_are_fatal{};
  Errhandler errors_abort{};  // Null before Open MPI 5.
  Errhandler errors_return{};
};

}  // namespace pinion::mpi::openmpi
