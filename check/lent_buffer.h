// A buffer that the program has lent to MPI, for as long as this object exists. Its release, and a
// second receive into it, are then findings. Thread-safe.
#pragma once

#include <optional>
#include <thread>

#include "check/finding.h"
#include "check/footprint.h"
#include "check/span_index.h"

namespace pinion::check {

class LentBuffer {
 public:
  struct Terms {
    Site site;
    bool exclusive = false;    // MPI writes it.
    bool blocking = false;     // The thread stays in the call until the end.
    uintptr_t allocation = 0;  // Of device memory: the address that frees it, if that is known.
    // The context, for a receive from this rank itself whose payload is checked.
    std::optional<uint64_t> self_context;
  };

  // `buffer` must not be empty.
  LentBuffer(const Buffer& buffer, const Terms& terms);
  LentBuffer(const LentBuffer&) = delete;
  LentBuffer& operator=(const LentBuffer&) = delete;
  ~LentBuffer();

  const Footprint& footprint() const { return footprint_; }
  bool released() const { return released_; }

  static void prepare();
  // May run inside a hook.
  static void before_release(Range range, const char* function);

 private:
  // Whether the calling thread lent this buffer in a blocking call. If so, it is in an error
  // handler, or a handler has left that call by an exception or longjmp.
  bool is_own_blocking_call() const { return thread_ == std::this_thread::get_id(); }

  bool repeats(const LentBuffer& other) const;

  const Footprint footprint_;
  const size_t size_;
  const Terms terms_;
  const std::thread::id thread_;
  std::atomic<bool> released_{false};
  SpanIndex<LentBuffer>::Entry entry_;
};

}  // namespace pinion::check
