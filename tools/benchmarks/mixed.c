// Times patterns in which two ranks mix calls that Pinion performs with calls that the host MPI
// performs. Each argument is a row, PATTERN/CALL:BYTES, as in irecv/gather:131072; any pattern of
// mixed_patterns.h goes with any call of mixed_calls.h.
//
// For every batch rank 0 prints "ROW MICROSECONDS HOP HOP", as rows.c does. The time is the mean of
// the batch's rounds, so that a stall counts. BATCHES=N sets the number of batches of a row.

#define _GNU_SOURCE
#include "bare.h"
#include "mixed_patterns.h"

#define LENGTH(array) (sizeof(array) / sizeof *(array))

enum { kFewestRounds = 4, kSmallBlock = 8 };
static const double kBatchSeconds = 0.002;

// Microseconds a round, until both ranks are done.
static double time_batch(const struct Pattern* pattern, int rounds) {
  MPI_Barrier(WORLD);
  untimed_seconds = 0;
  const double start = now();
  for (int i = 0; i < rounds; ++i) pattern->round();
  MPI_Barrier(WORLD);
  return (now() - start - untimed_seconds) * 1e6 / rounds;
}

// The rounds that this takes also warm the row up.
static int rounds_of_a_batch(const struct Pattern* pattern) {
  if (pattern->rounds != 0) return pattern->rounds;
  for (int rounds = kFewestRounds;; rounds *= 2) {
    double seconds = time_batch(pattern, rounds) * rounds / 1e6;
    MPI_Bcast(&seconds, 1, MPI_DOUBLE, 0, WORLD);
    if (seconds < kBatchSeconds / 4) continue;
    return kFewestRounds + (int)(rounds * kBatchSeconds / seconds);
  }
}

static void time_row(const char* row, const struct Pattern* pattern, int batches,
                     struct Line* lines) {
  size_t bytes = (size_t)size * pattern->times;
  if (pattern->round == burst && bytes < kBurstBytes) bytes = kBurstBytes;
  MPI_Request wildcard = MPI_REQUEST_NULL;
  out = zeroed_pages(bytes);
  in = zeroed_pages(bytes);
  block = kSmallBlock;
  ++stamp;
  write_words(out, bytes);
  MPI_Type_vector(size / 8, 1, 2, MPI_UINT64_T, &strided);
  MPI_Type_commit(&strided);
  const int has_window =
      pattern->round == lock || pattern->round == locks || pattern->round == epoch;
  if (has_window) MPI_Win_create(out, size, 1, MPI_INFO_NULL, WORLD, &exposed);
  if (pattern->has_wildcard) {
    MPI_Irecv(in, size, MPI_BYTE, MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &wildcard);
  }

  checking = 1;
  time_batch(pattern, 1);
  checking = 0;
  const int rounds = rounds_of_a_batch(pattern);
  double before = lines ? time_hop(lines, rank) : 0;
  for (int batch = 0; batch < batches; ++batch) {
    const double time = time_batch(pattern, rounds);
    const double after = lines ? time_hop(lines, rank) : 0;
    if (rank == 0) printf("%s %.3f %.0f %.0f\n", row, time, before, after);
    before = after;
  }
  fflush(stdout);

  if (pattern->has_wildcard) MPI_Cancel(&wildcard);
  MPI_Wait(&wildcard, MPI_STATUS_IGNORE);
  MPI_Barrier(WORLD);  // The next row must not send before both have cancelled.
  if (has_window) MPI_Win_free(&exposed);
  MPI_Type_free(&strided);
  free(out);
  free(in);
}

// Sets `call` and `size`. Null if the text is not a row.
static const struct Pattern* parse_row(const char* row) {
  char name[32] = "";
  char call_name[32] = "";
  if (sscanf(row, "%31[a-z_]/%31[a-z_]:%d", name, call_name, &size) != 3 &&
      sscanf(row, "%31[a-z_]:%d", name, &size) != 2) {
    return NULL;
  }
  if (size <= 0 || size % 8 != 0) return NULL;
  call = NULL;
  for (size_t i = 0; i < LENGTH(kCalls); ++i) {
    if (strcmp(call_name, kCalls[i].name) == 0) call = kCalls[i].run;
  }
  for (const struct Pattern* each = kPatterns; each < kPatterns + LENGTH(kPatterns); ++each) {
    const int fits = each->has_no_call ? call_name[0] == '\0' : call != NULL;
    if (fits && strcmp(name, each->name) == 0) return each;
  }
  return NULL;
}

static void print_usage(void) {
  fprintf(stderr,
          "usage, on two ranks: mixed ROW...\nA row, with BYTES a multiple of 8, is one of:");
  for (size_t i = 0; i < LENGTH(kPatterns); ++i) {
    fprintf(stderr, " %s%s:BYTES", kPatterns[i].name, kPatterns[i].has_no_call ? "" : "/CALL");
  }
  fprintf(stderr, "\nCALL is one of:");
  for (size_t i = 0; i < LENGTH(kCalls); ++i) fprintf(stderr, " %s", kCalls[i].name);
  fprintf(stderr, "\n");
}

int main(int argc, char** argv) {
  int ranks = 0;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(WORLD, &rank);
  MPI_Comm_size(WORLD, &ranks);
  int usable = ranks == 2 && argc > 1;
  for (int i = 1; i < argc; ++i) usable &= parse_row(argv[i]) != NULL;
  if (!usable) {
    if (rank == 0) print_usage();
    MPI_Finalize();
    return 2;
  }
  other = 1 - rank;
  const char* batches = getenv("BATCHES");
  struct Line* lines = share_lines(rank);
  open_calls();
  for (int i = 1; i < argc; ++i) {
    time_row(argv[i], parse_row(argv[i]), batches ? (int)strtol(batches, NULL, 10) : 7, lines);
  }
  close_calls();
  return MPI_Finalize();
}
