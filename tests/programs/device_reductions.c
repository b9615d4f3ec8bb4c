// A collective on device buffers gives the very bytes that it does on host buffers, whichever ranks
// have which. Any number of ranks.

#include "device_buffers.h"

enum { kBytes = 40000 };  // For each rank: too many to be staged.

// As numbers of any type they are finite, and some are zero.
static char* numbers(size_t size, int seed) {
  unsigned char* bytes = malloc(size);
  unsigned state = 1 + seed;
  for (size_t i = 0; i < size; ++i) {
    bytes[i] = (i / 16 + seed) % 5 == 0 ? 0 : rand_r(&state);
    if (i % 4 == 3 && bytes[i] != 0) bytes[i] = (bytes[i] & 0x80) | (0x3e + bytes[i] % 3);
  }
  return (char*)bytes;
}

struct Call {
  MPI_Datatype type;
  MPI_Op operation;
  int count;  // For each rank.
  int in_place;
};
typedef void Collective(const struct Call*, const void* out, void* in);

// Bits of `devices` say which ranks take part with device memory.
static void compare(Collective* collective, const struct Call* call, size_t size,
                    unsigned devices) {
  char* out = numbers(size, rank);
  char* wanted = numbers(size, rank + ranks);
  char* got = numbers(size, rank + ranks);
  char* there_out = out;
  char* there_in = got;
  const int uses_device = devices >> rank % 32 & 1;
  if (uses_device) {
    gpu_write(there_out = gpu_allocate(kDevice, size), out, size);
    gpu_write(there_in = gpu_allocate(kDevice, size), got, size);
  }
  collective(call, call->in_place ? MPI_IN_PLACE : out, wanted);
  collective(call, call->in_place ? MPI_IN_PLACE : there_out, there_in);
  if (uses_device) {
    gpu_read(got, there_in, size);
    gpu_free(kDevice, there_out);
    gpu_free(kDevice, there_in);
  }
  CHECK(memcmp(got, wanted, size) == 0);
  free(out);
  free(wanted);
  free(got);
}

static void allreduce(const struct Call* call, const void* out, void* in) {
  MPI_Allreduce(out, in, call->count * ranks, call->type, call->operation, WORLD);
}

static void iallreduce(const struct Call* call, const void* out, void* in) {
  MPI_Request request;
  MPI_Iallreduce(out, in, call->count * ranks, call->type, call->operation, WORLD, &request);
  MPI_Wait(&request, MPI_STATUS_IGNORE);
}

static void reduce(const struct Call* call, const void* out, void* in) {
  const int is_root = rank == ranks - 1;
  MPI_Reduce(!is_root && call->in_place ? in : out, is_root ? in : NULL, call->count * ranks,
             call->type, call->operation, ranks - 1, WORLD);
}

static void reduce_scatter(const struct Call* call, const void* out, void* in) {
  MPI_Reduce_scatter_block(out, in, call->count, call->type, call->operation, WORLD);
}

static void scan(const struct Call* call, const void* out, void* in) {
  MPI_Scan(out, in, call->count * ranks, call->type, call->operation, WORLD);
}

static void exscan(const struct Call* call, const void* out, void* in) {
  MPI_Exscan(out, in, call->count * ranks, call->type, call->operation, WORLD);
}

static void bcast(const struct Call* call, const void* out, void* in) {
  MPI_Bcast(in, call->count * ranks, call->type, ranks - 1, WORLD);
}

static void alltoall(const struct Call* call, const void* out, void* in) {
  MPI_Alltoall(out, call->count, call->type, in, call->count, call->type, WORLD);
}

static void iallgather(const struct Call* call, const void* out, void* in) {
  MPI_Request request;
  MPI_Iallgather(out, call->count, call->type, in, call->count, call->type, WORLD, &request);
  MPI_Wait(&request, MPI_STATUS_IGNORE);
}

static void gather(const struct Call* call, const void* out, void* in) {
  MPI_Gather(rank != 0 && call->in_place ? in : out, call->count, call->type, in, call->count,
             call->type, 0, WORLD);
}

