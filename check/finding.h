// What PINION_CHECK says, on stderr and in findings.RANK.JOB.jsonl. `report` allocates nothing, so
// a hook may report a release before the release crashes the process. Thread-safe.
#pragma once

#include <initializer_list>

#include <span>
#include <string>

#include "base/statistics.h"
#include "check/fault.h"
#include "trace/stack_table.h"

namespace pinion::check {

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
// Findings also go to a file in `folder`, unless that is empty.
void identify_findings(const Identity& identity, const std::string& folder);
bool has_findings();

// Prints the finding and returns true, unless `fault` has been reported for the first frame's site.
[[gnu::format(printf, 3, 4)]] bool report(Fault fault, std::initializer_list<Frame> frames,
                                          const char* format, ...);

// A backtrace made ready for a finding that another rank reports.
struct Exhibit {
  // `role` is as in a Frame.
  static Exhibit of(Fault fault, const std::string& role, const Site& site);

  std::string lines;
  std::string json;
  bool is_suppressed = false;
};

// Reports a finding that several ranks have a part in. False if it is suppressed.
bool report(Fault fault, const std::string& details, std::span<const Exhibit> exhibits);

// As a JSON array, for the profile.
std::string frames_as_json(trace::Stack stack);

}  // namespace pinion::check
