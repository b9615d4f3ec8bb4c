// Mixes calls by symbol with calls that the loader would lead straight to the MPI library, on two
// ranks. REACH says how those are found: "handle", in the MPI library's; or the path of a build of
// mpi_module.c, which is opened with RTLD_DEEPBIND after MPI_Init.

#define _GNU_SOURCE
#include <dlfcn.h>

#include "harness.h"

enum { kSize = 100 };

static void* library;
static const char* prefix;

static void* find(const char* name) {
  const char* reach = getenv("REACH");
  CHECK(reach != NULL);
  if (library == NULL && strcmp(reach, "handle") == 0) {
    Dl_info mpi;
    CHECK(dladdr(dlsym(RTLD_DEFAULT, "PMPI_Comm_rank"), &mpi) != 0);
    library = dlopen(mpi.dli_fname, RTLD_LAZY);
    prefix = rank == 0 ? "MPI_" : "PMPI_";
  } else if (library == NULL) {
    library = dlopen(reach, RTLD_LAZY | RTLD_DEEPBIND);
    prefix = "module_";
  }
  char symbol[64];
  snprintf(symbol, sizeof symbol, "%s%s", prefix, name);
  void* function = library ? dlsym(library, symbol) : NULL;
  CHECK(function != NULL);
  return function;
}

#define OTHER(name) ((__typeof__(&MPI_##name))find(#name))

static void every_pairing_of_ends(void) {
  for (int seed = 0; seed < 4; ++seed) {
    char* buffer = filled(kSize, rank == 0 ? seed : 9);
    if (rank == 0) {
      (seed & 1 ? OTHER(Send) : MPI_Send)(buffer, kSize, MPI_BYTE, 1, 0, WORLD);
    } else {
      (seed & 2 ? OTHER(Recv) : MPI_Recv)(buffer, kSize, MPI_BYTE, 0, 0, WORLD, MPI_STATUS_IGNORE);
    }
    CHECK(holds(buffer, kSize, seed));
    free(buffer);
  }
}

static void a_request_is_completed_the_other_way(void) {
  char* buffer = filled(kSize, rank);
  MPI_Request request = MPI_REQUEST_NULL;
  if (rank == 1) MPI_Irecv(buffer, kSize, MPI_BYTE, 0, 0, WORLD, &request);
  MPI_Barrier(WORLD);
  if (rank == 0) MPI_Send(buffer, kSize, MPI_BYTE, 1, 0, WORLD);
  OTHER(Wait)(&request, MPI_STATUS_IGNORE);
  CHECK(request == MPI_REQUEST_NULL && holds(buffer, kSize, 0));
  free(buffer);
}

// The new one is likely to get the handle of the old one.
static void a_communicator_is_replaced_the_other_way(void) {
  MPI_Comm comm;
  MPI_Comm_split(WORLD, 0, rank, &comm);
  OTHER(Comm_free)(&comm);
  OTHER(Comm_split)(WORLD, 0, -rank, &comm);
  int first = rank;
  MPI_Bcast(&first, 1, MPI_INT, 0, comm);
  CHECK(first == ranks - 1);
  MPI_Comm_free(&comm);
}

int main(int argc, char** argv) {
  const struct Case cases[] = {CASE(every_pairing_of_ends),
                               CASE(a_request_is_completed_the_other_way),
                               CASE(a_communicator_is_replaced_the_other_way)};
  return run_cases(argc, argv, MPI_THREAD_SINGLE, cases, LENGTH(cases));
}
