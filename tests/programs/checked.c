// For PINION_CHECK, on two ranks. The cases before `legal_` each commit one fault, in a way that
// lets the job go on. With -DON_DEVICE the buffers are a GPU's.

#define _GNU_SOURCE
#include <setjmp.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#include "newer_calls.h"

enum { kSmall = 64, kLarge = 256 << 10, kRounds = 3 };

#ifdef ON_DEVICE
#include "device_buffers.h"
static char* obtain(size_t size) { return on_device(size, 1); }
static void give_back(char* buffer) { gpu_free(kDevice, buffer); }
static void poke(char* byte, char value) { gpu_write(byte, &value, 1); }
#else
static char* obtain(size_t size) { return filled(size, 1); }
static void give_back(char* buffer) { free(buffer); }
static void poke(char* byte, char value) { *(volatile char*)byte = value; }
#endif

static char* map(void* place, size_t size, int protection) {
  const int flags = MAP_PRIVATE | MAP_ANONYMOUS | (place ? MAP_FIXED : 0);
  return (char*)syscall(SYS_mmap, place, size, (long)protection, (long)flags, -1L, 0L);
}

static char* fresh_pages(void) { return map(NULL, kLarge, PROT_READ | PROT_WRITE); }

// One that no message ever matches.
static MPI_Request post(void* buffer, int count, MPI_Datatype type) {
  MPI_Request request;
  MPI_Irecv(buffer, count, type, next, 99, WORLD, &request);
  return request;
}

static void withdraw(MPI_Request request) {
  MPI_Cancel(&request);
  MPI_Wait(&request, MPI_STATUS_IGNORE);
}

static MPI_Datatype strided(int count, int length, int stride) {
  MPI_Datatype type;
  MPI_Type_vector(count, length, stride, MPI_BYTE, &type);
  MPI_Type_commit(&type);
  return type;
}

#define IN_FLIGHT(name, allocation, release)                     \
  static void name(void) {                                       \
    for (int round = 0; round < kRounds && rank == 1; ++round) { \
      char* block = (allocation);                                \
      const MPI_Request request = post(block + 8, 8, MPI_BYTE);  \
      (release);                                                 \
      withdraw(request);                                         \
    }                                                            \
  }

static char* from_mpi(void) {
  char* block = NULL;
  MPI_Alloc_mem(kSmall, MPI_INFO_NULL, &block);
  return block;
}

IN_FLIGHT(freed_small, obtain(kSmall), give_back(block))
IN_FLIGHT(freed_large, obtain(kLarge), give_back(block))
IN_FLIGHT(reallocated, malloc(kSmall), free(realloc(block, kLarge)))
IN_FLIGHT(unmapped, fresh_pages(), munmap(block, kLarge))
IN_FLIGHT(discarded, fresh_pages(), madvise(block, kLarge, MADV_DONTNEED))
IN_FLIGHT(freed_to_mpi, from_mpi(), MPI_Free_mem(block))

// The message has arrived by the time that its buffer changes.
static void send_and_change(int size, int persistent) {
  char* buffer = obtain(size);
  MPI_Request request = MPI_REQUEST_NULL;
  if (rank == 0) {
    MPI_Recv(buffer, size, MPI_BYTE, 1, 0, WORLD, MPI_STATUS_IGNORE);
  } else if (persistent) {
    MPI_Send_init(buffer, size, MPI_BYTE, 0, 0, WORLD, &request);
    MPI_Start(&request);
  } else {
    MPI_Isend(buffer, size, MPI_BYTE, 0, 0, WORLD, &request);
  }
  MPI_Barrier(WORLD);
  poke(buffer + size - 1, 77);
  int index = 0;
  MPI_Waitany(1, &request, &index, MPI_STATUS_IGNORE);
  if (request != MPI_REQUEST_NULL) MPI_Request_free(&request);
  give_back(buffer);
}

static void changed_small(void) { send_and_change(kSmall, 0); }
static void changed_large(void) { send_and_change(kLarge, 0); }
static void changed_persistent(void) { send_and_change(kLarge, 1); }

static void changed_collective(void) {
  int mine = 1;
  int sum = 0;
  MPI_Request request;
  MPI_Iallreduce(&mine, &sum, 1, MPI_INT, MPI_SUM, WORLD, &request);
  *(volatile int*)&mine += rank;
  MPI_Wait(&request, MPI_STATUS_IGNORE);
}

// They share only the byte at 35.
static void overlapping(void) {
  if (rank == 0) return;
  char* buffer = obtain(kSmall);
  const MPI_Request first = post(buffer, 1, strided(6, 1, 7));
  withdraw(post(buffer + 5, 1, strided(7, 1, 5)));
  withdraw(first);
}

