// What the advice from traces and that from statistics have in common.
#pragma once

#include <cstdint>
#include <string>

namespace pinion::report {

// A rank that repeats itself less often than this is not in a loop.
constexpr uint64_t kOften = 4;

constexpr const char* kUsePool =
    "Unset PINION_ALLOC_MEM: the default pool registers a block only when a transfer needs that, "
    "and keeps it registered after MPI_Free_mem. Or allocate once, outside the loop.";
constexpr const char* kKeepPages =
    "Allocate the buffer once and reuse it, or take it from MPI_Alloc_mem, whose pool keeps it "
    "registered. With no change to the code, MALLOC_MMAP_MAX_=0 MALLOC_TRIM_THRESHOLD_=-1 makes "
    "glibc keep freed pages.";
constexpr const char* kDeregisterLazily =
    "Unset PINION_DEREG: by default a region stays registered until its pages go.";
constexpr const char* kRaiseLimit =
    "Raise PINION_CACHE_MAX_BYTES or PINION_CACHE_MAX_REGIONS, whichever is reached, and "
    "ulimit -l, which bounds the default of the first. Or send from fewer distinct buffers.";
constexpr const char* kAllowPinning =
    "Raise ulimit -l and PINION_CACHE_MAX_BYTES above what is in flight at once; pinion doctor "
    "shows what this machine allows.";
constexpr const char* kAskDoctor = "pinion doctor, run on that node, says how to mend it.";
constexpr const char* kAllowUserfaultfd =
    "Allow userfaultfd (pinion doctor says how), or take the buffers from MPI_Alloc_mem.";

inline bool says(const std::string& sentence, const char* words) {
  return sentence.find(words) != std::string::npos;
}

}  // namespace pinion::report
