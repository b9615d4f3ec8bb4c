// Ping-pong between two ranks. Each argument is a size in bytes, or a size followed by "t" to write
// the payload before each send and read it after each receive. Prints "ARGUMENT MICROSECONDS", the
// one-way time in the median batch, and fails if a payload arrives changed.

#include <mpi.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { kBatches = 15 };

struct Game {
  int rank;
  size_t words;
  int touch;
  uint64_t* out;
  uint64_t* in;
  uint64_t round;
};

static void write_payload(const struct Game* game) {
  uint64_t* out = game->out;
  const uint64_t round = game->round;
  for (size_t i = 0, words = game->words; i < words; ++i) out[i] = round + i;
}

static void check_payload(const struct Game* game) {
  uint64_t wrong = 0;
  for (size_t i = 0; i < game->words; ++i) wrong |= game->in[i] ^ (game->round + i);
  if (wrong != 0) {
    fprintf(stderr, "a payload of %zu bytes arrived changed\n", game->words * sizeof(uint64_t));
    MPI_Abort(MPI_COMM_WORLD, 1);
  }
}

// Returns the one-way time in microseconds.
static double play(struct Game* game, int rounds) {
  const int bytes = (int)(game->words * sizeof(uint64_t));
  const int other = 1 - game->rank;
  ++game->round;
  write_payload(game);
  MPI_Barrier(MPI_COMM_WORLD);
  const double start = MPI_Wtime();
  for (int i = 0; i < rounds; ++i) {
    if (game->touch) ++game->round;
    for (int sender = 0; sender < 2; ++sender) {
      if (sender == game->rank) {
        if (game->touch) write_payload(game);
        MPI_Send(game->out, bytes, MPI_BYTE, other, 0, MPI_COMM_WORLD);
      } else {
        MPI_Recv(game->in, bytes, MPI_BYTE, other, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        if (game->touch) check_payload(game);
      }
    }
  }
  const double seconds = MPI_Wtime() - start;
  check_payload(game);
  return seconds * 1e6 / (2.0 * rounds);
}

static int compare(const void* a, const void* b) {
  return (*(const double*)a > *(const double*)b) - (*(const double*)a < *(const double*)b);
}

int main(int argc, char** argv) {
  struct Game game = {0};
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &game.rank);
  for (int row = 1; row < argc; ++row) {
    const size_t bytes = strtoul(argv[row], NULL, 10);
    game.words = (bytes + sizeof(uint64_t) - 1) / sizeof(uint64_t);
    game.touch = strchr(argv[row], 't') != NULL;
    game.out = malloc(game.words * sizeof(uint64_t));
    game.in = calloc(game.words, sizeof(uint64_t));
    const int rounds = 2 + (int)((16 << 20) / (bytes + 4096));  // A few milliseconds.
    double times[kBatches];
    play(&game, rounds);
    for (int batch = 0; batch < kBatches; ++batch) times[batch] = play(&game, rounds);
    qsort(times, kBatches, sizeof times[0], compare);
    if (game.rank == 0) printf("%s %.4f\n", argv[row], times[kBatches / 2]);
    free(game.out);
    free(game.in);
  }
  MPI_Finalize();
  return 0;
}
