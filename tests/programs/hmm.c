// Whether userfaultfd is armed on memory that a GPU could reach through HMM. Two ranks.
//
// DRIVER says what becomes of CUDA's driver before MPI_Init: "loaded", "started", or nothing.

#include <dlfcn.h>

#include "watches.h"

static void* load_driver(void) {
  void* driver = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
  CHECK(driver != NULL);
  return driver;
}

static void start_driver(void) {
  int (*initialise)(unsigned) = dlsym(load_driver(), "cuInit");
  CHECK(initialise(0) == 0);
}

static void send_from_every_kind_of_memory(int size) {
  char local[kLarge];
  char* pooled = NULL;
  MPI_Alloc_mem(kLarge, MPI_INFO_NULL, &pooled);
  char* block = malloc(8L * kLarge);
  char* buffers[] = {local, pooled, block, mapped(kLarge)};
  for (int i = 0; i < 3 * LENGTH(buffers); ++i) there_and_back(buffers[i / 3], size);
  MPI_Free_mem(pooled);
}

static void small_messages_watch_nothing(void) {
  send_from_every_kind_of_memory(8);
  CHECK(watched_mappings(NULL) == 0);
}

static void nothing_is_watched(void) {
  send_from_every_kind_of_memory(kLarge);
  CHECK(watched_mappings(NULL) == 0);
}

static void registered_memory_is_watched(void) { CHECK(watched_mappings(mapped_and_sent()) == 1); }

// Each way of noticing the driver must do by itself.
static void after_a_late_driver(void (*call_mpi)(char* local)) {
  char local[kLarge];
  there_and_back(local, kLarge);
  CHECK(watched_mappings(local) == 1 && watched_mappings(mapped_and_sent()) == 1);
  start_driver();
  call_mpi(local);
  CHECK(watched_mappings(NULL) == 0);
  nothing_is_watched();
}

static void register_again(char* local) { there_and_back(local, kLarge); }
static void ask_for_a_type(char* local) { there_and_back(malloc(kLarge), 8); }

static void map_and_wait(char* local) {
  CHECK(mapped(kLarge) != MAP_FAILED);  // As a real driver does.
  there_and_back(local, 8);
}

static void a_late_driver_and_a_cached_buffer(void) { after_a_late_driver(register_again); }
static void a_late_driver_and_a_small_message(void) { after_a_late_driver(ask_for_a_type); }
static void a_late_driver_and_a_wait(void) { after_a_late_driver(map_and_wait); }

int main(int argc, char** argv) {
  const struct Case cases[] = {
      CASE(small_messages_watch_nothing),      CASE(nothing_is_watched),
      CASE(registered_memory_is_watched),      CASE(a_late_driver_and_a_cached_buffer),
      CASE(a_late_driver_and_a_small_message), CASE(a_late_driver_and_a_wait),
  };
  const char* driver = getenv("DRIVER");
  if (driver && strcmp(driver, "loaded") == 0) load_driver();
  if (driver && strcmp(driver, "started") == 0) start_driver();
  return run_cases(argc, argv, MPI_THREAD_SINGLE, cases, LENGTH(cases));
}
