#include "interpose/mpi/observe/observer.h"

#include <map>
#include <mutex>
#include <tuple>

#include "interpose/release.h"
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

struct AllocMemCall {
  size_t size;
  Word hints;
  void** block;
};

// Under PINION_CHECK: the sizes of the blocks of MPI_Alloc_mem, by address.
struct BlockSizes {
  std::mutex mutex;
  std::map<const void*, size_t> by_address;
};

BlockSizes& block_sizes() {
  static auto& instance = *new BlockSizes;
  return instance;
}

void after_alloc_mem(const AllocMemCall& given) {
  if (trace::Recorder* recorder = trace::recorder()) {
    recorder->add_block(Range::of(*given.block, given.size));
  }
  if (!check::is_running()) return;
  const std::lock_guard guard(block_sizes().mutex);
  block_sizes().by_address[*given.block] = given.size;
}

void before_free_mem(const void* block, const char* function) {
  std::unique_lock guard(block_sizes().mutex);
  const auto known = block_sizes().by_address.extract(block);
  guard.unlock();
  interpose::before_release<interpose::Released::kMpiBlock>(
      Range::of(block, 0), function, known ? Range::of(block, known.mapped()) : Range{});
}

int perform(ObservedCall& call) {
  trace::Recorder* recorder = trace::recorder();
  if (call.call == Call::Free_mem) before_free_mem(call.as<void*>(), call.name());
  const int error = abi_observer ? abi_observer(call) : call.pass_on();
  if (call.call == Call::Alloc_mem && error == 0) after_alloc_mem(call.as<AllocMemCall>());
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
