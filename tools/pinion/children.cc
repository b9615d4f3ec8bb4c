#include "tools/pinion/children.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include <array>
#include <csignal>
#include <cstdio>

#include "base/log.h"
#include "base/option_values.h"
#include "base/system.h"
#include "tools/pinion/text.h"

namespace pinion {
namespace {

// A child with this status has written the reason for its failure in place of an answer.
constexpr int kFailedStatus = 121;

// Collects what children write.
struct Pipe {
  Pipe() {
    std::array ends = {-1, -1};
    if (pipe2(ends.data(), O_CLOEXEC) == 0) fcntl(ends[0], F_SETFL, O_NONBLOCK);
    reader = Descriptor(ends[0]);
    writer = Descriptor(ends[1]);
  }

  void drain() {
    std::array<char, 4096> piece{};
    for (ssize_t size = 0;
         text.size() < kMiB && (size = read(reader.get(), piece.data(), piece.size())) > 0;) {
      text.append(piece.data(), size);
    }
  }

  Descriptor reader;
  Descriptor writer;
  std::string text;
};

struct Child {
  Child() = default;
  Child(const Child&) = delete;
  Child& operator=(const Child&) = delete;
  // No wait follows: one that is stuck in a driver may never end.
  ~Child() {
    if (pid > 0) kill(pid, SIGKILL);
  }

  pid_t pid = -1;
  Pipe answer;
  Pipe noise;
};

// Where the answer goes, in a child.
int answer_descriptor = -1;

[[noreturn]] void serve(const Child& child, pid_t parent, const std::function<Answer()>& body) {
  if (prctl(PR_SET_PDEATHSIG, SIGKILL) == 0 && getppid() != parent) _exit(1);
  const rlimit no_core{};
  setrlimit(RLIMIT_CORE, &no_core);
  dup2(open("/dev/null", O_RDONLY | O_CLOEXEC), STDIN_FILENO);
  dup2(child.noise.writer.get(), STDOUT_FILENO);
  dup2(child.noise.writer.get(), STDERR_FILENO);
  answer_descriptor = child.answer.writer.get();
  const Answer answer = body();
  dprintf(answer_descriptor, "%s", (answer ? *answer : answer.failure().reason).c_str());
  _exit(answer ? 0 : kFailedStatus);
}

Failure failure_of(const Child& child, int status) {
  if (WIFEXITED(status) && WEXITSTATUS(status) == kFailedStatus) return {child.answer.text};
  std::string reason = WIFSIGNALED(status)
                           ? formatted("the probe crashed (%s)", strsignal(WTERMSIG(status)))
                           : formatted("the probe ended with status %d", WEXITSTATUS(status));
  const std::string_view said = trimmed(child.noise.text);
  if (!said.empty()) reason += " after \"" + printable(said.substr(said.rfind('\n') + 1)) + '"';
  return {reason};
}

Result<Words> await_answers(std::vector<Child>& children, size_t seconds) {
  const Clock::time_point deadline = Clock::now() + std::chrono::seconds(seconds);
  Words answers(children.size());
  for (size_t running = children.size(); running > 0; poll(nullptr, 0, 1)) {
    for (size_t index = 0; index < children.size(); ++index) {
      Child& child = children[index];
      int status = 0;
      const bool ended = child.pid > 0 && waitpid(child.pid, &status, WNOHANG) > 0;
      child.answer.drain();
      child.noise.drain();
      if (!ended) continue;
      child.pid = -1;
      if (status != 0) return failure_of(child, status);
      answers[index] = child.answer.text;
      --running;
    }
    if (running > 0 && Clock::now() > deadline) {
      return Failure{formatted("the probe hung: no answer within %zu s", seconds)};
    }
  }
  return answers;
}

Result<Words> start_and_await(int count, const std::function<Answer(int)>& body, size_t seconds) {
  std::vector<Child> children(count);
  const pid_t parent = getpid();
  fflush(nullptr);
  for (int index = 0; index < count; ++index) {
    Child& child = children[index];
    if (!child.answer.writer || !child.noise.writer) return Failure::from_errno("pipe");
    child.pid = fork();
    if (child.pid < 0) return Failure::from_errno("fork");
    if (child.pid == 0) serve(child, parent, [&] { return body(index); });
  }
  return await_answers(children, seconds);
}

}  // namespace

Result<Words> in_children(int count, const std::function<Answer(int)>& body, size_t seconds) {
  const auto inherited = signal(SIGCHLD, SIG_DFL);  // While it is ignored, there is no status.
  Result<Words> answers = start_and_await(count, body, seconds);
  signal(SIGCHLD, inherited);
  return answers;
}

Answer in_child(const std::function<Answer()>& body, size_t seconds) {
  const auto only = [&](int) { return body(); };
  const Result<Words> answers = in_children(1, only, seconds);
  return answers ? Answer((*answers)[0]) : answers.failure();
}

Answer output_of(const Words& command, size_t seconds) {
  const auto body = [&] {
    dup2(answer_descriptor, STDOUT_FILENO);
    become(command);
    return Failure::from_errno(command[0].c_str());
  };
  return in_child(body, seconds);
}

void become(const Words& command) {
  std::vector<char*> words;
  for (const std::string& word : command) words.push_back(const_cast<char*>(word.c_str()));
  words.push_back(nullptr);
  execvp(words[0], words.data());
}

}  // namespace pinion
