// Threads use a session of MPI_THREAD_MULTIPLE beside a world of MPI_THREAD_FUNNELED, and go on
// through its MPI_Finalize. Two ranks.

#include <pthread.h>
#include <stdatomic.h>

#include "harness.h"

#if MPI_VERSION >= 4
enum { kThreads = 2, kRounds = 1500 };

static MPI_Comm alone;
static atomic_int rounds;
static atomic_int finalized;

// Each round enters a new datatype into Pinion's table, and removes it.
static void* talk_to_self(void* tag_pointer) {
  const int tag = *(const int*)tag_pointer;
  for (int after = 0; after < kRounds; after += finalized, ++rounds) {
    const int out[3] = {tag, 0, after};
    int in[2] = {-1, -1};
    MPI_Datatype type;
    MPI_Type_vector(2, 1, 2, MPI_INT, &type);
    MPI_Type_commit(&type);
    MPI_Sendrecv(out, 1, type, 0, tag, in, 2, MPI_INT, 0, tag, alone, MPI_STATUS_IGNORE);
    MPI_Type_free(&type);
    CHECK(in[0] == tag && in[1] == after);
  }
  return NULL;
}

int main(int argc, char** argv) {
  MPI_Session session;
  MPI_Info hints;
  MPI_Group group;
  pthread_t threads[kThreads];
  int tags[kThreads];
  int provided = 0;
  char buffer[8];
  MPI_Info_create(&hints);
  MPI_Info_set(hints, "thread_level", "MPI_THREAD_MULTIPLE");
  // MPICH takes its locks only if the first of these two asks for that.
  MPI_Session_init(hints, MPI_ERRORS_ARE_FATAL, &session);
  MPI_Init_thread(&argc, &argv, MPI_THREAD_FUNNELED, &provided);
  MPI_Info_free(&hints);
  MPI_Comm_rank(WORLD, &rank);
  next = 1 - rank;
  MPI_Group_from_session_pset(session, "mpi://SELF", &group);
  MPI_Comm_create_from_group(group, "threads", MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &alone);
  MPI_Group_free(&group);
  for (int i = 0; i < kThreads; ++i) {
    tags[i] = i;
    CHECK(pthread_create(&threads[i], NULL, talk_to_self, &tags[i]) == 0);
  }
  for (int i = 0; i < 100; ++i) there_and_back(buffer, sizeof buffer);
  while (rounds < kRounds) usleep(100);
  MPI_Finalize();
  finalized = 1;
  for (int i = 0; i < kThreads; ++i) pthread_join(threads[i], NULL);
  MPI_Comm_free(&alone);
  return MPI_Session_finalize(&session);
}
#else
int main(void) { return puts("no sessions") < 0; }
#endif
