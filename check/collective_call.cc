#include "check/collective_call.h"

namespace pinion::check {

std::string CollectiveCall::difference_from(const CollectiveCall& other, int who,
                                            bool is_previous) const {
  const std::string own = name.data();
  const std::string there = ", but rank " + std::to_string(who) + " of the communicator ";
  if (name != other.name) return "this rank calls " + own + there + "calls " + other.name.data();
  const std::string here = own + " has ";
  if (root != other.root) {
    return here + "root " + std::to_string(root) + " here" + there + "has root " +
           std::to_string(other.root);
  }
  if (operation != other.operation) {
    return here + operation.data() + " here" + there + "has " + other.operation.data();
  }
  const auto compare = [&](const Share& mine, const Share& theirs) -> std::string {
    const auto describe = [&](const Share& share) {
      return mine.bytes != theirs.bytes ? std::to_string(share.bytes) + " bytes"
                                        : share.types.describe();
    };
    return mine.agrees_with(theirs)
               ? ""
               : here + describe(mine) + " here" + there + "has " + describe(theirs);
  };
  std::string difference = compare(block, other.block);
  return difference.empty() && is_previous ? compare(from_previous, other.to_next) : difference;
}

}  // namespace pinion::check
