// Legal programs of the kinds that a layer above the host MPI easily gets wrong. Two ranks.

#define _GNU_SOURCE
#include <fenv.h>
#include <signal.h>
#include <stdint.h>
#include <sys/mman.h>
#include <sys/resource.h>

#include "harness.h"

enum { kLarge = 1 << 20 };

// The rank that has freed its request comes first.
static void a_disconnect_completes_freed_requests(void) {
  for (int sender = 0; sender < 2; ++sender) {
    char* buffer = filled(kLarge, rank == sender ? 1 : -1);
    MPI_Comm comm;
    MPI_Request request;
    MPI_Comm_dup(WORLD, &comm);
    if (rank == 1) usleep(50000);
    if (rank == sender) MPI_Isend(buffer, kLarge, MPI_BYTE, next, 0, comm, &request);
    if (rank != sender) MPI_Irecv(buffer, kLarge, MPI_BYTE, next, 0, comm, &request);
    rank == 0 ? MPI_Request_free(&request) : MPI_Wait(&request, MPI_STATUS_IGNORE);
    MPI_Comm_disconnect(&comm);
    CHECK(holds(buffer, kLarge, 1));
    fill(buffer, kLarge, -1);
    MPI_Barrier(WORLD);
    free(buffer);
  }
}

static int say_goodbye(MPI_Comm comm, int key, void* word, void* extra) {
  (void)key, (void)extra;
  return rank == 1 ? MPI_Send(word, 1, MPI_INT, 0, 3, comm)
                   : MPI_Recv(word, 1, MPI_INT, 1, 3, comm, MPI_STATUS_IGNORE);
}

// The host's later communicators, which reuse its context, must be empty.
static void a_delete_callback_takes_the_last_message(void) {
  MPI_Comm comm;
  MPI_Comm between;
  MPI_Comm merged[4];
  int key = 0;
  int word = 42 * rank;
  MPI_Intercomm_create(MPI_COMM_SELF, 0, WORLD, next, 9, &between);
  MPI_Comm_dup(WORLD, &comm);
  MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, say_goodbye, &key, NULL);
  MPI_Comm_set_attr(comm, key, &word);
  if (rank == 0) MPI_Probe(1, 3, comm, MPI_STATUS_IGNORE);
  MPI_Comm_free(&comm);
  MPI_Comm_free_keyval(&key);
  CHECK(word == 42);
  for (int i = 0; i < LENGTH(merged); ++i) {
    int found = 0;
    MPI_Intercomm_merge(between, rank, &merged[i]);
    MPI_Iprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, merged[i], &found, MPI_STATUS_IGNORE);
    CHECK(!found);
    MPI_Barrier(WORLD);
  }
  for (int i = 0; i < LENGTH(merged); ++i) MPI_Comm_free(&merged[i]);
  MPI_Comm_free(&between);
}

static MPI_Datatype char_at(const char* place) {
  MPI_Datatype type;
  MPI_Type_create_hindexed_block(1, 1, (MPI_Aint[]){(MPI_Aint)place}, MPI_CHAR, &type);
  MPI_Type_commit(&type);
  return type;
}

// A displacement of 1 or -1 from MPI_BOTTOM has the value of some host's MPI_IN_PLACE.
static void displacements_from_the_bottom(void) {
  for (int step = -1; step <= 1; step += 2) {
    char out[3] = {0};
    char in[3] = {0};
    const int counts[2] = {1, 1};
    const int displacements[2] = {0, step};
    for (int to = 0; to < 2; ++to) out[1 + displacements[to]] = (char)(10 * rank + to + 1);
    MPI_Datatype type = char_at(out + 1);
    MPI_Alltoallv(MPI_BOTTOM, counts, displacements, type, in + 1, counts, displacements, MPI_CHAR,
                  WORLD);
    MPI_Type_free(&type);
    for (int from = 0; from < 2; ++from) CHECK(in[1 + displacements[from]] == 10 * from + rank + 1);
  }
}

