// A call with a signature, made fit for the native MPI or for Pinion's own collectives: device
// buffers that cannot be used as they are are replaced by bounce buffers, and a large-count form
// that the native MPI lacks by the usual one. Most calls need neither, and pass this by.
#pragma once

#include "interpose/mpi/requests/request_table.h"
#include "interpose/mpi/staging/narrowing.h"

namespace pinion::mpi::PINION_ABI {

class StagedCall {
 public:
  StagedCall(Call call, const Words& words);

  // Makes it fit for the native MPI. If this or one of its steps below fails, it raises the error
  // and returns it, and the call is over.
  int prepare() {
    const int error = narrow();
    return error != kSuccess ? error : prepare_buffers_for_native();
  }

  int narrow();
  // Copies the device inputs to the host.
  int stage();
  // The same, unless they are staged already or the native MPI takes them.
  int prepare_buffers_for_native();

  // The arguments that have bytes.
  struct Memory {
    const BufferArgument* argument;
    cache::MemoryType type;
  };
  std::span<const Memory> memories() const { return {memories_.data(), memory_count_}; }
  bool has_device_buffers() const {
    return std::ranges::any_of(memories(), [](const Memory& each) { return each.type.device; });
  }

  // The call as it is to be performed, after `prepare`.
  Call call() const { return target_call_; }
  const Words& words() const { return words_; }

  // Takes the result of performing it, and returns that of the program's call.
  int complete(int error);

 private:
  int fill_bounce_buffers();
  void keep_until_done(RequestHandle* request);
  int raise(int error) const;

  const Call given_call_;
  const Call target_call_;
  const Completion completion_;
  Words words_;
  CallBuffers buffers_;
  std::array<Memory, 3> memories_;
  size_t memory_count_ = 0;
  Narrowing narrowing_;
  std::shared_ptr<BounceBuffers> bounce_buffers_;  // Null if none is needed.
};

[[gnu::always_inline]] inline bool may_need_staging() {
  return runtime != nullptr && !runtime->driver.absent() && runtime->driver.gpu() != nullptr;
}

[[gnu::always_inline]] inline bool needs_staged_call(Call call) {
  return !native.has(call) || may_need_staging() || requests->has_abandoned_receives();
}

int forward_staged(Call call, const Words& words);

template <Call call>
[[gnu::always_inline]] inline int forward_with_staging(const Words& words) {
  return needs_staged_call(call) ? forward_staged(call, copy_of<call>(words))
                                 : forward_words<call>(words);
}

// The signature of a call whose arguments Pinion only passes on.
struct NoBuffers {
  void describe(CallBuffers&) const {}
};

// The signature leaves out the request and the hints that `completion` implies.
template <Call call, class Signature, Completion completion>
void set_spec() {
  constexpr size_t kImplied =
      completion == Completion::kPersistent                                   ? 2
      : completion == Completion::kReturn || completion == Completion::kEpoch ? 0
                                                                              : 1;
  static_assert(std::is_same_v<Signature, NoBuffers> ||
                kParametersOf<Signature> + kImplied == kCalls[index_of(call)].arguments);
  call_specs[index_of(call)] = {describe_as<Signature>, completion, false};
}

// Enters a call that the native MPI performs into the table, with its large-count form if it has
// one.
template <Call call, class Signature, Completion completion = Completion::kReturn>
void set_forwarded(CallTable& table) {
  set_spec<call, Signature, completion>();
  set<call, forward_with_staging<call>>(table);
  if constexpr (has_large_form(call)) set_forwarded<large_form(call), Signature, completion>(table);
}

}  // namespace pinion::mpi::PINION_ABI
