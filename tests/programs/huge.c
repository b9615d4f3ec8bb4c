// Messages of more than 4 GiB. Two ranks.
//
// Each buffer is one small file mapped over and over, but for its last part, so that the test needs
// little memory. A count or an offset that wraps round leaves that part wrong.

#define _GNU_SOURCE
#include <sys/mman.h>
#include <unistd.h>

#include "newer_calls.h"

enum { kPart = 1 << 20, kParts = 4097 };
static const MPI_Count kSize = (MPI_Count)kPart * kParts;

static char* buffer;

static char* last_part(void) { return buffer + kSize - kPart; }

static void prepare(int seed) {
  if (buffer == NULL) {
    const int file = memfd_create("part", 0);
    buffer = mmap(NULL, kSize, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE,
                  -1, 0);
    CHECK(buffer != MAP_FAILED && ftruncate(file, kPart) == 0);
    for (char* part = buffer; part < last_part(); part += kPart) {
      CHECK(mmap(part, kPart, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED | MAP_POPULATE, file,
                 0) == part);
    }
  }
  fill(buffer, kPart, rank == 0 ? seed : -1);
  fill(last_part(), kPart, rank == 0 ? seed + 1 : -1);
}

static void check_received(const MPI_Status* status, int seed) {
  MPI_Count bytes = 0;
  MPI_Get_elements_x(status, MPI_BYTE, &bytes);
  CHECK(bytes == kSize && count_of(status, MPI_BYTE) == MPI_UNDEFINED);
  CHECK(holds(buffer, kPart, seed) && holds(last_part(), kPart, seed + 1));
}

static void by_a_large_type(void) {
  MPI_Datatype part;
  MPI_Status status;
  MPI_Type_contiguous(kPart, MPI_BYTE, &part);
  MPI_Type_commit(&part);
  prepare(1);
  if (rank == 0) {
    MPI_Send(buffer, kParts, part, 1, 0, WORLD);
  } else {
    MPI_Recv(buffer, kParts, part, 0, 0, WORLD, &status);
    CHECK(count_of(&status, part) == kParts);
    check_received(&status, 1);
  }
  MPI_Type_free(&part);
}

static void by_a_large_count(void) {
  MPI_Request request;
  MPI_Status status;
  prepare(3);
  if (rank == 0) NEWER(Isend_c, buffer, kSize, MPI_BYTE, 1, 0, WORLD, &request);
  if (rank == 1) NEWER(Irecv_c, buffer, kSize, MPI_BYTE, 0, 0, WORLD, &request);
  MPI_Wait(&request, &status);
  if (rank == 1) check_received(&status, 3);
}

int main(int argc, char** argv) {
  const struct Case cases[] = {CASE(by_a_large_type), CASE(by_a_large_count)};
  return run_cases(argc, argv, MPI_THREAD_SINGLE, cases, LENGTH(cases));
}
