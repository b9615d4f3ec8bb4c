// What a host MPI gets wrong without Pinion too. The program leaves that out on that host.
#pragma once

#include "steps.h"

enum Host {
  kOpenMpi4 = 1 << 0,
  kOpenMpi5 = 1 << 1,
  kMpich4 = 1 << 2,
  kMpich5 = 1 << 3,
  kMvapich = 1 << 4,
  kIntel = 1 << 5,
  kOpenMpi = kOpenMpi4 | kOpenMpi5,
  kMpich = kMpich4 | kMpich5,
  kMpichFamily = kMpich | kMvapich | kIntel,
};

// In the order of enum Host: a part of what MPI_Get_library_version says, and a name to print.
static const char* const kHostNames[][2] = {
    {"Open MPI v4", "Open MPI 4"},    {"Open MPI v5", "Open MPI 5"},
    {"MPICH Version:\t4", "MPICH 4"}, {"MPICH Version:      5", "MPICH 5"},
    {"MVAPICH", "MVAPICH"},           {"Intel", "Intel MPI"},
};

enum Feature {
  kBackwardBytes,
  kGappedReduceScatter,
  kCallbacksWithThreads,
  kNullProcessStatus,
  kFreedTypeInFileCall,
  kFreedRequestAtDisconnect,
  kWindowOfOne,
  kSumOfBytes,
  kUnsignedMaximum,
  kAccumulatedStruct,
  kStatusOfPersistent,
  kBottomInCollective,
  kBottomInFileCall,
  kPendingIdup,
  kFreeDuringCollective,
  kFileProgress,
  kFreedSendToSelf,
  kProgressInWinTest,
  kDisconnectAfterUse,
  kNoncommutativeReduce,
  kDerivedInAllgather,
  kFreeDuringMessage,
  kReduceInPlace,
  kIalltoallInPlace,
  kDerivedGet,
  kWindowOutlivesComm,
  kCancelOfDerived,
  kFreeOfBusyIntercomm,
  kMixedAllgatherv,
  kDeleteInFree,
  kProgressInWinStart,
  kIallgatherv,
  kFeatures,
};

static const struct {
  int hosts;
  const char* what;
} kFaults[kFeatures] = {
    [kBackwardBytes] = {kOpenMpi, "a vector with a stride of -1 byte, which it takes for +1"},
    [kGappedReduceScatter] = {kMpichFamily,
                              "a reduce-scatter of a datatype with gaps, which overruns a buffer"},
    [kCallbacksWithThreads] =
        {kMpich | kMvapich,
         "callbacks that call MPI under MPI_THREAD_MULTIPLE, where it locks twice"},
    [kNullProcessStatus] =
        {kMpich4, "the status of an MPI_Irecv from MPI_PROC_NULL, which names another source"},
    [kFreedTypeInFileCall] = {kMpichFamily,
                              "freeing the datatype of a pending file access, which crashes"},
    [kWindowOfOne] = {kOpenMpi4, "MPI_Win_create on one process, which fails"},
    [kSumOfBytes] = {kOpenMpi, "a sum of bytes, which saturates in its AVX code"},
    [kUnsignedMaximum] = {kMpich4, "the maximum of unsigned numbers, which it takes for signed"},
    [kAccumulatedStruct] = {kMpichFamily, "MPI_Accumulate from a struct type, which fails"},
    [kFreedRequestAtDisconnect] =
        {kOpenMpi | kMpich4 | kIntel,
         "freed requests at MPI_Comm_disconnect, for which it does not wait"},
    [kStatusOfPersistent] =
        {kMpich5 | kMvapich | kIntel,
         "MPI_Request_get_status on a persistent request, which then loses its status"},
    [kBottomInCollective] = {kIntel, "collectives from MPI_BOTTOM, which crash"},
    [kBottomInFileCall] = {kMpich4 | kIntel, "file access from MPI_BOTTOM, which crashes"},
    [kPendingIdup] = {kOpenMpi,
                      "other calls while an MPI_Comm_idup is pending, which hang or crash"},
    [kFreeDuringCollective] = {kOpenMpi,
                               "MPI_Comm_free during a nonblocking collective, which crashes"},
    [kFileProgress] =
        {kMpichFamily,
         "a pending file access, which moves only in a wait or a test on its own request"},
    [kFreedSendToSelf] = {kMpich4,
                          "MPI_Request_free on a send to the same rank, which loses the message"},
    [kProgressInWinTest] = {kOpenMpi5, "a loop of MPI_Win_test alone, in which no message moves"},
    [kDisconnectAfterUse] =
        {kMpich | kMvapich,
         "MPI_Comm_disconnect after other steps have used the communicator, which can hang"},
    [kNoncommutativeReduce] = {kMvapich,
                               "an operation that does not commute, on which reductions abort"},
    [kDerivedInAllgather] = {kIntel, "MPI_Allgather of derived datatypes, which gives wrong data"},
    [kFreeDuringMessage] = {kMvapich | kIntel,
                            "MPI_Comm_free while a message is pending, which crashes"},
    [kReduceInPlace] = {kMpich4, "MPI_Reduce in place at a root other than 0, which crashes"},
    [kIalltoallInPlace] = {kOpenMpi,
                           "MPI_Ialltoallv and MPI_Ialltoallw in place, after which nonblocking "
                           "collectives can hang"},
    [kDerivedGet] = {kMpich4,
                     "MPI_Get into a derived datatype, which completes before the data is there"},
    [kWindowOutlivesComm] =
        {kIntel, "freeing the communicator of a window, after which its locks crash or hang"},
    [kCancelOfDerived] =
        {kMpich4, "cancelling a receive of a derived datatype, which it leaks and warns of"},
    [kFreeOfBusyIntercomm] =
        {kOpenMpi4,
         "MPI_Comm_free of an intercommunicator with a message pending, which hangs or crashes"},
    [kMixedAllgatherv] =
        {kMpich | kMvapich,
         "MPI_Allgatherv with extents that differ between ranks, which truncates or hangs"},
    [kDeleteInFree] =
        {kIntel, "a delete callback in MPI_Comm_free, which it may put off until a later call"},
    [kProgressInWinStart] = {kMpich | kMvapich,
                             "nonblocking collectives across MPI_Win_start and MPI_Win_wait, in "
                             "which they do not advance"},
    [kIallgatherv] = {kIntel, "MPI_Iallgatherv, which can hang on five ranks"},
};

static int is_left_out[kFeatures];

static int host_can(enum Feature feature) { return !is_left_out[feature]; }

// `tried` is a feature to keep in nevertheless, or -1.
static void leave_out_host_faults(int tried) {
  for (int host = 0; host < LENGTH(kHostNames); ++host) {
    if (!host_is(kHostNames[host][0])) continue;
    for (int feature = 0; feature < kFeatures; ++feature) {
      is_left_out[feature] = kFaults[feature].hosts >> host & 1 && feature != tried;
      if (is_left_out[feature]) print_skip(kHostNames[host][1], kFaults[feature].what);
    }
  }
}
