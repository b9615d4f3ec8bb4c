// Compares the ABI adapter that PINION_ABI names with the real mpi.h.

#define OMPI_SKIP_MPICXX 1
#define MPICH_SKIP_MPICXX 1
#include <dlfcn.h>

#include "harness.h"
#include "interpose/mpi/abi/abi.h"
#include "interpose/mpi/abi/predefined.h"

using pinion::mpi::Combiner;
using namespace pinion::mpi::PINION_ABI;

static_assert(kSuccess == MPI_SUCCESS && kErrCount == MPI_ERR_COUNT && kErrType == MPI_ERR_TYPE);
static_assert(kErrTruncate == MPI_ERR_TRUNCATE && kErrOther == MPI_ERR_OTHER);
static_assert(kErrRequest == MPI_ERR_REQUEST && kErrInStatus == MPI_ERR_IN_STATUS);
static_assert(kErrBase == MPI_ERR_BASE && kErrNoMem == MPI_ERR_NO_MEM && kErrArg == MPI_ERR_ARG);
static_assert(kErrBuffer == MPI_ERR_BUFFER && kErrUnsupported == MPI_ERR_UNSUPPORTED_OPERATION);
static_assert(kErrPending == MPI_ERR_PENDING);
#ifdef MPI_ABI_VERSION
static_assert(!kHasExtensions);
#elif defined(MPIX_ERR_REVOKED)
static_assert(kErrRevoked == MPIX_ERR_REVOKED);
#elif defined(MPI_ERR_REVOKED)
static_assert(kErrRevoked == MPI_ERR_REVOKED);
#endif
static_assert(kRoot == MPI_ROOT && kCartesian == MPI_CART && kGraph == MPI_GRAPH);
static_assert(kDistributedGraph == MPI_DIST_GRAPH && sizeof(Win) == sizeof(MPI_Win));
static_assert(kAnySource == MPI_ANY_SOURCE && kAnyTag == MPI_ANY_TAG && kProcNull == MPI_PROC_NULL);
static_assert(kUndefined == MPI_UNDEFINED && kTagUpperBoundKey == MPI_TAG_UB);
static_assert(kThreadMultiple == MPI_THREAD_MULTIPLE && kOrderC == MPI_ORDER_C);
static_assert(kDistributeBlock == MPI_DISTRIBUTE_BLOCK && kDistributeNone == MPI_DISTRIBUTE_NONE);
static_assert(kDefaultDistribution == MPI_DISTRIBUTE_DFLT_DARG);

constexpr bool is(Combiner ours, int theirs) { return ours == combiner_of(theirs); }
static_assert(is(Combiner::kNamed, MPI_COMBINER_NAMED) && is(Combiner::kDup, MPI_COMBINER_DUP));
static_assert(is(Combiner::kHvector, MPI_COMBINER_HVECTOR));
static_assert(is(Combiner::kHindexed, MPI_COMBINER_HINDEXED));
static_assert(is(Combiner::kStruct, MPI_COMBINER_STRUCT));
static_assert(is(Combiner::kF90Real, MPI_COMBINER_F90_REAL));
static_assert(is(Combiner::kF90Integer, MPI_COMBINER_F90_INTEGER));
static_assert(is(Combiner::kHindexedBlock, MPI_COMBINER_HINDEXED_BLOCK));

static_assert(sizeof(Status) == sizeof(MPI_Status) && sizeof(Aint) == sizeof(MPI_Aint));
static_assert(sizeof(LargeCount) == sizeof(MPI_Count));
static_assert(offsetof(Status, source) == offsetof(MPI_Status, MPI_SOURCE));
static_assert(offsetof(Status, tag) == offsetof(MPI_Status, MPI_TAG));
static_assert(offsetof(Status, error) == offsetof(MPI_Status, MPI_ERROR));

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  CHECK(static_cast<void*>(status_ignore()) == MPI_STATUS_IGNORE);
  CHECK(static_cast<void*>(status_ignore()) == MPI_STATUSES_IGNORE);
  CHECK(reinterpret_cast<void*>(kInPlace) == MPI_IN_PLACE);
#ifdef MPI_BUFFER_AUTOMATIC
  CHECK(reinterpret_cast<void*>(kAutomaticBuffer) == MPI_BUFFER_AUTOMATIC);
#endif
#ifdef OPEN_MPI
#define CHECK_HANDLE(name, kind, symbol, ...) CHECK(dlsym(RTLD_DEFAULT, symbol) == MPI_##name);
#else
#ifdef MPI_ABI_VERSION
#define CHECK_HANDLE(name, kind, symbol, mpich, value) CHECK((value) == key_of(MPI_##name));
#else
#define CHECK_HANDLE(name, kind, symbol, value, standard) CHECK((value) == key_of(MPI_##name));
#endif
#define CHECK_OWN(member, name) CHECK(key_of(Handles::member) == key_of(MPI_##name))
  CHECK_OWN(world, COMM_WORLD), CHECK_OWN(self, COMM_SELF), CHECK_OWN(no_comm, COMM_NULL);
  CHECK_OWN(byte, BYTE), CHECK_OWN(no_type, DATATYPE_NULL), CHECK_OWN(no_op, NO_OP);
  CHECK_OWN(no_request, REQUEST_NULL), CHECK_OWN(no_message, MESSAGE_NULL);
  CHECK_OWN(no_info, INFO_NULL), CHECK_OWN(errors_are_fatal, ERRORS_ARE_FATAL);
  CHECK_OWN(errors_return, ERRORS_RETURN), CHECK_OWN(errors_abort, ERRORS_ABORT);
#endif
  PINION_NUMBER_TYPES(CHECK_HANDLE)
  PINION_OPERATORS(CHECK_HANDLE)
  PINION_OTHER_OPERATORS(CHECK_HANDLE)
#define CHECK_PAIR(name, Value, Index, ...) CHECK_HANDLE(name, , __VA_ARGS__)
  PINION_PAIR_TYPES(CHECK_PAIR)
  for (const bool cancelled : {false, true}) {
    constexpr long long kBytes = (5LL << 32) + (1LL << 31) + 3;
    Status ours{};
    MPI_Status theirs;
    MPI_Count bytes = 0;
    int flag = -1;
    set_status(&ours, 1, 2, kBytes, cancelled);
    memcpy(&theirs, &ours, sizeof theirs);
    MPI_Get_elements_x(&theirs, MPI_BYTE, &bytes);
    MPI_Test_cancelled(&theirs, &flag);
    CHECK(bytes == kBytes && ours.size() == kBytes);
    CHECK((flag != 0) == cancelled && ours.is_cancelled() == cancelled);
  }
  return MPI_Finalize();
}
