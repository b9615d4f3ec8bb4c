// Reads arbitrary bytes as a trace, twice into one tally, as two ranks of a job are. It is one
// translation unit, and opens no file that the trace names.

#include <algorithm>
#include <cstdlib>

// NOLINTBEGIN(bugprone-suspicious-include)
#include "tools/pinion/report/records.cc"
#include "tools/pinion/report/trace_reader.cc"
#include "tools/pinion/report/words.cc"
#include "tools/pinion/text.cc"
// NOLINTEND(bugprone-suspicious-include)

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace pinion::report;
  Tally tally;
  for (int rank = 0; rank < 2; ++rank) {
    std::span<const uint8_t> rest(data, size);
    const auto source = [&](std::span<char> space) -> pinion::Result<size_t> {
      const size_t count = std::min(space.size(), rest.size());
      std::copy_n(rest.begin(), count, space.begin());
      rest = rest.subspan(count);
      return count;
    };
    read_trace(source, tally);
  }

  // The report follows these numbers without a check, and prints the names as they are.
  const Catalogue& catalogue = tally.catalogue;
  for (const auto& [origin, cost] : tally.costs) {
    for (const StackId stack : {origin.stack, origin.allocation}) {
      for (const ReturnAddress address : catalogue.stacks[stack]) {
        pinion::harmless(catalogue.modules[address.module].path);
      }
    }
    for (const NameId name : {origin.call, origin.allocator}) {
      for (const unsigned char c : catalogue.names[name]) {
        if (c < ' ') abort();
      }
    }
  }
  return 0;
}
