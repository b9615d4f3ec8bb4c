// Rank 0 sends far more than rank 1 has asked for yet.

#include <sys/resource.h>
#include <time.h>

#include "harness.h"

// The manual's bound of 32 MiB on the receiver, with room for the rings, the overshoot of one poll
// and the pool's unused chunks. The peak never falls, so each case needs a process of its own.
enum { kMostMebibytes = 48 };

// Message `i` is the part of one pattern that starts at `i % kStarts`. Each can so be checked
// without slowing the flood down.
enum { kStarts = 4093 };

static long peak_mebibytes(void) {
  struct rusage usage;
  getrusage(RUSAGE_SELF, &usage);
  return usage.ru_maxrss >> 10;
}

static void send_all(int count, int size) {
  char* contents = filled(size + kStarts, 1);
  for (int i = 0; i < count; ++i) {
    MPI_Send(contents + i % kStarts, size, MPI_BYTE, 1, i % 100, WORLD);
  }
  free(contents);
}

static void receive_all(int count, int size, int slowly) {
  char* contents = filled(size + kStarts, 1);
  char* buffer = malloc(size);
  for (int i = 0; i < count; ++i) {
    MPI_Status status;
    MPI_Recv(buffer, size, MPI_BYTE, 0, MPI_ANY_TAG, WORLD, &status);
    CHECK(status.MPI_TAG == i % 100 && count_of(&status, MPI_BYTE) == size);
    CHECK(memcmp(buffer, contents + i % kStarts, size) == 0);
    if (slowly && i % 1000 == 0) nanosleep(&(struct timespec){0, 20000000}, NULL);
  }
  free(buffer);
  free(contents);
}

// 400 MiB in all.
static void slow_consumer(int size) {
  const long before = peak_mebibytes();
  if (rank == 0) send_all((400 << 20) / size, size);
  if (rank == 1) receive_all((400 << 20) / size, size, 1);
  CHECK(peak_mebibytes() - before < kMostMebibytes);
}

static void slow_consumer_of_small_messages(void) { slow_consumer(4000); }

// The receiver is inside Pinion meanwhile, looking for something else.
static void distracted_consumer_of_larger_messages(void) {
  enum { kSize = 30000, kCount = 14000 };
  const long before = peak_mebibytes();
  if (rank == 0) send_all(kCount, kSize);
  for (const double start = MPI_Wtime(); rank == 1 && MPI_Wtime() - start < 0.5;) {
    int found = 0;
    MPI_Iprobe(0, 100, WORLD, &found, MPI_STATUS_IGNORE);
  }
  if (rank == 1) receive_all(kCount, kSize, 0);
  if (skipped_on("Intel", "the bound on larger messages, all of which it buffers")) return;
  CHECK(peak_mebibytes() - before < kMostMebibytes);
}

// 400 MB in all.
static void a_million_messages_and_a_late_receiver(void) {
  enum { kCount = 1000000, kSize = 400 };
  const long before = peak_mebibytes();
  if (rank == 0) send_all(kCount, kSize);
  for (int i = 0; rank == 1 && i < 100; ++i) {  // It works, and polls now and then.
    usleep(10000);
    MPI_Iprobe(0, 100, WORLD, &(int){0}, MPI_STATUS_IGNORE);
  }
  if (rank == 1) receive_all(kCount, kSize, 0);
  CHECK(peak_mebibytes() - before < kMostMebibytes);
}

// These two need more than the bound.

static void the_last_message_is_wanted_first(void) {
  enum { kCount = 12000, kSize = 4000 };
  if (rank == 0) send_all(kCount, kSize);
  if (rank == 0) MPI_Send(NULL, 0, MPI_BYTE, 1, 100, WORLD);
  if (rank == 1) MPI_Recv(NULL, 0, MPI_BYTE, 0, 100, WORLD, MPI_STATUS_IGNORE);
  if (rank == 1) receive_all(kCount, kSize, 0);
}

static void receiver_behind_a_barrier(void) {
  enum { kCount = 500000 };
  if (rank == 0) send_all(kCount, 8);
  MPI_Barrier(WORLD);
  if (rank == 1) receive_all(kCount, 8, 0);
}

int main(int argc, char** argv) {
  const struct Case cases[] = {
      CASE(a_million_messages_and_a_late_receiver),
      CASE(slow_consumer_of_small_messages),
      CASE(distracted_consumer_of_larger_messages),
      CASE(the_last_message_is_wanted_first),
      CASE(receiver_behind_a_barrier),
  };
  return run_cases(argc, argv, MPI_THREAD_SINGLE, cases, LENGTH(cases));
}
