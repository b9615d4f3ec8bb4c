// Device buffers in local calls, one-sided calls and I/O. Two ranks.

#include "device_buffers.h"

#ifdef OPEN_MPI
#include <mpi-ext.h>
#endif

enum { kSize = 4096 };

static int* device_int(int value) {
  int* device = gpu_allocate(kDevice, sizeof value);
  gpu_write(device, &value, sizeof value);
  return device;
}

static int take_int(int* device) {
  int value = 0;
  gpu_read_unordered(&value, device, sizeof value);
  gpu_free(kDevice, device);
  return value;
}

int MPIX_Query_cuda_support(void);    // NOLINT(readability-redundant-declaration)
#pragma weak MPIX_Query_cuda_support  // The standard ABI has none, but Pinion does.

static void the_query_says_yes(void) { CHECK(MPIX_Query_cuda_support() == 1); }

static void reduce_local(void) {
  int* in = device_int(3);
  int* out = device_int(4);
  MPI_Reduce_local(in, out, 1, MPI_INT, MPI_PROD);
  CHECK(take_int(out) == 12 && take_int(in) == 3);
}

static void pack_and_unpack(void) {
  char* packed = on_device(3L * kSize, 0);
  int position = 0;
  for (int seed = 1; seed <= 2; ++seed) {
    char* data = on_device(kSize, seed);
    MPI_Pack(data, kSize, MPI_BYTE, packed, 3 * kSize, &position, WORLD);
    gpu_free(kDevice, data);
  }
  CHECK(position == 2 * kSize);
  position = 0;
  for (int seed = 1; seed <= 2; ++seed) {
    char* data = on_device(kSize, 0);
    MPI_Unpack(packed, 3 * kSize, &position, data, kSize, MPI_BYTE, WORLD);
    expect_and_free(data, kSize, seed);
  }

  int* value = device_int(0x01020304);
  int* back = device_int(0);
  MPI_Aint place = 4;
  MPI_Pack_external("external32", value, 1, MPI_INT, packed, kSize, &place);
  char* bytes = contents_of(packed, 9);
  CHECK(place == 8 && bytes[4] == 1 && bytes[7] == 4 && (unsigned char)bytes[8] == pattern(8, 1));
  place = 4;
  MPI_Unpack_external("external32", packed, kSize, &place, back, 1, MPI_INT);
  CHECK(take_int(back) == take_int(value));
  free(bytes);
  gpu_free(kDevice, packed);
}

#if MPI_VERSION >= 4
// A partition is taken when it is ready, and can be used when it has arrived.
static void partitions(void) {
  char* out = on_device(2L * kSize, -1);
  char* in = on_device(2L * kSize, -1);
  MPI_Request requests[2];
  MPI_Psend_init(out, 2, kSize, MPI_BYTE, next, 0, WORLD, MPI_INFO_NULL, &requests[0]);
  MPI_Precv_init(in, 2, kSize, MPI_BYTE, previous, 0, WORLD, MPI_INFO_NULL, &requests[1]);
  for (int round = 0; round < 2; ++round) {
    char* contents = filled(kSize, rank + round);
    MPI_Startall(2, requests);
    for (long i = 0; i < 2; ++i) {
      gpu_write(out + i * kSize, contents, kSize);
      MPI_Pready(i, requests[0]);
    }
    for (int arrived = 0; !arrived;) MPI_Parrived(requests[1], 1, &arrived);
    expect(in + kSize, kSize, previous + round);
    MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
    expect(in, kSize, previous + round);
    free(contents);
  }
  for (int i = 0; i < 2; ++i) MPI_Request_free(&requests[i]);
  gpu_free(kDevice, out);
  gpu_free(kDevice, in);
}
#endif

enum Completion { kFence, kUnlock, kUnlockAll, kFlush, kFlushLocalAll, kComplete, kRequest, kWays };

