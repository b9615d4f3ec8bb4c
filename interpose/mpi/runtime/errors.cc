#include "interpose/mpi/runtime/errors.h"

#include <sys/ioctl.h>

#include <map>
#include <mutex>

#include "interpose/mpi/runtime/runtime.h"

namespace pinion::mpi::PINION_ABI {
namespace {

std::string text_of(int error) {
  std::array<char, 4 * kKiB> text{};
  int length = 0;
  native.Error_string(error, text.data(), &length);
  return text.data();
}

// A new code of class MPI_ERR_OTHER with that string. MPICH's MPI_Error_string gives a wrong string
// for a code that was added to a predefined class, so there this returns MPI_ERR_OTHER itself.
int code_with(std::string text) {
  constexpr size_t kLongestText = 255;  // Below Open MPI's MPI_MAX_ERROR_STRING, the smallest.
  text.resize(std::min(text.size(), kLongestText));
  int code = 0;
  const bool kept = native.Add_error_code(kErrOther, &code) == kSuccess &&
                    native.Add_error_string(code, text.c_str()) == kSuccess &&
                    text == text_of(code);
  return kept ? code : kErrOther;
}

template <class Object>
bool is_fatal_on(Object object, int (*get_handler)(Object, Errhandler*)) {
  Errhandler handler{};
  if (get_handler(object, &handler) != kSuccess) return false;
  const bool fatal = is_fatal(handler);
  native.Errhandler_free(&handler);
  return fatal;
}

// A launcher that hears of the abort first may drop the rank's last output.
void let_launcher_read() {
  constexpr int kMostMilliseconds = 500;
  constexpr int kMillisecondsToForward = 50;
  int unread = 0;
  for (int waited = 0; waited < kMostMilliseconds; ++waited) {
    if (ioctl(STDERR_FILENO, FIONREAD, &unread) != 0 || unread == 0) break;
    usleep(1000);
  }
  usleep(kMillisecondsToForward * 1000);
}

void report_fatal(Call call, const std::string& object, int error, const std::string& details) {
  int error_class = error;
  native.Error_class(error, &error_class);
  const std::string text = text_of(error_class);
  log(LogLevel::kError, "rank %d: %s failed on %s: %s%s%s", process_rank, name_of(call),
      object.c_str(), printable(text).c_str(), details.empty() ? "" : ": ", details.c_str());
  let_launcher_read();
}

std::string label_of(Comm comm) {
  std::array<char, 512> name{};  // Above MPI_MAX_OBJECT_NAME of every native MPI.
  int length = 0;
  native.Comm_get_name(comm, name.data(), &length);
  return length > 0 ? printable(name.data()) : "a communicator";
}

// The communicator whose handler gets the errors of `comm`.
Comm answerable_for(Comm comm) {
  if (!kHandlersFallBack || runtime == nullptr || !has_fatal_handler(comm)) return comm;
  {
    const EngineGuard guard;
    const Communicator* known = runtime->communicators->find(comm);
    if (known == nullptr || known->handler != Handler::kDefault) return comm;
  }
  for (const Comm other : {native.self, native.world}) {
    if (!has_fatal_handler(other)) return other;
  }
  return comm;
}

}  // namespace

bool has_fatal_handler(Comm comm) { return is_fatal_on(comm, native.Comm_get_errhandler); }

int error_for(const Failure& cause) {
  if (cause == transport::revocation()) return kErrRevoked;
  static std::mutex mutex;
  static auto& codes = *new std::map<std::string, int>;
  const std::lock_guard guard(mutex);
  const auto [entry, is_new] = codes.emplace(cause.reason, kErrOther);
  if (is_new) {
    const std::string text = "rank " + std::to_string(process_rank) + ": " + cause.reason;
    log(LogLevel::kError, "%s", text.c_str());
    entry->second = code_with("Pinion, " + text);
  }
  return entry->second;
}

int raise_error(Call call, Comm comm, int error, const std::string& details) {
  const Comm answerable = answerable_for(comm);
  if (has_fatal_handler(answerable)) report_fatal(call, label_of(comm), error, details);
  native.Comm_call_errhandler(answerable, error);
  return error;
}

int raise_error(Call call, Win window, int error) {
  if (is_fatal_on(window, native.Win_get_errhandler)) report_fatal(call, "a window", error, {});
  native.Win_call_errhandler(window, error);
  return error;
}

int raise_error(Call call, File file, int error) {
  if (is_fatal_on(file, native.File_get_errhandler)) report_fatal(call, "a file", error, {});
  native.File_call_errhandler(file, error);
  return error;
}

}  // namespace pinion::mpi::PINION_ABI
