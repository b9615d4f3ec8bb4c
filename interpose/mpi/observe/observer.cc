#include "interpose/mpi/observe/observer.h"

#include <tuple>

#include "trace/current_call.h"
#include "trace/recorder.h"

namespace pinion::mpi {
namespace {

using trace::current_call;
using trace::Reason;

constinit CallTable observed_targets{};

Reason purpose_of(Call call) {
  switch (call) {
    case Call::Alloc_mem: return Reason::kAllocMem;
    case Call::Free_mem: return Reason::kFreeMem;
    case Call::Finalize: return Reason::kFinalize;
    default: return Reason::kUnknown;
  }
}

int perform(ObservedCall& call) {
  trace::Recorder* recorder = trace::recorder();
  if (recorder && call.call == Call::Free_mem) recorder->remove_block(call.get<void*>(0));
  const int error = abi_observer ? abi_observer(call) : call.pass_on();
  if (recorder && call.call == Call::Alloc_mem && error == 0) {
    recorder->add_block(Range::of(*call.get<void**>(2), call.words[0]));
  }
  if (recorder && (call.call == Call::Finalize || call.call == Call::Session_finalize)) {
    recorder->note_end_of_mpi();
  }
  return error;
}

}  // namespace

int observe(ObservedCall& call, const void* caller) {
  const uintptr_t frame = address_of(__builtin_frame_address(0));
  call.nested = current_call.name != nullptr && frame < current_call.frame;
  if (call.nested) return perform(call);
  current_call = {call.name(), purpose_of(call.call), frame, address_of(caller), call.words};
  const int error = perform(call);
  current_call.name = nullptr;
  current_call.purpose = Reason::kUnknown;
  return error;
}

// A function ignores the words beyond its parameters.
int ObservedCall::pass_on() const {
  const auto enter = [this](auto... each) {
    return reinterpret_cast<int (*)(decltype(each)...)>(observed_targets[index_of(call)])(each...);
  };
  return std::apply(enter, words);
}

void* observed(Call call, void* target) {
  observed_targets[index_of(call)] = target;
  return observing_entry(call);
}

}  // namespace pinion::mpi