// With less address space to spare than a rank's block takes.
static void an_allgather_needs_no_copy_of_its_result(void) {
  enum { kCount = 6 << 20, kSpare = 32 << 20 };
  struct Padded {
    double number;
    int owner;
  }* all = calloc(2L * kCount, sizeof *all);
  struct rlimit before;
  long pages = 0;
  for (int i = 0; i < kCount; ++i) all[rank * kCount + i] = (struct Padded){i, rank};
  FILE* file = fopen("/proc/self/statm", "r");
  CHECK(fscanf(file, "%ld", &pages) == 1);
  fclose(file);
  getrlimit(RLIMIT_AS, &before);
  setrlimit(RLIMIT_AS, &(struct rlimit){pages * getpagesize() + kSpare, before.rlim_max});
  MPI_Allgather(MPI_IN_PLACE, 0, MPI_DATATYPE_NULL, all, kCount, MPI_DOUBLE_INT, WORLD);
  setrlimit(RLIMIT_AS, &before);
  for (int i = 0; i < 2 * kCount; ++i) {
    CHECK(all[i].owner == i / kCount && all[i].number == i % kCount);
  }
  free(all);
}

// Erroneous, but Open MPI takes it: each rank sends from the other's place.
static void an_allgather_sends_from_within_its_result(void) {
  for (int size = 8; size <= kLarge; size *= 128) {
    char* all = filled(2L * size, -1);
    fill(all + (size_t)next * size, size, rank);
    MPI_Allgather(all + (size_t)next * size, size, MPI_BYTE, all, size, MPI_BYTE, WORLD);
    CHECK(holds(all, size, 0) && holds(all + size, size, 1));
    free(all);
  }
}

// Rank 1 joins the collective only when rank 0 has left it.
static void an_empty_alltoallv_waits_for_nobody(void) {
  const int none[2] = {0, 0};
  char out = 0;
  char in = 0;
  if (skipped_on("Open MPI", "it exchanges empty blocks")) return;
  if (rank == 1) MPI_Recv(NULL, 0, MPI_BYTE, 0, 0, WORLD, MPI_STATUS_IGNORE);
  CHECK(MPI_Alltoallv(&out, none, none, MPI_CHAR, &in, none, none, MPI_CHAR, WORLD) == MPI_SUCCESS);
  if (rank == 0) MPI_Send(NULL, 0, MPI_BYTE, 1, 0, WORLD);
}

// Intel MPI runs with the header of MVAPICH, so the functions may be missing.
#if defined(MPICH_NUMVERSION) && MPICH_NUMVERSION >= 40300000
#pragma weak MPIX_Async_start
#pragma weak MPIX_Stream_progress
#pragma weak MPIX_Request_is_complete
enum { kWatched = 200 };
static MPI_Request watched[kWatched];
static int words[kWatched];
static int retired;

static int retire_requests(MPIX_Async_thing thing) {
  (void)thing;
  for (; retired < kWatched && MPIX_Request_is_complete(watched[retired]); ++retired) {
    CHECK(words[retired] == retired + 1);
    MPI_Wait(&watched[retired], MPI_STATUS_IGNORE);
  }
  return retired == kWatched ? MPIX_ASYNC_DONE : MPIX_ASYNC_NOPROGRESS;
}

static void a_callback_of_the_host_completes_requests(void) {
  if (skipped_on("Intel", "it has no MPIX_Async_start")) return;
  for (int i = 0; i < kWatched; ++i) MPI_Irecv(&words[i], 1, MPI_INT, next, 0, WORLD, &watched[i]);
  CHECK(!MPIX_Request_is_complete(watched[0]));
  MPI_Barrier(WORLD);
  MPIX_Async_start(retire_requests, NULL, MPIX_STREAM_NULL);
  for (int i = 1; i <= kWatched; ++i) MPI_Send(&i, 1, MPI_INT, next, 0, WORLD);
  while (retired < kWatched) MPIX_Stream_progress(MPIX_STREAM_NULL);
}
#else
static void a_callback_of_the_host_completes_requests(void) {
  print_skip("this MPI", "it has no MPIX_Async_start");
}
#endif

static volatile sig_atomic_t opened_pages;

static void open_page(int signal, siginfo_t* fault, void* context) {
  (void)signal, (void)context;
  ++opened_pages;
  mprotect((void*)((uintptr_t)fault->si_addr & -(uintptr_t)getpagesize()), 1,
           PROT_READ | PROT_WRITE);
}

