// A session with no MPI_Init, or with "world" as the argument, one that lasts round it. Two ranks.
// With -DON_DEVICE, the buffers are a GPU's; -DFREED_RECEIVE then leaves one pending at the end.

#include "harness.h"
#ifdef ON_DEVICE
#include "device_buffers.h"
#endif

#if MPI_VERSION >= 4
enum { kSize = 100000 };

static void swap_on(MPI_Comm comm) {
  MPI_Request request;
#ifdef ON_DEVICE
  char* out = on_device(kSize, rank);
  char* in = on_device(kSize, -1);
#else
  char* out = filled(kSize, rank);
  char* in = filled(kSize, -1);
#endif
  MPI_Irecv(in, kSize, MPI_BYTE, 1 - rank, 0, comm, &request);
  MPI_Send(out, kSize, MPI_BYTE, 1 - rank, 0, comm);
  MPI_Wait(&request, MPI_STATUS_IGNORE);
  MPI_Bcast(in, kSize, MPI_BYTE, 0, comm);
#ifdef ON_DEVICE
  expect_and_free(in, kSize, 1);
#else
  CHECK(holds(in, kSize, 1));
  free(out);
  free(in);
#endif
}

int main(int argc, char** argv) {
  MPI_Session session;
  MPI_Group group;
  MPI_Comm comm;
#ifdef ON_DEVICE
  gpu_start();
#endif
  MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &session);
  MPI_Group_from_session_pset(session, "mpi://WORLD", &group);
  MPI_Comm_create_from_group(group, "test", MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &comm);
  MPI_Group_free(&group);
  MPI_Comm_rank(comm, &rank);
  swap_on(comm);
  if (argc > 1) {
    MPI_Init(&argc, &argv);
    swap_on(WORLD);
    swap_on(comm);
    MPI_Finalize();
    swap_on(comm);
  }
#ifdef FREED_RECEIVE
  MPI_Request request;
  char* in = on_device(8, -1);
  char* out = filled(8, 1);
  MPI_Irecv(in, 8, MPI_BYTE, 1 - rank, 0, comm, &request);
  MPI_Request_free(&request);
  usleep(50000);
  MPI_Send(out, 8, MPI_BYTE, 1 - rank, 0, comm);
  usleep(50000);
#endif
  MPI_Comm_free(&comm);
  return MPI_Session_finalize(&session);
}
#else
int main(void) { return puts("no sessions") < 0; }
#endif
