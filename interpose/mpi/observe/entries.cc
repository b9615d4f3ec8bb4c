// For each call, a function with its parameters that has it observed.

#include "interpose/mpi/observe/observer.h"

namespace pinion::mpi {
namespace {

template <Call call, class = std::make_index_sequence<kCalls[index_of(call)].arguments>>
struct Observed;

template <Call call, size_t... each>
struct Observed<call, std::index_sequence<each...>> {
  static int enter(WordAt<each>... words) {
    ObservedCall made{call, {words...}};
    return observe(made, __builtin_return_address(0));
  }
};

template <size_t... each>
CallTable observed_entries(std::index_sequence<each...>) {
  return {reinterpret_cast<void*>(&Observed<static_cast<Call>(each)>::enter)...};
}

}  // namespace

void* observing_entry(Call call) {
  static const CallTable entries = observed_entries(std::make_index_sequence<kCalls.size()>());
  return entries[index_of(call)];
}

}  // namespace pinion::mpi
