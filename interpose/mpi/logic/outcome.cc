#include "interpose/mpi/logic/outcome.h"

#include <map>
#include <mutex>

#include "interpose/mpi/logic/runtime.h"

namespace pinion::mpi::PINION_ABI {

namespace {

// MPICH gives such a code the string of another, and so gets the bare class.
int code_with(std::string text) {
  constexpr size_t kLongestText = 255;  // Below Open MPI's MPI_MAX_ERROR_STRING, the smallest.
  text.resize(std::min(text.size(), kLongestText));
  std::array<char, 4 * kKiB> stored{};
  int code = 0;
  int length = 0;
  const bool kept = host.Add_error_code(kErrOther, &code) == kSuccess &&
                    host.Add_error_string(code, text.c_str()) == kSuccess &&
                    host.Error_string(code, stored.data(), &length) == kSuccess &&
                    text == stored.data();
  return kept ? code : kErrOther;
}

}  // namespace

int error_for(const Failure& cause) {
  static std::mutex mutex;
  static auto& codes = *new std::map<std::string, int>;
  const std::lock_guard guard(mutex);
  const auto [entry, is_new] = codes.emplace(cause.reason, kErrOther);
  if (is_new) {
    const std::string text = "rank " + std::to_string(runtime->rank) + ": " + cause.reason;
    log(LogLevel::kError, "%s", text.c_str());
    entry->second = code_with("Pinion, " + text);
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