// As a checkpointer tracks dirty pages. Rank 0 is asleep while the messages come.
static void a_handler_opens_protected_pages(void) {
  struct sigaction before;
  sigaction(SIGSEGV, &(struct sigaction){.sa_sigaction = open_page, .sa_flags = SA_SIGINFO},
            &before);
  for (int size = 8; size <= kLarge; size *= 128) {
    char* buffer = mmap(NULL, size, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    MPI_Request request = MPI_REQUEST_NULL;
    opened_pages = 0;
    if (rank == 0) MPI_Irecv(buffer, size, MPI_BYTE, 1, 0, WORLD, &request);
    if (rank == 0) usleep(50000);
    if (rank == 1) fill(buffer, size, size);
    if (rank == 1) MPI_Ssend(buffer, size, MPI_BYTE, 0, 0, WORLD);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    CHECK(holds(buffer, size, size) && opened_pages == (size - 1) / getpagesize() + 1);
    munmap(buffer, size);
  }
  sigaction(SIGSEGV, &before, NULL);
}

// A raised flag would have been a trap, had the program asked for one.
static void messages_raise_no_floating_point_exception(void) {
  char* out = filled(4L * kLarge, 1);
  char* in = filled(4L * kLarge, -1);
  feclearexcept(FE_ALL_EXCEPT);
  for (int size = 1; size <= 4 * kLarge; size *= 2) {
    for (int i = 0; i < 20; ++i) {
      MPI_Sendrecv(out, size, MPI_BYTE, next, 0, in, size, MPI_BYTE, next, 0, WORLD,
                   MPI_STATUS_IGNORE);
    }
  }
  CHECK(fetestexcept(FE_ALL_EXCEPT) == 0 && holds(in, 4L * kLarge, 1));
  free(out);
  free(in);
}

static void a_matched_message_outlasts_a_bad_receive(void) {
  MPI_Message message;
  int got = -1;
  MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
  MPI_Send(&rank, 1, MPI_INT, next, 0, WORLD);
  MPI_Mprobe(next, 0, WORLD, &message, MPI_STATUS_IGNORE);
  CHECK(class_of(MPI_Imrecv(&got, 1, MPI_INT, &message, NULL)) == MPI_ERR_ARG);
  CHECK(MPI_Mrecv(&got, 1, MPI_INT, &message, MPI_STATUS_IGNORE) == MPI_SUCCESS && got == next);
  MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_ARE_FATAL);
}

static char* last_message;

// It is checked in `main`.
static void finalize_completes_freed_requests(void) {
  MPI_Request request;
  MPI_Datatype whole;
  last_message = filled(16L * kLarge, rank == 0 ? 1 : -1);
  MPI_Type_create_hvector(2, 8 * kLarge, -8L * kLarge, MPI_BYTE, &whole);  // It must be streamed.
  MPI_Type_commit(&whole);
  if (rank == 0) MPI_Isend(last_message + 8L * kLarge, 1, whole, 1, 0, WORLD, &request);
  if (rank == 1) MPI_Irecv(last_message + 8L * kLarge, 1, whole, 0, 0, WORLD, &request);
  MPI_Request_free(&request);
  MPI_Type_free(&whole);
}

int main(int argc, char** argv) {
  const struct Case cases[] = {
      CASE(a_disconnect_completes_freed_requests),
      CASE(a_delete_callback_takes_the_last_message),
      CASE(displacements_from_the_bottom),
      CASE(an_allgather_needs_no_copy_of_its_result),
      CASE(an_allgather_sends_from_within_its_result),
      CASE(an_empty_alltoallv_waits_for_nobody),
      CASE(a_callback_of_the_host_completes_requests),
      CASE(a_handler_opens_protected_pages),
      CASE(messages_raise_no_floating_point_exception),
      CASE(a_matched_message_outlasts_a_bad_receive),
      CASE(finalize_completes_freed_requests),
  };
  const int error = run_cases(argc, argv, MPI_THREAD_SINGLE, cases, LENGTH(cases));
  return error != MPI_SUCCESS || (last_message && !holds(last_message, 16L * kLarge, 1));
}
