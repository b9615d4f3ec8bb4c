#include "interpose/mpi/logic/outcome.h"

#include <map>
#include <mutex>

#include "interpose/mpi/logic/runtime.h"

namespace pinion::mpi::PINION_ABI {

int error_for(const Failure& cause) {
  constexpr size_t kLongestText = 255;  // Open MPI's MPI_MAX_ERROR_STRING, the smaller.
  static std::mutex mutex;
  static auto& codes = *new std::map<std::string, int>;
  const std::lock_guard guard(mutex);
  const auto [entry, is_new] = codes.emplace(cause.reason, kErrOther);
  if (is_new) {
    const std::string text = "rank " + std::to_string(runtime->rank) + ": " + cause.reason;
    log(LogLevel::kError, "%s", text.c_str());
    if (host.Add_error_code(kErrOther, &entry->second) == kSuccess) {
      host.Add_error_string(entry->second, ("Pinion, " + text).substr(0, kLongestText).c_str());
    }
  }
  return entry->second;
}

// A communicator that has been freed has no handler any more.
int Outcome::call_handler() const {
  bool alive = context == kNoContext;
  if (!alive) {
    const std::lock_guard guard(runtime->lock);
    const Communicator* communicator = runtime->communicators.find(comm);
    alive = communicator != nullptr && communicator->context == context;
  }
  return host.raise(alive ? comm : host.world, error);
}

}  // namespace pinion::mpi::PINION_ABI
