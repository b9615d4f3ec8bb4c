// Times device memory between two ranks. It prints "MODE ROW MICROSECONDS", one way for a
// ping-pong.
//
//   device staged [brief]   by hand through pinned memory, as on an MPI that is not CUDA-aware
//   device direct [brief]   with device pointers
//
// With "brief" the large messages are small and the rounds few, to see that it runs.

#include <cuda.h>

#include "tests/programs/harness.h"

#include "tests/programs/gpu.h"

enum { kBlock = 8, kBlocks = 100000, kLarge = 64 << 20, kBrieflyLarge = 1 << 20 };

struct Row {
  const char* name;
  enum Kind kind;
  int size;    // Of the buffer.
  int stride;  // Between the blocks of the message; 0 if it is the whole buffer.
  int rounds;
};

struct Message {
  MPI_Datatype type;
  int count;
  void* pinned;  // For a message of bytes that is staged by hand; else null.
};

static void send_from(const struct Message* message, void* device) {
  if (message->pinned) CU(cuMemcpyDtoH(message->pinned, (CUdeviceptr)device, message->count));
  MPI_Send(message->pinned ? message->pinned : device, message->count, message->type, next, 0,
           WORLD);
}

// A copy from pinned memory is complete when it returns.
static void receive_into(const struct Message* message, void* device) {
  MPI_Recv(message->pinned ? message->pinned : device, message->count, message->type, next, 0,
           WORLD, MPI_STATUS_IGNORE);
  if (message->pinned) CU(cuMemcpyHtoD((CUdeviceptr)device, message->pinned, message->count));
}

// Rank 0's `out` goes to rank 1's `in`, and from there to rank 0's `in`.
static double bounce(const struct Message* message, void* out, void* in, int rounds) {
  gpu_synchronize();
  MPI_Barrier(WORLD);
  const double start = MPI_Wtime();
  for (int round = 0; round < rounds; ++round) {
    if (rank == 0) send_from(message, out);
    receive_into(message, in);
    if (rank == 1) send_from(message, in);
  }
  return (MPI_Wtime() - start) / (2 * rounds);
}

static void write_pattern(void* device, int size, int seed) {
  char* contents = filled(size, seed);
  gpu_write(device, contents, size);
  free(contents);
}

// The message has arrived, and the gaps between its blocks are as they were.
static void check_payload(const struct Row* row, const void* device, int sent, int before) {
  unsigned char* got = malloc(row->size);
  gpu_read_unordered(got, device, row->size);
  int wrong = 0;
  for (int i = 0; i < row->size; ++i) {
    wrong |= got[i] != pattern(i, row->stride && i % row->stride >= kBlock ? before : sent);
  }
  CHECK(!wrong);
  free(got);
}

static double seconds_one_way(const struct Row* row, int staged) {
  enum { kSent = 1, kBefore = 2 };
  struct Message message = {MPI_BYTE, row->size, staged ? gpu_allocate(kPinned, row->size) : NULL};
  if (row->stride) {
    MPI_Type_vector(row->size / row->stride, kBlock, row->stride, MPI_BYTE, &message.type);
    MPI_Type_commit(&message.type);
    message.count = 1;
  }
  void* out = gpu_allocate(row->kind, row->size);
  void* in = gpu_allocate(row->kind, row->size);
  bounce(&message, out, in, row->rounds / 10 + 1);
  write_pattern(out, row->size, kSent);
  write_pattern(in, row->size, kBefore + rank);
  const double seconds = bounce(&message, out, in, row->rounds);
  check_payload(row, in, kSent, kBefore + rank);
  gpu_free(row->kind, out);
  gpu_free(row->kind, in);
  if (staged) gpu_free(kPinned, message.pinned);
  if (row->stride) MPI_Type_free(&message.type);
  return seconds;
}

enum { kFaces = 26, kFace = 256 << 10 };

