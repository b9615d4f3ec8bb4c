// Under PINION_TRACE or PINION_CHECK every exported call passes through here. Otherwise none does,
// so neither costs anything while it is off.
#pragma once

#include "interpose/mpi/abi/arguments.h"

namespace pinion::mpi {

struct ObservedCall {
  template <class Signature>
  Signature as() const {
    return read<Signature>(call, words);
  }

  // The status or the request, of a call that has one.
  Word& result() { return words[kCalls[index_of(call)].arguments - 1]; }

  const char* name() const { return kCalls[index_of(call)].name + 1; }

  // Performs it, with the words as they are now.
  int pass_on() const;

  Call call;
  Words words;
  bool nested = false;  // Made from within another: by the native MPI, or by a callback.
};

// The part of observing that depends on the ABI. It must pass the call on.
using Observer = int(ObservedCall& call);
inline constinit Observer* abi_observer = nullptr;

// A function that observes `call`, and then has `target` perform it.
void* observed(Call call, void* target);

// The two halves of that function. `caller` is its return address.
void* observing_entry(Call call);
int observe(ObservedCall& call, const void* caller);

}  // namespace pinion::mpi