static void overlapping_blocking(void) {
  char* buffer = obtain(kSmall);
  if (rank == 0) return (void)MPI_Send(buffer, 8, MPI_BYTE, 1, 0, WORLD);
  const MPI_Request pending = post(buffer + 7, 8, MPI_BYTE);
  MPI_Recv(buffer, 8, MPI_BYTE, 0, 0, WORLD, MPI_STATUS_IGNORE);
  withdraw(pending);
}

static void read_only(void) {
  if (rank == 1) withdraw(post(map(NULL, kSmall, PROT_READ), kSmall, MPI_BYTE));
}

static void with_a_hole(void) {
  char* pages = map(NULL, 3L * kLarge, PROT_READ | PROT_WRITE);
  munmap(pages + kLarge, kLarge);
  if (rank == 1) withdraw(post(pages, 3 * kLarge, MPI_BYTE));
}

static void beyond_a_file(void) {
  char* pages = mmap(NULL, kLarge, PROT_WRITE, MAP_SHARED, fileno(tmpfile()), 0);
  if (rank == 1) withdraw(post(pages, kLarge, MPI_BYTE));
}

static void forgotten(void) {
  char* buffer = obtain(kSmall);
  for (int round = 0; round < kRounds; ++round) {
    MPI_Request request;
    if (rank == 0) MPI_Recv(buffer, 1, MPI_BYTE, 1, 0, WORLD, MPI_STATUS_IGNORE);
    if (rank == 1) MPI_Isend(buffer, 1, MPI_BYTE, 0, 0, WORLD, &request);
  }
}

// The second message tells that the first is in its buffer.
static void scribbled(void) {
  char* buffer = obtain(kSmall);
  if (rank == 0) {
    MPI_Ssend(buffer, kSmall, MPI_BYTE, 1, 5, WORLD);
    return (void)MPI_Send(NULL, 0, MPI_BYTE, 1, 6, WORLD);
  }
  MPI_Request request;
  MPI_Irecv(buffer, kSmall, MPI_BYTE, MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &request);
  MPI_Recv(NULL, 0, MPI_BYTE, 0, 6, WORLD, MPI_STATUS_IGNORE);
  poke(buffer + 9, 77);
  MPI_Wait(&request, MPI_STATUS_IGNORE);
}

static void to_self_twice(int differing) {
  char out[2] = {1, (char)(1 + differing)};
  char in = 0;
  MPI_Request requests[4];
  for (int i = 0; i < 2; ++i) {
    MPI_Irecv(&in, 1, MPI_BYTE, i ? rank : 0, 0, i ? WORLD : MPI_COMM_SELF, &requests[i]);
    MPI_Issend(&out[i], 1, MPI_BYTE, i ? rank : 0, 0, i ? WORLD : MPI_COMM_SELF, &requests[2 + i]);
  }
  for (int i = 3; i >= 0; --i) MPI_Wait(&requests[i], MPI_STATUS_IGNORE);
}

static void own_piece_differs(void) { to_self_twice(rank); }

static void legal_interleaving(void) {
  char* in = obtain(kLarge);
  char* out = obtain(kLarge);
  const MPI_Datatype alternate = strided(kLarge / 16, 8, 16);
  MPI_Request requests[4];
  for (int i = 0; i < 2; ++i) {
    MPI_Irecv(in + 8L * i, 1, alternate, MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &requests[i]);
  }
  MPI_Isend(out, 1, alternate, next, 0, WORLD, &requests[2]);
  MPI_Isend(out, kSmall, MPI_BYTE, next, 0, WORLD, &requests[3]);
  poke(out + kLarge - 1, 77);
  for (int i = 3; i >= 0; --i) MPI_Wait(&requests[i], MPI_STATUS_IGNORE);
  MPI_Sendrecv_replace(in, kLarge, MPI_BYTE, next, 0, next, 0, WORLD, MPI_STATUS_IGNORE);
  give_back(in);
  give_back(out);
}

