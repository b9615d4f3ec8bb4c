// What PINION_CHECK says on stderr. Nothing here allocates, so a hook may report a release before
// the release crashes the process. Thread-safe.
#pragma once

#include <initializer_list>

#include "trace/stack_table.h"

namespace pinion::check {

enum class Fault {
  kReleased,
  kSendChanged,
  kOverlap,
  kInaccessible,
  kNeverCompleted,
  kPayloadChanged,
  kPagesMoved,
};

// A call, and where it was made.
struct Site {
  static Site here(const char* function);

  // The innermost few frames, which tell one site from another even below a binding and a wrapper.
  trace::Stack identity() const;

  const char* function = nullptr;  // A literal. Null on a thread that is in no MPI call.
  trace::Stack stack = trace::Stack::kNone;
};

struct Frame {
  const char* role;  // Such as "begun by".
  Site site;
};

// Comes before any other call. False if there is no memory for backtraces.
bool prepare_findings();
void set_rank(int rank);

// Prints the finding and returns true, unless `fault` has been reported for the first frame's site.
[[gnu::format(printf, 3, 4)]] bool report(Fault fault, std::initializer_list<Frame> frames,
                                          const char* format, ...);

}  // namespace pinion::check
