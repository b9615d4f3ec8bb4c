// Times MPI operations. Each argument is a row, KIND:BYTES. For every batch rank 0 prints
// "ROW MICROSECONDS HOP HOP": the time of one operation, and with two ranks, of a cache line's hop
// just before and after. It fails if a payload arrives changed. THREAD_MULTIPLE=1 asks for that
// level, and CORES=near or CORES=distant for that placement.

#define _GNU_SOURCE
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "bare.h"
#include "payload.h"

enum { kBatches = 7, kWindow = 64, kPosted = 4096, kStride = 8, kFaces = 6 };
static const double kBatchSeconds = 0.002;
static const double kWarmUpSeconds = 0.01;

static int rank, ranks, other;
static MPI_Request requests[kPosted];
static MPI_Datatype vector = MPI_DATATYPE_NULL;
static MPI_Win exposed = MPI_WIN_NULL;  // Over `out`.

// Each kind does one round, and returns how many operations that was. With `check` it then reads
// what it has received.

static int there_and_back(int touch) {
  stamp += touch;
  for (int sender = 0; sender < 2; ++sender) {
    if (sender == rank % 2) {
      if (touch) write_words(out, size);
      MPI_Send(out, size, MPI_BYTE, other, 0, WORLD);
    } else {
      MPI_Recv(in, size, MPI_BYTE, other, 0, WORLD, MPI_STATUS_IGNORE);
      if (touch) read_words(in, size, stamp);
    }
  }
  return 2;
}

static int pingpong(int check) {
  there_and_back(0);
  if (check) read_words(in, size, stamp);
  return 2;
}

static int touched(int check) { return there_and_back(1); }

// The receives are posted in the order of their tags, or against it.
static int stream(int count, int reversed, int check) {
  for (int i = 0; i < count && rank % 2 == 1; ++i) {
    MPI_Irecv((char*)in + (size_t)i * size, size, MPI_BYTE, other, reversed ? i : 0, WORLD,
              &requests[i]);
  }
  if (reversed) MPI_Barrier(WORLD);
  for (int i = 0; i < count && rank % 2 == 0; ++i) {
    const int place = reversed ? count - 1 - i : i;
    MPI_Isend((char*)out + (size_t)place * size, size, MPI_BYTE, other, reversed ? place : 0, WORLD,
              &requests[i]);
  }
  MPI_Waitall(count, requests, MPI_STATUSES_IGNORE);
  if (rank % 2 == 0) MPI_Recv(NULL, 0, MPI_BYTE, other, 0, WORLD, MPI_STATUS_IGNORE);
  if (rank % 2 == 1) MPI_Send(NULL, 0, MPI_BYTE, other, 0, WORLD);
  if (rank % 2 == 1 && check) read_words(in, (size_t)count * size, stamp);
  return count;
}

static int window(int check) { return stream(kWindow, 0, check); }
static int reverse(int check) { return stream(kPosted, 1, check); }

static int allocate(int check) {
  void* block = NULL;
  MPI_Alloc_mem(size, MPI_INFO_NULL, &block);
  if (check) memset(block, 1, size);
  MPI_Free_mem(block);
  return 1;
}

static void swap(const void* from, void* to, int count, MPI_Datatype type) {
  MPI_Sendrecv(from, count, type, other, 0, to, count, type, other, 0, WORLD, MPI_STATUS_IGNORE);
}

static int sendrecv(int check) {
  swap(out, in, size, MPI_BYTE);
  if (check) read_words(in, size, stamp);
  return 1;
}

// As a stencil code does.
static int halo(int check) {
  ++stamp;
  write_words(out, size);
  MPI_Irecv(in, size, MPI_BYTE, other, 0, WORLD, &requests[0]);
  MPI_Isend(out, size, MPI_BYTE, other, 0, WORLD, &requests[1]);
  MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
  read_words(in, size, stamp);
  return 1;
}

static char* face_of(uint64_t* buffer, int face) { return (char*)buffer + (size_t)face * size; }

// The same with six faces.
static int faces(int check) {
  ++stamp;
  write_words(out, (size_t)kFaces * size);
  for (int i = 0; i < kFaces; ++i)
    MPI_Irecv(face_of(in, i), size, MPI_BYTE, other, i, WORLD, &requests[i]);
  for (int i = 0; i < kFaces; ++i) {
    MPI_Isend(face_of(out, i), size, MPI_BYTE, other, i, WORLD, &requests[kFaces + i]);
  }
  MPI_Waitall(2 * kFaces, requests, MPI_STATUSES_IGNORE);
  read_words(in, (size_t)kFaces * size, stamp);
  return 1;
}

// A row's first round makes the requests, and its last one frees them.
static int persistent(int check) {
  static int made;
  for (int i = 0; !made && i < kFaces; ++i) {
    MPI_Recv_init(face_of(in, i), size, MPI_BYTE, other, i, WORLD, &requests[i]);
    MPI_Send_init(face_of(out, i), size, MPI_BYTE, other, i, WORLD, &requests[kFaces + i]);
  }
  ++stamp;
  write_words(out, (size_t)kFaces * size);
  MPI_Startall(2 * kFaces, requests);
  MPI_Waitall(2 * kFaces, requests, MPI_STATUSES_IGNORE);
  read_words(in, (size_t)kFaces * size, stamp);
  for (int i = 0; made && check && i < 2 * kFaces; ++i) MPI_Request_free(&requests[i]);
  made = !(made && check);
  return 1;
}

