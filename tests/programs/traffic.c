// Random legal programs that mix the calls that Pinion performs with those that the host MPI does.
// Usage, on one to eight ranks: traffic SEED ROUNDS [KIND...]
//
// All ranks draw the same sequence of steps. A step may block only on what its peers start in that
// step or an earlier one, so a correct MPI cannot deadlock, however far the ranks drift apart.
// Every buffer is checked. Rank 0 prints a digest of them all, which depends on the arguments, the
// number of ranks and what traffic/host_faults.h leaves out, and on nothing else.
//
// Each KIND of kKinds below restricts the steps to the kinds named; -KIND leaves one out.
//
// TRAFFIC_FIRST_ROUND=N   starts at round N, which needs none of the earlier ones
// TRAFFIC_LOG=1           each rank prints what it does
// TRAFFIC_STEP_SECONDS=N  after which a step counts as hung; 60 by default
// TRAFFIC_TRY_FEATURE=N   keeps that one of traffic/host_faults.h in, to see if the host is mended
// TRAFFIC_TIME=1          rank 0 also prints the seconds that the rounds took

#define _GNU_SOURCE
#include "traffic/callbacks.h"
#include "traffic/communicators.h"
#include "traffic/files.h"
#include "traffic/matching.h"
#include "traffic/reductions.h"
#include "traffic/windows.h"

enum { kSteps = 100 };

struct Kind {
  const char* name;
  void (*run)(void);
  int weight;
};

static const struct Kind kKinds[] = {
    {"open", open_message, 40},
    {"close", close_message, 30},
    {"message", whole_message, 10},
    {"burst", open_burst, 2},
    {"exchange", exchange, 6},
    {"null", null_process, 1},
    {"wildcards", match_wildcards, 1},
    {"complete", complete_requests, 16},
    {"compute", computation, 10},
    {"barrier", barrier, 6},
    {"collective", collective, 20},
    {"reduction", reduction, 16},
    {"communicator", replace_comm, 10},
    {"disconnect", disconnect_with_freed_requests, 1},
    {"window", advance_window, 12},
    {"file", advance_file, 2},
    {"attribute", attribute_callbacks, 1},
    {"error", error_callback, 1},
    {"generalized", generalized_request, 2},
};
static int is_wanted[LENGTH(kKinds)];

// False if a word names no kind.
static int choose_kinds(int count, char** words) {
  for (int kind = 0; kind < LENGTH(kKinds); ++kind) is_wanted[kind] = !count || words[0][0] == '-';
  for (int i = 0; i < count; ++i) {
    const int is_minus = words[i][0] == '-';
    int kind = 0;
    while (kind < LENGTH(kKinds) && strcmp(words[i] + is_minus, kKinds[kind].name) != 0) ++kind;
    if (kind == LENGTH(kKinds)) return 0;
    is_wanted[kind] = !is_minus;
  }
  return 1;
}

// Completes and frees all that the round has left.
static void end_round(void) {
  int step = kSteps;
  begin_step(++step);
  close_messages_on(NULL);
  begin_step(++step);
  free_window();
  begin_step(++step);
  finish_file();
  for (struct Comm* comm = &comms[kFirstMadeSlot]; comm < comms + kSlots; ++comm) {
    begin_step(++step);
    if (comm->size > 0) end_comm(comm);
  }
  begin_step(++step);
  name_step("end of the round");
  complete(always, NULL);
  REQUIRE(pending_count == 0);
  MPI_Barrier(WORLD);
  while (kept_count > 0) check_and_free(kept[--kept_count]);
}

static void play_round(void* attached) {
  // Each round has a mix of its own, so that rare kinds meet too.
  int limits[LENGTH(kKinds)];
  int total = 0;
  int room = kAttachedBytes;
  begin_step(0);
  for (int kind = 0; kind < LENGTH(kKinds); ++kind) {
    limits[kind] = total += kKinds[kind].weight * (one_in(4) ? 1 : 4 << draw(3));
  }
  reset_comm_table();
  last_barrier_step = 0;
  buffered_bytes = 0;
  MPI_Buffer_attach(attached, room);
  for (int step = 1; step <= kSteps; ++step) {
    begin_step(step);
    int kind = 0;
    for (const int drawn = draw(total); drawn >= limits[kind];) ++kind;
    name_step(kKinds[kind].name);
    if (is_wanted[kind]) kKinds[kind].run();
  }
  end_round();
  MPI_Buffer_detach(&attached, &room);
}

static int setting(const char* name, int otherwise) {
  const char* text = getenv(name);
  return text ? (int)strtol(text, NULL, 10) : otherwise;
}

int main(int argc, char** argv) {
  if (argc < 3 || !choose_kinds(argc - 3, argv + 3)) {
    fprintf(stderr, "usage: traffic SEED ROUNDS [[-]KIND...]\n");
    return 2;
  }
  seed = strtoull(argv[1], NULL, 10);
  const int first_round = setting("TRAFFIC_FIRST_ROUND", 0);
  const int end = first_round + (int)strtol(argv[2], NULL, 10);
  is_logging = setting("TRAFFIC_LOG", 0);
  step_seconds = setting("TRAFFIC_STEP_SECONDS", 60);
  // Both an MPI and Pinion lock differently at the highest level.
  int level = seed % 4 == 3 ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE;
  MPI_Init_thread(&argc, &argv, level, &level);
  MPI_Comm_rank(WORLD, &rank);
  MPI_Comm_size(WORLD, &ranks);
  CHECK(ranks <= kMostRanks);
  begin_step(0);
  name_step("start");
  report_failures();
  leave_out_host_faults(setting("TRAFFIC_TRY_FEATURE", -1));
  open_matching_comms();
  MPI_Comm_dup(MPI_COMM_SELF, &private_self);
  void* attached = malloc(kAttachedBytes);

  const double start = now();
  for (round_number = first_round; round_number < end; ++round_number) play_round(attached);
  const double seconds = now() - start;

  begin_step(0);
  name_step("end");
  reset_comm_table();
  free(attached);
  MPI_Comm_free(&private_self);
  close_matching_comms();
  uint64_t sum = 0;
  MPI_Reduce(&digest, &sum, 1, MPI_UINT64_T, MPI_SUM, 0, WORLD);
  if (rank == 0) printf("digest %016llx\n", (unsigned long long)sum);
  if (rank == 0 && setting("TRAFFIC_TIME", 0)) printf("seconds %.6f\n", seconds);
  send_in_finalize();
  return MPI_Finalize();
}