static void scatter(const struct Call* call, const void* out, void* in) {
  if (!call->in_place)
    MPI_Scatter(out, call->count, call->type, in, call->count, call->type, 0, WORLD);
}

static void every_operation(void) {
  const MPI_Datatype types[] = {MPI_FLOAT,    MPI_DOUBLE,  MPI_INT8_T,   MPI_UINT8_T, MPI_INT16_T,
                                MPI_UINT16_T, MPI_INT32_T, MPI_UINT32_T, MPI_INT64_T, MPI_UINT64_T};
  const MPI_Op operations[] = {MPI_SUM, MPI_PROD, MPI_MAX,  MPI_MIN, MPI_LAND,
                               MPI_LOR, MPI_LXOR, MPI_BAND, MPI_BOR, MPI_BXOR};
  for (int type = 0; type < LENGTH(types); ++type) {
    for (int operation = 0; operation < (type < 2 ? 4 : LENGTH(operations)); ++operation) {
      const struct Call call = {types[type], operations[operation], 600, 0};
      compare(iallreduce, &call, (size_t)ranks * 600 * 8, ~0U);
    }
  }
  const struct Call call = {MPI_C_DOUBLE_COMPLEX, MPI_SUM, kBytes / 16, 0};
  compare(allreduce, &call, (size_t)ranks * kBytes, ~0U);
}

static void each_of(Collective* const* collectives, int count, MPI_Datatype type, int elements,
                    size_t size) {
  const unsigned devices[] = {~0U, 0x55555555, 0xaaaaaaaa};
  for (int i = 0; i < count * 2 * LENGTH(devices); ++i) {
    const struct Call call = {type, MPI_SUM, elements, i % 2};
    compare(collectives[i / 2 / LENGTH(devices)], &call, ranks * size,
            devices[i / 2 % LENGTH(devices)]);
  }
}

static void every_reduction(void) {
  Collective* const all[] = {allreduce, iallreduce, reduce, reduce_scatter, scan, exscan};
  each_of(all, LENGTH(all), MPI_FLOAT, kBytes / 4, kBytes);
  each_of(all + 1, 1, MPI_FLOAT, 1, 4);
}

static void every_move(void) {
  Collective* const all[] = {bcast, alltoall, iallgather, gather, scatter};
  MPI_Datatype with_gap;
  MPI_Type_create_resized(MPI_DOUBLE, 0, 16, &with_gap);
  MPI_Type_commit(&with_gap);
  each_of(all, LENGTH(all), MPI_BYTE, kBytes, kBytes);
  each_of(all, LENGTH(all), with_gap, kBytes / 8, 2L * kBytes);
  each_of(all + 2, 1, MPI_BYTE, 5, 5);
  MPI_Type_free(&with_gap);
}

// More than an algorithm takes at a time.
static void in_several_steps(void) {
  enum { kBlock = 1 << 18, kBlocks = 33 };
  MPI_Datatype block;
  MPI_Datatype with_gap;
  MPI_Type_contiguous(kBlock, MPI_BYTE, &block);
  MPI_Type_create_resized(block, 0, kBlock + 8, &with_gap);
  MPI_Type_commit(&with_gap);
  const struct Call moved = {with_gap, MPI_OP_NULL, kBlocks, 1};
  const struct Call reduced = {MPI_DOUBLE, MPI_SUM, kBlock / 8 * kBlocks, 0};
  const size_t size = (size_t)ranks * kBlocks * (kBlock + 8);
  compare(bcast, &moved, size, ~2U);
  compare(alltoall, &moved, size, ~2U);
  compare(allreduce, &reduced, size, ~2U);
  MPI_Type_free(&block);
  MPI_Type_free(&with_gap);
}

int main(int argc, char** argv) {
  const struct Case cases[] = {CASE(every_operation), CASE(every_reduction), CASE(every_move),
                               CASE(in_several_steps)};
  gpu_start();
  return run_cases(argc, argv, MPI_THREAD_SINGLE, cases, LENGTH(cases));
}
