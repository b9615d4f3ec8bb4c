// Times one case, whose work is proportional to its size, at each of the sizes given:
//
//   mpirun -n 2 growth backlog 10000 100000
//
// After each size every rank prints "SIZE SECONDS KIB": the time until all ranks were done, and its
// own peak resident memory so far. The sizes should therefore rise. The program sends nothing but
// the case's messages, so Pinion's statistics show whether it carried those.

#include "growth_messages.h"
#include "growth_types.h"

enum { kLargestSize = 100 * 1000 * 1000 };  // Small multiples of it still fit an int.

struct Case {
  const char* name;
  void (*run)(int count);
  int ranks;
};

static const struct Case kCases[] = {
    {"waitall", waitall, 2},
    {"backlog", backlog, 2},
    {"listeners", listeners, 2},
    {"turn", turn, 3},
    {"strided", strided, 2},
    {"kept", kept, 2},
    {"churn_pair", churn_pair, 2},
    {"churn_members", churn_members, 2},
    {"churn_lists", churn_lists, 2},
    {"wide", wide, 2},
    {"resized", resized, 2},
    {"chain", chain, 2},
    {NULL, NULL, 0},
};

// Not getrusage, whose peak includes that of the launcher from which the process was forked.
static long peak_kib(void) {
  static const char kField[] = "VmHWM:";
  char line[256];
  long kib = 0;
  FILE* status = fopen("/proc/self/status", "r");
  if (status == NULL) abort();
  while (fgets(line, sizeof line, status) != NULL) {
    if (strncmp(line, kField, strlen(kField)) == 0) kib = strtol(line + strlen(kField), NULL, 10);
  }
  fclose(status);
  return kib;
}

// 0 if the text is not a size.
static int parse_size(const char* text) {
  char* end = NULL;
  const long number = strtol(text, &end, 10);
  return *end == '\0' && number > 0 && number <= kLargestSize ? (int)number : 0;
}

static const struct Case* find_case(const char* name) {
  for (const struct Case* each = kCases; each->name != NULL; ++each) {
    if (strcmp(name, each->name) == 0) return each;
  }
  return NULL;
}

static void print_usage(void) {
  fprintf(stderr, "usage: growth CASE SIZE...\nCASE is one of:\n");
  for (const struct Case* each = kCases; each->name != NULL; ++each) {
    fprintf(stderr, "  %s, on %d ranks\n", each->name, each->ranks);
  }
}

int main(int argc, char** argv) {
  int ranks = 0;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(WORLD, &rank);
  MPI_Comm_size(WORLD, &ranks);
  const struct Case* chosen = argc > 2 ? find_case(argv[1]) : NULL;
  int usable = chosen != NULL && chosen->ranks == ranks;
  for (int i = 2; i < argc; ++i) usable &= parse_size(argv[i]) != 0;
  if (!usable) {
    if (rank == 0) print_usage();
    MPI_Finalize();
    return 2;
  }
  for (int i = 2; i < argc; ++i) {
    const int count = parse_size(argv[i]);
    chosen->run(count);
    printf("%d %.9f %ld\n", count, timed_seconds, peak_kib());
    fflush(stdout);
  }
  return MPI_Finalize();
}