// Puts into the first half of the next rank's window, and gets the second.
static void put_and_get(enum Completion way) {
  char* memory = NULL;
  char* out = on_device(kSize, rank + way);
  char* in = on_device(kSize, -1);
  MPI_Win window;
  MPI_Group all;
  MPI_Request requests[2];
  MPI_Win_allocate(2L * kSize, 1, MPI_INFO_NULL, WORLD, &memory, &window);
  MPI_Win_get_group(window, &all);
  fill(memory + kSize, kSize, 20 + rank);
  MPI_Barrier(WORLD);
  if (way == kFence) {
    MPI_Win_fence(0, window);
  } else if (way == kComplete) {
    MPI_Win_post(all, 0, window);
    MPI_Win_start(all, 0, window);
  } else if (way == kUnlock) {
    MPI_Win_lock(MPI_LOCK_SHARED, next, 0, window);
  } else {
    MPI_Win_lock_all(0, window);
  }
  if (way == kRequest) {
    MPI_Rput(out, kSize, MPI_BYTE, next, 0, kSize, MPI_BYTE, window, &requests[0]);
    MPI_Rget(in, kSize, MPI_BYTE, next, kSize, kSize, MPI_BYTE, window, &requests[1]);
  } else {
    MPI_Put(out, kSize, MPI_BYTE, next, 0, kSize, MPI_BYTE, window);
    MPI_Get(in, kSize, MPI_BYTE, next, kSize, kSize, MPI_BYTE, window);
  }
  switch (way) {
    case kFence: MPI_Win_fence(0, window); break;
    case kUnlock: MPI_Win_unlock(next, window); break;
    case kUnlockAll: MPI_Win_unlock_all(window); break;
    case kFlush: MPI_Win_flush(next, window); break;
    case kFlushLocalAll: MPI_Win_flush_local_all(window); break;
    case kComplete: MPI_Win_complete(window); break;
    default: MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
  }
  expect_and_free(in, kSize, 20 + next);
  gpu_free(kDevice, out);
  if (way == kComplete) MPI_Win_wait(window);
  if (way == kFlush || way == kFlushLocalAll || way == kRequest) MPI_Win_unlock_all(window);
  MPI_Barrier(WORLD);
  CHECK(holds(memory, kSize, previous + way));
  MPI_Group_free(&all);
  MPI_Win_free(&window);
}

static void every_synchronisation(void) {
  for (enum Completion way = 0; way < kWays; ++way) put_and_get(way);
}

static void atomics(void) {
  int* memory = NULL;
  int* operands[] = {device_int(5), device_int(20), device_int(1)};
  int* results[] = {device_int(-1), device_int(-1), device_int(-1), device_int(-1)};
  MPI_Win window;
  MPI_Request request;
  MPI_Win_allocate(4 * sizeof(int), sizeof(int), MPI_INFO_NULL, WORLD, &memory, &window);
  *memory = 0;
  MPI_Barrier(WORLD);
  MPI_Win_lock_all(0, window);
  MPI_Accumulate(operands[0], 1, MPI_INT, next, 0, 1, MPI_INT, MPI_SUM, window);
  MPI_Raccumulate(operands[0], 1, MPI_INT, next, 0, 1, MPI_INT, MPI_SUM, window, &request);
  MPI_Wait(&request, MPI_STATUS_IGNORE);
  MPI_Get_accumulate(operands[0], 1, MPI_INT, results[0], 1, MPI_INT, next, 0, 1, MPI_INT, MPI_SUM,
                     window);
  MPI_Fetch_and_op(operands[0], results[1], MPI_INT, next, 0, MPI_SUM, window);
  MPI_Compare_and_swap(operands[2], operands[1], results[2], MPI_INT, next, 0, window);
  MPI_Rget_accumulate(NULL, 0, MPI_INT, results[3], 1, MPI_INT, next, 0, 1, MPI_INT, MPI_NO_OP,
                      window, &request);
  MPI_Win_flush_all(window);  // Which completes the request's operation too.
  for (int i = 0; i < 4; ++i) CHECK(take_int(results[i]) == (i < 3 ? 10 + 5 * i : 1));
  MPI_Wait(&request, MPI_STATUS_IGNORE);
  MPI_Win_unlock_all(window);
  MPI_Win_free(&window);
  for (int i = 0; i < 3; ++i) gpu_free(kDevice, operands[i]);
}

