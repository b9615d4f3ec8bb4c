// Starts the built-in job with the user's launcher.
#pragma once

#include <functional>

#include "tools/pinion/preload.h"
#include "tools/pinion/program.h"

namespace pinion::verify {

// What a job has said, and how it ended.
struct Transcript {
  // Those whose first field is `kind` and that have `count` more, without the first.
  std::vector<Words> all(std::string_view kind, size_t count) const;

  std::vector<Words> lines;
  std::string accident;    // Such as "hung", unless the job ran to its end.
  std::string last_words;  // The most telling line of its other output.
};

class Launcher {
 public:
  // A program in `command`, or else `program` unless that is empty, names the MPI and is not run.
  static Result<Launcher> find(const Words& command, const std::string& program, size_t seconds);

  struct Job {
    const char* task;
    const Preload* preload;    // Null for the host MPI alone.
    std::string statistics{};  // Their folder.
    bool shares_heap = false;
  };
  // It ends a job that says nothing for the given seconds. `on_step` is told of each step.
  Transcript run(const Job& job, const std::function<void(const std::string&)>& on_step) const;

  const std::string& library() const { return mpi_.mpi; }

 private:
  [[noreturn]] void become_job(const Job& job) const;

  std::vector<Words> groups_;  // Between the colons, and without programs.
  Prospect mpi_;
  size_t seconds_ = 0;
};

}  // namespace pinion::verify
