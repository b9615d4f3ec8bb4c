// The part of tracing and checking a call that takes the ABI.

#include "check/checking.h"
#include "interpose/mpi/abi/implement.h"
#include "interpose/mpi/observe/blocked_calls.h"
#include "interpose/mpi/observe/call_measures.h"
#include "interpose/mpi/observe/checked_calls.h"
#include "interpose/mpi/observe/checksum_channel.h"
#include "trace/recorder.h"

namespace pinion::mpi::PINION_ABI {
namespace {

// The native MPIs copy a smaller buffer, and do not register it.
constexpr size_t kSmallestRegistered = 4 * kKiB;

// Lets the trace name the call that posted a buffer, if the native MPI registers that later. A
// blocking collective needs no such note: the native MPI registers within it, on the same stack.
void note_postings(trace::Recorder& recorder, const ObservedCall& call) {
  const CallSpec& spec = call_specs[index_of(call.call)];
  if (spec.completion == Completion::kReturn && !spec.is_point_to_point) return;
  for_each_buffer(call, [&](const BufferUse& use) {
    if (use.buffer.size >= kSmallestRegistered) recorder.note_posting(use.buffer.span());
  });
}

int observe_call(ObservedCall& call) {
  if (runtime == nullptr) return call.pass_on();
  if (trace::Recorder* recorder = trace::recorder(); recorder && !call.nested) {
    note_postings(*recorder, call);
  }
  return check::is_running() ? check_call(call) : call.pass_on();
}

}  // namespace

void implement_observer() {
  abi_observer = observe_call;
  implement_call_measures();
  start_job_checker = [](transport::Bootstrap& bootstrap, std::vector<bool> checking,
                         const std::set<pid_t>& threads_before) -> JobChecker* {
    watch_for_deadlocks(bootstrap, checking, threads_before);
    if (!check::is_running()) return nullptr;
    return checksum_channel = new ChecksumChannel(std::move(checking));
  };
}

}  // namespace pinion::mpi::PINION_ABI