static int swapped(int check) {
  ++stamp;
  write_words(out, size);
  return sendrecv(1);
}

static int churn(int check) {
  uint64_t* blocks[2];
  for (int i = 0; i < 2; ++i) MPI_Alloc_mem(size, MPI_INFO_NULL, &blocks[i]);
  write_words(blocks[0], size);
  swap(blocks[0], blocks[1], size, MPI_BYTE);
  if (check) read_words(blocks[1], size, stamp);
  for (int i = 0; i < 2; ++i) MPI_Free_mem(blocks[i]);
  return 1;
}

static int strided(int check) {
  if (check) {
    if (vector != MPI_DATATYPE_NULL) MPI_Type_free(&vector);
    MPI_Type_vector(size / 8, 1, kStride, MPI_DOUBLE, &vector);
    MPI_Type_commit(&vector);
  }
  swap(out, in, 1, vector);
  for (size_t i = 0; check && i < (size_t)size; i += kStride) require(in[i] == stamp + i);
  return 1;
}

static int sum(int everywhere, int check) {
  double* given = (double*)out;
  double* sums = (double*)in;
  const int count = size / 8;
  for (int i = 0; check && i < count; ++i) given[i] = i + rank;
  if (everywhere) MPI_Allreduce(given, sums, count, MPI_DOUBLE, MPI_SUM, WORLD);
  if (!everywhere) MPI_Reduce(given, sums, count, MPI_DOUBLE, MPI_SUM, 0, WORLD);
  for (int i = 0; check && (everywhere || rank == 0) && i < count; ++i) {
    require(sums[i] == ranks * (i + (ranks - 1) / 2.0));
  }
  return 1;
}

static int allreduce(int check) { return sum(1, check); }
static int reduce(int check) { return sum(0, check); }

static int barrier(int check) {
  MPI_Barrier(WORLD);
  return 1;
}

static int bcast(int check) {
  MPI_Bcast(rank == 0 ? out : in, size, MPI_BYTE, 0, WORLD);
  if (check && rank != 0) read_words(in, size, stamp);
  return 1;
}

// Each rank in turn is the root.
static int turns(int check) {
  for (int root = 0; root < ranks; ++root) {
    ++stamp;
    if (rank == root) write_words(out, size);
    MPI_Bcast(rank == root ? out : in, size, MPI_BYTE, root, WORLD);
    if (rank != root) read_words(in, size, stamp);
  }
  return ranks;
}

static int allgatherv(int check) {
  int counts[ranks];
  int places[ranks];
  for (int i = 0; i < ranks; ++i) {
    counts[i] = size;
    places[i] = i * size;
  }
  ++stamp;
  write_words(out, size);
  MPI_Allgatherv(out, size, MPI_BYTE, in, counts, places, MPI_BYTE, WORLD);
  for (size_t i = 0; i < ranks; ++i) read_words(in + i * size / 8, size, stamp);
  return 1;
}

static int iallreduce(int check) {
  const double one = 1;
  double all = 0;
  MPI_Iallreduce(&one, &all, 1, MPI_DOUBLE, MPI_SUM, WORLD, requests);
  MPI_Wait(requests, MPI_STATUS_IGNORE);
  require(all == ranks);
  return 1;
}

static int allgather(int check) {
  MPI_Allgather(out, size, MPI_BYTE, in, size, MPI_BYTE, WORLD);
  for (size_t i = 0; check && i < ranks; ++i) read_words(in + i * size / 8, size, stamp);
  return 1;
}

static int alltoall(int check) {
  MPI_Alltoall(out, size, MPI_BYTE, in, size, MPI_BYTE, WORLD);
  for (size_t i = 0; check && i < ranks; ++i) {
    read_words(in + i * size / 8, size, stamp + (size_t)rank * size / 8);
  }
  return 1;
}

// The target waits in the barrier that ends the batch.
static int locked(int check) {
  if (exposed == MPI_WIN_NULL) MPI_Win_create(out, size, 1, MPI_INFO_NULL, WORLD, &exposed);
  if (check) MPI_Barrier(WORLD);
  if (rank % 2 == 1) return 1;
  MPI_Win_lock(MPI_LOCK_EXCLUSIVE, other, 0, exposed);
  MPI_Get(in, size, MPI_BYTE, other, 0, size, MPI_BYTE, exposed);
  MPI_Win_unlock(other, exposed);
  if (check) read_words(in, size, stamp);
  return 1;
}

static int copy(int check) {
  memcpy(in, out, size);
  if (check) read_words(in, size, stamp);
  return 1;
}

static int across(int check) {
  static struct Neighbour neighbour;
  if (check) neighbour = meet(rank, (struct Neighbour){getpid(), 0, out});
  const int allowed = rank == 1 || read_across(neighbour, in, size);
  if (check && rank == 0 && allowed) read_words(in, size, stamp);
  return allowed;
}

