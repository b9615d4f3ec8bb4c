#include "interpose/mpi/staging/narrowing.h"

#include <map>
#include <mutex>

namespace pinion::mpi::PINION_ABI {

bool Narrowing::apply(const CallBuffers& buffers, Words& words) {
  for (const auto& [wide, length] : buffers.wide_arrays) {
    std::vector<int>& narrow = arrays_.emplace_back(length + 1);  // Never a null pointer.
    for (size_t i = 0; i < length; ++i) {
      if (!std::in_range<int>(wide[i])) return false;
      narrow[i] = static_cast<int>(wide[i]);
    }
    words[wide.at] = address_of(narrow.data());
  }
  if (const auto& wide = buffers.wide_position) {
    wide_position_ = static_cast<long long*>(wide->variable);
    position_ = static_cast<int>(*wide_position_);
    words[wide->at] = address_of(&position_);
  }
  return buffers.counts_fit_int;
}

// The native MPI may read a nonblocking call's arrays until its request ends, which Pinion does not
// see. So they are kept until the same handle comes back from another such call. The native MPIs
// reuse their handles soon.
void Narrowing::conclude(const RequestHandle* request) {
  if (wide_position_) *wide_position_ = position_;
  if (request == nullptr || arrays_.empty()) return;
  static std::mutex mutex;
  static auto& kept = *new std::map<uint64_t, Arrays>;
  const std::lock_guard guard(mutex);
  kept[key_of(*request)] = std::move(arrays_);
}

}  // namespace pinion::mpi::PINION_ABI
