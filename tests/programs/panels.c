// Shifts panels round the ranks with a fresh buffer for each step, as CP2K's matrix multiplication
// does. The tests find the lines that a report must name by the comments at their ends.

#include <dlfcn.h>
#include <signal.h>

#include "harness.h"

enum { kSteps = 20, kPanel = 256 << 10, kPanels = 4 };

static char* get_panel(void) {
  char* panel = NULL;
  MPI_Alloc_mem(kPanel, MPI_INFO_NULL, &panel);  // takes
  return panel;
}

// Both ends at once, so that each rank has a send and a receive to its name.
static __attribute__((noinline)) void shift(char* from, char* to) {
  fill(from, kPanel, rank);
  MPI_Request requests[2];
  MPI_Status statuses[2];
  MPI_Irecv(to, kPanel, MPI_BYTE, previous, 0, WORLD, &requests[0]);
  MPI_Isend(from, kPanel, MPI_BYTE, next, 0, WORLD, &requests[1]);  // sends
  MPI_Waitall(2, requests, statuses);
  CHECK(holds(to, kPanel, previous));
}

static void multiply(void) {
  char* result = get_panel();  // leaks
  for (int step = 0; step < kSteps; ++step) {
    char* panel = get_panel();  // multiplies
    shift(panel, result);
    MPI_Free_mem(panel);  // gives back
  }
}

// With MALLOC_MMAP_THRESHOLD_ below a panel's size, each free unmaps.
static void from_malloc(void) {
  char* result = malloc(kPanel);
  for (int step = 0; step < kSteps; ++step) {
    char* panel = malloc(kPanel);  // allocates
    shift(panel, result);
    free(panel);  // frees
  }
  free(result);
}

// Data with initial values lies in the program's file.
static void from_static_data(void) {
  static char panel[kPanel] = {1};
  char* result = malloc(kPanel);
  for (int step = 0; step < kSteps; ++step) shift(panel, result);
  free(result);
}

static void in_turn(void) {
  char* panels[kPanels];
  for (int i = 0; i < kPanels; ++i) panels[i] = malloc(kPanel);
  for (int step = 0; step < kSteps; ++step) {
    shift(panels[step % kPanels], panels[(step + 1) % kPanels]);
  }
  for (int i = 0; i < kPanels; ++i) free(panels[i]);
}

// Each of the libraries in PLUGINS is gone before the next is loaded, perhaps in its place.
static void through_plugins(void) {
  char* paths = getenv("PLUGINS");
  CHECK(paths != NULL);
  for (char* path = strtok(paths, ":"); path != NULL; path = strtok(NULL, ":")) {
    void* plugin = dlopen(path, RTLD_NOW);
    CHECK(plugin != NULL);
    ((void (*)(void))dlsym(plugin, "enter"))();  // enters
    dlclose(plugin);
  }
}

static void killed(void) {
  multiply();
  MPI_Barrier(WORLD);
  raise(SIGKILL);
}

int main(int argc, char** argv) {
  const struct Case cases[] = {CASE(multiply), CASE(from_malloc),     CASE(from_static_data),
                               CASE(in_turn),  CASE(through_plugins), CASE(killed)};
  return run_cases(argc, argv, MPI_THREAD_SINGLE, cases, LENGTH(cases));
}
