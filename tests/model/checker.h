// Runs a few threads of Pinion's real code in the Relacy model checker, which tries their
// interleavings and the stale values that the C++ memory model lets each load return.
//
// A scenario is compiled with -fsanitize=thread, and linked with checker.cc in place of the
// sanitizer's runtime. So each access reaches the checker with the order that the source gives it.
// The checker follows the memory of the Scenario object only, and its atomics must start as zeros.
// It reports a data race, a failed `expect`, and threads that sleep or spin for ever.
//
// Include this header first.
#pragma once

#include <cstddef>
#include <new>

#include "base/system.h"

namespace pinion::model {

class Scenario {
 public:
  virtual ~Scenario() = default;
  virtual void run(int thread) = 0;
};

enum class Search {
  kRandom,
  kAlsoEvery,  // Then every execution with at most two preemptions.
};

struct Description {
  const char* name;
  int threads;  // Two or three.
  Search search;
  int random_runs;
  size_t size;
  Scenario* (*make)(void* memory);
};

template <class T>
constexpr Description describe(const char* name, int threads, Search search, int random_runs) {
  return {name,        threads,   search,
          random_runs, sizeof(T), [](void* memory) -> Scenario* { return new (memory) T; }};
}

// The `main` of a file of scenarios, which runs the one that the argument names.
int check(int argc, char** argv, std::initializer_list<Description> scenarios);

void expect(bool holds, const char* what);

// Every loop that waits for another thread must call this.
void yield();

}  // namespace pinion::model

// For `spin_until`.
#define cpu_relax ::pinion::model::yield
