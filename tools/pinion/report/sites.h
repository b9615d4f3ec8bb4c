// Charges the tally's costs to lines of the program, over all ranks.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "tools/pinion/report/symbolizer.h"
#include "tools/pinion/report/tally.h"

namespace pinion::report {

// A line of the program and the MPI call there. The stacks are those of its costliest origin.
struct Site {
  Stack stack;
  std::string call;
  trace::Owner owner;
  trace::Memory memory;
  Stack allocation;
  std::string allocator;
  Stack release;
  Cost cost;

  // The MPI's own buffers, which no line of the program could spare.
  bool is_the_mpis_own() const;
  // "MPI_Send in step at halo.c:42".
  std::string describe() const;
  // "step at halo.c:42".
  std::string title() const;
};

struct Leak {
  Stack stack;
  LiveBlocks blocks;
};

// The program's frames alone.
Stack own_frames(const Stack& stack);
// The innermost of those, in words.
std::string place_of(const Stack& stack);

// The costliest first, but the MPI's own last.
std::vector<Site> find_sites(const Tally& tally, Symbolizer& symbolizer);
// The largest first.
std::vector<Leak> find_leaks(const Tally& tally, Symbolizer& symbolizer);

}  // namespace pinion::report
