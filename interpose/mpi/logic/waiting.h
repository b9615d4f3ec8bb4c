// How a rank waits: it drives the engine, gives the host MPI its turns, and yields its core.
#pragma once

#include <sched.h>

#include "interpose/mpi/logic/runtime.h"

namespace pinion::mpi::PINION_ABI {

// A turn of the host's costs about as much as ten polls, and a message that comes meanwhile waits.
constexpr unsigned kPollsPerHostTurn = 256;
// Some tens of microseconds. The peer may be waiting for this core although the node has enough.
constexpr unsigned kPollsBeforeYielding = 4096;
// The host cannot answer during a yield, so yields stay rare.
constexpr unsigned kHostTurnsPerYield = 64;
// On a crowded node the host has a turn at every poll after this many.
// Not sooner, since that turn may yield the core a second time.
constexpr unsigned kYieldsOfShortWait = 64;
// A test stands for more time than a poll: the program works between two of them.
constexpr unsigned kPollsPerTest = 16;

inline constinit thread_local unsigned polls_since_host_turn = 0;

// Counts across calls, so that the host also advances under a loop of calls that end quickly.
inline void pass_time(unsigned polls) {
  if ((polls_since_host_turn += polls) < kPollsPerHostTurn) return;
  polls_since_host_turn = 0;
  runtime->give_host_a_turn();
}

// What a waiting rank does after `idle_polls` empty polls in a row.
inline void idle(unsigned idle_polls) {
  // In a long wait, the peer may be in one-sided calls, each of which needs this rank's host.
  if (runtime->crowded) {
    sched_yield();
    pass_time(idle_polls < kYieldsOfShortWait ? kPollsPerTest : kPollsPerHostTurn);
  } else if (idle_polls >= kPollsBeforeYielding) {
    runtime->give_host_a_turn();
    if (idle_polls % kHostTurnsPerYield == 0) sched_yield();
  } else if (idle_polls % kPollsPerHostTurn == 0) {
    runtime->give_host_a_turn();
  }
}

// Drives the engine and the host until `done()`, which is called without the engine's lock.
template <class Condition>
void wait_until(Condition done) {
  if (runtime == nullptr) return spin_until(done);
  // A short wait pays for the host's turn at its start, when no answer can be there yet.
  constexpr unsigned kPollsPerWait = 4;
  pass_time(kPollsPerWait);
  for (unsigned idle_polls = 0; !done();) {
    if (runtime->poll(transport::Waiting::kBlocked)) {
      idle_polls = 0;
    } else {
      idle(++idle_polls);
    }
  }
  runtime->requests.deliver_abandoned();
}

// The same for a call that must not wait: goes on only while that achieves something.
template <class Condition>
[[gnu::always_inline]] inline bool poll_for(Condition done) {
  constexpr int kMostPolls = 64;
  static constinit thread_local unsigned idle_polls = 0;
  if (runtime == nullptr) return done();
  pass_time(kPollsPerTest);
  for (int polls = 0; !done(); ++polls) {
    if (polls == kMostPolls) return false;
    if (runtime->poll()) continue;
    // A program may test between all its steps of work: only a rare test may cost a system call.
    if (++idle_polls >= kPollsBeforeYielding || runtime->crowded) {
      sched_yield();
      idle_polls = 0;
    }
    return false;
  }
  idle_polls = 0;
  runtime->requests.deliver_abandoned();
  return true;
}

// Passes on a call that may complete a receive.
template <Call call, class... Parameters>
int forward_receive(Parameters... arguments) {
  const int error = forward<call>(arguments...);
  if (runtime) runtime->requests.deliver_abandoned();
  return error;
}

}  // namespace pinion::mpi::PINION_ABI