static void halo(char* out, char* in, int size) {
  MPI_Request requests[2 * kFaces];
  const long face = size / kFaces;
  for (int i = 0; i < kFaces; ++i)
    MPI_Irecv(in + i * face, face, MPI_BYTE, next, i, WORLD, &requests[i]);
  for (int i = 0; i < kFaces; ++i)
    MPI_Isend(out + i * face, face, MPI_BYTE, next, i, WORLD, &requests[kFaces + i]);
  MPI_Waitall(2 * kFaces, requests, MPI_STATUSES_IGNORE);
}

static void allreduce(char* out, char* in, int size) {
  MPI_Allreduce(out, in, size / 4, MPI_FLOAT, MPI_SUM, WORLD);
}

static void alltoall(char* out, char* in, int size) {
  MPI_Alltoall(out, size / 2, MPI_BYTE, in, size / 2, MPI_BYTE, WORLD);
}

struct Exchange {
  const char* name;
  void (*run)(char* out, char* in, int size);
  int size;
  int rounds;
};

// The result must be that of the same exchange in host memory.
static double seconds_of(const struct Exchange* exchange, int staged) {
  const int size = exchange->size;
  char* out = gpu_allocate(kDevice, size);
  char* in = gpu_allocate(kDevice, size);
  float* host_out = gpu_allocate(kPinned, size);
  char* host_in = gpu_allocate(kPinned, size);
  for (int i = 0; i < size / 4; ++i) host_out[i] = (float)(i % 1000 + 1000 * rank);
  gpu_write(out, host_out, size);
  double start = 0;
  for (int round = -1; round < exchange->rounds; ++round) {
    if (round == 0) MPI_Barrier(WORLD), start = MPI_Wtime();
    if (staged) CU(cuMemcpyDtoH(host_out, (CUdeviceptr)out, size));
    exchange->run(staged ? (char*)host_out : out, staged ? host_in : in, size);
    if (staged) CU(cuMemcpyHtoD((CUdeviceptr)in, host_in, size));
  }
  const double seconds = (MPI_Wtime() - start) / exchange->rounds;
  exchange->run((char*)host_out, host_in, size);
  gpu_read_unordered(host_out, in, size);
  CHECK(memcmp(host_out, host_in, size) == 0);
  gpu_free(kDevice, out);
  gpu_free(kDevice, in);
  gpu_free(kPinned, host_out);
  gpu_free(kPinned, host_in);
  return seconds;
}

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(WORLD, &rank);
  MPI_Comm_size(WORLD, &ranks);
  CHECK(ranks == 2 && argc > 1);
  next = previous = 1 - rank;
  const int staged = strcmp(argv[1], "staged") == 0;
  const int brief = argc > 2 && strcmp(argv[2], "brief") == 0;
  CHECK(staged || strcmp(argv[1], "direct") == 0);
  const int large = brief ? kBrieflyLarge : kLarge;
  const struct Row rows[] = {
      {"small", kDevice, 8, 0, 2000},
      {"large", kDevice, large, 0, 20},
      {"pool", kPool, large, 0, 20},
      {"vmm", kVmm, large, 0, 20},
      {"contiguous", kDevice, kBlocks * kBlock, 0, 200},
      {"strided", kDevice, 2 * kBlocks * kBlock, 2 * kBlock, 200},
  };
  gpu_start();
  for (int i = 0; i < (staged ? 2 : LENGTH(rows));
       ++i) {  // The rest are compared among themselves.
    struct Row row = rows[i];
    if (brief) row.rounds = 1;
    const double seconds = seconds_one_way(&row, staged);
    if (rank == 0) printf("%s %s %.3f\n", argv[1], row.name, seconds * 1e6);
  }
  const struct Exchange exchanges[] = {{"halo", halo, kFaces * kFace, brief ? 1 : 100},
                                       {"allreduce", allreduce, large, brief ? 1 : 10},
                                       {"alltoall", alltoall, large, brief ? 1 : 10}};
  for (int i = 0; i < LENGTH(exchanges); ++i) {
    const double seconds = seconds_of(&exchanges[i], staged);
    if (rank == 0) printf("%s %s %.3f\n", argv[1], exchanges[i].name, seconds * 1e6);
  }
  return MPI_Finalize();
}
