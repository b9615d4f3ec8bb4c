// Writes the process's trace. Thread-safe; not for use inside a hook.
#pragma once

#include <map>
#include <mutex>

#include "base/statistics.h"
#include "trace/journal.h"
#include "trace/modules.h"

namespace pinion::trace {

// A registration, deregistration or refusal, as its caller knows it. The recorder adds the end
// time, the call and the stacks.
struct Event {
  Action action;
  Reason reason;
  Memory memory;
  Owner owner;
  Clock::time_point start;
  const void* id;
  Range pages;
  Range cause;  // The buffer that is wanted, or the memory that may have been released.
  int error = 0;
};

class Recorder {
 public:
  // Sets `the_recorder`, which only a forked child clears. Events wait in memory until `open`.
  static void start();
  explicit Recorder(Journal& journal);

  void open(const std::string& folder, const Identity& identity);
  void note(std::string_view key, std::string_view value);

  // Keeps errno.
  void record(const Event& event);

  // The current call hands over `buffer`, which a later call or another thread may register. Takes
  // no backtrace if the same caller was the last to hand it over, and it has not been registered
  // since.
  void note_posting(Range buffer);

  // The current call gives the program a block, or is about to take one back.
  void add_block(Range block);
  void remove_block(const void* block);

  void note_end_of_mpi();

  // At exit.
  void finish();

 private:
  struct Live {
    const void* id;
    uint64_t stamp;
    Memory memory;
  };
  struct Block {
    size_t size;
    StackId stack;
  };
  struct Stacks {
    StackTable& table;
    std::vector<StackId> ids = std::vector<StackId>(StackTable::kCapacity + 1);  // By Stack.
  };

  void explain_registration(const Event& event, EventRecord& record);
  void explain_deregistration(const Event& event, EventRecord& record);
  Live& live_entry(const void* id);
  Mark mark_here(Range range);
  void catch_up_with_loader();
  StackId current_stack();
  StackId id_of(const Mark& mark) {
    return mark.written_as ? mark.written_as : id_of(mark.stack, hook_stacks_);
  }
  StackId id_of(Stack stack, Stacks& stacks);
  NameId id_of(const char* name);
  uint64_t since_start(Clock::time_point time) const;

  Journal& journal_;
  const Clock::time_point start_ = Clock::now();
  const std::chrono::system_clock::time_point wall_start_ = std::chrono::system_clock::now();
  std::mutex mutex_;
  TraceFile file_;
  Modules modules_;
  Stacks hook_stacks_{journal_.stacks};
  Stacks event_stacks_{journal_.event_stacks};
  StackId stacks_written_ = 0;
  // Not std::unordered_map, which grows by floating point: the program may trap FE_INEXACT.
  std::map<const char*, NameId> name_ids_;
  std::vector<Live> live_;  // By a hash of the id; an entry may be crowded out.
  std::map<uintptr_t, Block> blocks_;
};

inline constinit std::atomic<Recorder*> the_recorder{nullptr};
inline constinit thread_local volatile bool is_in_recorder = false;

// Null unless the process is traced. Null too for what interrupts the recorder on its own thread,
// such as a signal handler that calls exit, which would otherwise wait for the lock for ever.
inline Recorder* recorder() {
  Recorder* instance = the_recorder.load(std::memory_order_acquire);
  return instance && !is_in_recorder ? instance : nullptr;
}

}  // namespace pinion::trace