// MPICH gives the second request the status of the first.
static void legal_exchange(void) {
  const int out[4] = {1, 2, 3, 4};
  int in[4];
  MPI_Request request;
  for (int round = 0; round < 8; ++round) {
    MPI_Irecv(in, 4, MPI_INT, next, 0, WORLD, &request);
    MPI_Send(out, 1, MPI_INT, next, 0, WORLD);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    NEWER(Isendrecv, out, 4, MPI_INT, next, 0, in, 4, MPI_INT, next, 0, WORLD, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
  }
}

// A host MPI gives both sends one handle.
static void legal_reuse(void) {
  char* first = obtain(kSmall);
  char* second = obtain(kSmall);
  char in[kSmall];
  MPI_Request requests[3];
  MPI_Isend(first, kSmall, MPI_BYTE, next, 0, WORLD, &requests[0]);
  MPI_Isend(second, kSmall, MPI_BYTE, next, 0, WORLD, &requests[1]);
  for (int i = 0; i < 2; ++i) MPI_Recv(in, kSmall, MPI_BYTE, next, 0, WORLD, MPI_STATUS_IGNORE);
  MPI_Wait(&requests[1], MPI_STATUS_IGNORE);
  poke(second, 77);
  MPI_Wait(&requests[0], MPI_STATUS_IGNORE);

  MPI_Send_init(first, kSmall, MPI_BYTE, next, 0, WORLD, &requests[0]);
  for (int round = 0, done = 0; round < kRounds; ++round, done = 0) {
    MPI_Start(&requests[0]);
    MPI_Recv(in, kSmall, MPI_BYTE, next, 0, WORLD, MPI_STATUS_IGNORE);
    while (!done) MPI_Request_get_status(requests[0], &done, MPI_STATUS_IGNORE);
    poke(first, (char)round);
    MPI_Wait(&requests[0], MPI_STATUS_IGNORE);
  }
  give_back(first);
  MPI_Request_free(&requests[0]);

  MPI_Isend(second, kSmall, MPI_BYTE, next, 0, WORLD, &requests[2]);
  MPI_Request_free(&requests[2]);
  MPI_Recv(in, kSmall, MPI_BYTE, next, 0, WORLD, MPI_STATUS_IGNORE);
  MPI_Barrier(WORLD);
  give_back(second);
}

static void legal_gaps(void) {
  char* pages = map(NULL, 3L * kLarge, PROT_READ | PROT_WRITE);
  const MPI_Datatype ends = strided(2, kLarge, 2 * kLarge);
  const MPI_Request request = post(pages, 1, ends);
  munmap(pages + kLarge, kLarge);
  withdraw(request);
  withdraw(post(pages, 1, ends));
  withdraw(post(NULL, 0, MPI_BYTE));
  MPI_Send(pages + kLarge, kLarge, MPI_BYTE, MPI_PROC_NULL, 0, WORLD);
  MPI_Sendrecv(map(NULL, kSmall, PROT_READ), kSmall, MPI_BYTE, next, 0, pages, kSmall, MPI_BYTE,
               next, 0, WORLD, MPI_STATUS_IGNORE);
}

static jmp_buf way_out;
static void jump_out(MPI_Comm* comm, int* error, ...) {
  (void)comm, (void)error;
  longjmp(way_out, 1);
}

static void legal_jump(void) {
  char* buffer = obtain(kSmall);
  MPI_Errhandler handler;
  MPI_Comm_create_errhandler(jump_out, &handler);
  MPI_Comm_set_errhandler(WORLD, handler);
  if (!setjmp(way_out)) MPI_Recv(buffer, kSmall, MPI_BYTE, ranks, 0, WORLD, MPI_STATUS_IGNORE);
  give_back(buffer);
  MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_ARE_FATAL);
}

static void crashes(void) {
  char* pages = map(NULL, kSmall, rank == 1 ? PROT_NONE : PROT_READ | PROT_WRITE);
  if (rank == 0) MPI_Recv(pages, kSmall, MPI_BYTE, 1, 0, WORLD, MPI_STATUS_IGNORE);
  if (rank == 1) MPI_Send(pages, kSmall, MPI_BYTE, 0, 0, WORLD);
}

// Legal, but a cache that missed the release would use the old pages. The unseen way passes no
// hook, and leaves the new pages absent.
static void receive_into_new_pages(int seen) {
  char* pages = fresh_pages();
  for (int round = 0; round < 2; ++round) {
    if (rank == 0 || round == 0) fill(pages, kLarge, round);
    if (rank == 0) MPI_Send(pages, kLarge, MPI_BYTE, 1, 0, WORLD);
    if (rank == 0) continue;
    MPI_Recv(pages, kLarge, MPI_BYTE, 0, 0, WORLD, MPI_STATUS_IGNORE);
    CHECK(holds(pages, kLarge, round));
    if (seen) madvise(pages, kLarge, MADV_DONTNEED);
    if (!seen) map(pages, kLarge, PROT_READ | PROT_WRITE);
  }
}

static void new_pages(void) { receive_into_new_pages(1); }
static void new_pages_unseen(void) { receive_into_new_pages(0); }

int main(int argc, char** argv) {
  static const struct Case cases[] = {
      CASE(freed_small),        CASE(freed_large),     CASE(reallocated),
      CASE(unmapped),           CASE(discarded),       CASE(freed_to_mpi),
      CASE(changed_small),      CASE(changed_large),   CASE(changed_persistent),
      CASE(changed_collective), CASE(overlapping),     CASE(overlapping_blocking),
      CASE(read_only),          CASE(with_a_hole),     CASE(beyond_a_file),
      CASE(forgotten),          CASE(scribbled),       CASE(own_piece_differs),
      CASE(legal_interleaving), CASE(legal_reuse),     CASE(legal_gaps),
      CASE(legal_jump),         CASE(legal_exchange),  CASE(crashes),
      CASE(new_pages),          CASE(new_pages_unseen)};
#ifdef ON_DEVICE
  gpu_start();
#endif
  return run_cases(argc, argv, MPI_THREAD_SINGLE, cases, LENGTH(cases));
}