// Each rank has a file of its own. The read asks for more than there is, except of Intel MPI,
// which then clears the rest.
static void access_a_file(int way) {
  char name[32];
  char* out = on_device(kSize, way);
  char* in = on_device(2L * kSize, way);
  MPI_File file;
  MPI_Status status;
  MPI_Request request = MPI_REQUEST_NULL;
  gpu_memset_async(in, 0, kSize);
  snprintf(name, sizeof name, "data.%d.%d", rank, way);
  CHECK(MPI_File_open(MPI_COMM_SELF, name,
                      MPI_MODE_CREATE | MPI_MODE_RDWR | MPI_MODE_DELETE_ON_CLOSE, MPI_INFO_NULL,
                      &file) == MPI_SUCCESS);
  MPI_File_set_errhandler(file, MPI_ERRORS_ARE_FATAL);
#define ACCESS(verb, data, count)                                                     \
  switch (way) {                                                                      \
    case 0: MPI_File_##verb(file, data, count, MPI_BYTE, &status); break;             \
    case 1: MPI_File_##verb##_at(file, 0, data, count, MPI_BYTE, &status); break;     \
    case 2: MPI_File_##verb##_all(file, data, kSize, MPI_BYTE, &status); break;       \
    case 3: MPI_File_##verb##_at_all(file, 0, data, kSize, MPI_BYTE, &status); break; \
    case 4: MPI_File_##verb##_shared(file, data, kSize, MPI_BYTE, &status); break;    \
    case 5: MPI_File_##verb##_ordered(file, data, kSize, MPI_BYTE, &status); break;   \
    case 6: MPI_File_i##verb(file, data, kSize, MPI_BYTE, &request); break;           \
    case 7: MPI_File_i##verb##_at(file, 0, data, kSize, MPI_BYTE, &request); break;   \
    case 8:                                                                           \
      MPI_File_##verb##_all_begin(file, data, kSize, MPI_BYTE);                       \
      MPI_File_##verb##_all_end(file, data, &status);                                 \
      break;                                                                          \
    default:                                                                          \
      MPI_File_##verb##_at_all_begin(file, 0, data, kSize, MPI_BYTE);                 \
      MPI_File_##verb##_at_all_end(file, data, &status);                              \
  }                                                                                   \
  if (request != MPI_REQUEST_NULL) MPI_Wait(&request, &status);
  ACCESS(write, out, kSize)
  MPI_File_seek(file, 0, MPI_SEEK_SET);
  MPI_File_seek_shared(file, 0, MPI_SEEK_SET);
  ACCESS(read, in, skipped_on("Intel", "a read beyond the end of the file") ? kSize : 2 * kSize)
  CHECK(way >= 8 || count_of(&status, MPI_BYTE) == kSize);
  expect_and_free(in, 2L * kSize, way);
  gpu_free(kDevice, out);
  MPI_File_close(&file);
}

static void files(void) {
  for (int way = 0; way < 10; ++way) access_a_file(way);
}

int main(int argc, char** argv) {
  const struct Case cases[] = {
    CASE(the_query_says_yes),
    CASE(reduce_local),
    CASE(pack_and_unpack),
    CASE(every_synchronisation),
    CASE(atomics),
    CASE(files),
#if MPI_VERSION >= 4
    CASE(partitions),
#endif
  };
  gpu_start();
  return run_cases(argc, argv, MPI_THREAD_SINGLE, cases, LENGTH(cases));
}
