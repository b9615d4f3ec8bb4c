// How the command and its ranks talk. The ranks are this same program, started by the launcher as
//
//     pinion verify --be-rank TASK ABI LIBRARY
//
// They answer on standard output, so they need no shared file system. A line is the mark, fields
// and the mark again, with tabs between them; a launcher may put its own text round that.
#pragma once

#include <string>

#include "tools/pinion/children.h"

namespace pinion::verify {

constexpr const char* kRankFlag = "--be-rank";
constexpr std::string_view kMark = "\t#pinion#\t";

// The tasks.
constexpr const char* kGreet = "greet";
constexpr const char* kCheck = "check";
constexpr const char* kTime = "time";

// The first fields, and what follows them.
constexpr const char* kRefusal = "refusal";   // Why the rank cannot start.
constexpr const char* kHello = "hello";       // Ranks, nodes, the MPI's version.
constexpr const char* kStep = "step";         // Its name. The step before it has ended.
constexpr const char* kWrong = "wrong";       // The step, and what was wrong.
constexpr const char* kSomeWrong = "failed";  // The same from rank 0, in case a rank is not heard.
constexpr const char* kSkip = "skip";         // The step, and why.
constexpr const char* kTiming = "timing";     // Group, pattern, bytes, nanoseconds.
constexpr const char* kCarried = "carried";  // A rank's bytes by shared memory, verbs and the heap.
constexpr const char* kSetup = "setup";      // A topic and a sentence of rank 0's statistics.
constexpr const char* kEnd = "end";

// The steps of the check.
constexpr const char* kPayloads = "payloads";
constexpr const char* kReleases = "released memory";
constexpr const char* kDatatypes = "datatypes";
constexpr const char* kCollectives = "collectives";
constexpr const char* kDevice = "GPU buffers";
constexpr const char* kHeap = "shared heap";  // All of those once more, in a job of its own.

// The groups of timings. kCollectives is the third.
constexpr const char* kWithinNode = "within a node";
constexpr const char* kBetweenNodes = "between nodes";

void say(const Words& fields);

// Takes the words after kRankFlag.
int be_rank(const Words& words);

}  // namespace pinion::verify