struct Kind {
  const char* name;
  int (*round)(int check);
  int times;  // The buffers hold this many messages; 0 is one for each rank.
};

static const struct Kind kKinds[] = {
    {"pingpong", pingpong, 1},
    {"touched", touched, 1},
    {"window", window, kWindow},
    {"reverse", reverse, kPosted},
    {"allocate", allocate, 1},
    {"sendrecv", sendrecv, 1},
    {"churn", churn, 1},
    {"strided", strided, kStride},
    {"allreduce", allreduce, 1},
    {"reduce", reduce, 1},
    {"barrier", barrier, 1},
    {"bcast", bcast, 1},
    {"allgather", allgather, 0},
    {"alltoall", alltoall, 0},
    {"memcpy", copy, 1},
    {"across", across, 1},
    {"halo", halo, 1},
    {"locked", locked, 1},
    {"faces", faces, kFaces},
    {"persistent", persistent, kFaces},
    {"swapped", swapped, 1},
    {"turns", turns, 1},
    {"allgatherv", allgatherv, 0},
    {"iallreduce", iallreduce, 1},
};

// Microseconds an operation, until the last rank is done.
static double time_batch(const struct Kind* kind, int rounds) {
  long operations = 0;
  MPI_Barrier(WORLD);
  const double start = MPI_Wtime();
  for (int i = 0; i < rounds; ++i) operations += kind->round(0);
  MPI_Barrier(WORLD);
  return (MPI_Wtime() - start) * 1e6 / (double)operations;
}

static void checked_round(const struct Kind* kind, size_t bytes) {
  ++stamp;
  write_words(out, bytes);
  kind->round(1);
  MPI_Barrier(WORLD);
}

// Runs for about that long.
static int rounds_to_fill(const struct Kind* kind, double seconds) {
  int rounds = 1;
  for (int enough = 0; !enough; rounds *= 2) {
    const double start = MPI_Wtime();
    time_batch(kind, rounds);
    enough = MPI_Wtime() - start > seconds / 2;
    MPI_Bcast(&enough, 1, MPI_INT, 0, WORLD);
  }
  return rounds;
}

// A hypervisor tends to move busy cores close together, and to place them anew after a sleep. So
// this spins or sleeps until they are as wanted, but for no more than a second in all.
static void seek_placement(struct Line* lines, int wants_distant) {
  enum { kNapMicroseconds = 3000, kDistantNanoseconds = 150 };
  static double seconds_left = 1;
  for (int enough = 0; !enough;) {
    const double start = MPI_Wtime();
    enough = (time_hop(lines, rank) > kDistantNanoseconds) == wants_distant || seconds_left < 0;
    MPI_Bcast(&enough, 1, MPI_INT, 0, WORLD);
    if (!enough && wants_distant) usleep(kNapMicroseconds);
    seconds_left -= MPI_Wtime() - start;
  }
}

static void time_row(const char* row, const struct Kind* kind, struct Line* lines) {
  const size_t bytes = (size_t)size * (kind->times ? kind->times : ranks);
  out = zeroed_pages(bytes + 8);
  in = zeroed_pages(bytes + 8);
  checked_round(kind, bytes);
  const char* cores = getenv("CORES");
  if (lines && cores) seek_placement(lines, strcmp(cores, "distant") == 0);
  rounds_to_fill(kind, kWarmUpSeconds);
  const int rounds = rounds_to_fill(kind, kBatchSeconds);
  double before = lines ? time_hop(lines, rank) : 0;
  for (int batch = 0; batch < kBatches; ++batch) {
    const double time = time_batch(kind, rounds);
    const double after = lines ? time_hop(lines, rank) : 0;
    if (rank == 0) printf("%s %.5f %.0f %.0f\n", row, time, before, after);
    before = after;
  }
  checked_round(kind, bytes);
  if (exposed != MPI_WIN_NULL) MPI_Win_free(&exposed);
  free(out);
  free(in);
}

int main(int argc, char** argv) {
  int level = getenv("THREAD_MULTIPLE") ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE;
  MPI_Init_thread(&argc, &argv, level, &level);
  MPI_Comm_rank(WORLD, &rank);
  MPI_Comm_size(WORLD, &ranks);
  other = rank ^ 1;
  struct Line* lines = ranks == 2 ? share_lines(rank) : NULL;
  for (int i = 1; i < argc; ++i) {
    const struct Kind* kind = NULL;
    char name[16] = "";
    const int fields = sscanf(argv[i], "%15[a-z]:%d", name, &size);
    for (size_t k = 0; k < sizeof kKinds / sizeof *kKinds; ++k) {
      if (fields == 2 && strcmp(name, kKinds[k].name) == 0) kind = &kKinds[k];
    }
    if (kind == NULL) {
      fprintf(stderr, "%s is not a row\n", argv[i]);
      return MPI_Abort(WORLD, 2);
    }
    time_row(argv[i], kind, lines);
  }
  if (vector != MPI_DATATYPE_NULL) MPI_Type_free(&vector);
  return MPI_Finalize();
}
