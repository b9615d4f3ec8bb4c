// The part of tracing and checking a call that takes the ABI.

#include "check/checking.h"
#include "interpose/mpi/observe/buffer_uses.h"
#include "interpose/mpi/observe/checked_calls.h"
#include "interpose/mpi/setup/implement.h"
#include "trace/recorder.h"

namespace pinion::mpi::PINION_ABI {
namespace {

// The native MPIs copy what is smaller.
constexpr size_t kSmallestRegistered = 4 * kKiB;

void note_posting(trace::Recorder& recorder, const Buffer& buffer) {
  if (buffer.size >= kSmallestRegistered) recorder.note_posting(buffer.span());
}

// The native MPI registers for its blocking calls within them, where the stack is at hand.
void note_postings(trace::Recorder& recorder, const ObservedCall& call) {
  const Recipe& recipe = recipes[index_of(call.call)];
  if (recipe.shape == nullptr) {
    for (const auto& use : messages_of(call)) {
      if (use) note_posting(recorder, use->buffer);
    }
  } else if (recipe.ending != Completion::kReturn) {
    for (const BufferUse& use : buffers_of(call)) note_posting(recorder, use.buffer);
  }
}

int observe_call(ObservedCall& call) {
  if (runtime == nullptr) return call.pass_on();
  if (trace::Recorder* recorder = trace::recorder(); recorder && !call.nested) {
    note_postings(*recorder, call);
  }
  return check::is_running() ? check_call(call) : call.pass_on();
}

}  // namespace

void implement_observer() { abi_observer = observe_call; }

}  // namespace pinion::mpi::PINION_ABI
