// The short way for a plain message: valid arguments, a carried communicator, and one block of host
// memory. Most messages are such, and need none of an Operation's provisions for staging,
// forwarding and buffering. Each call here either does all that was asked, under one hold of the
// lock, or nothing.
#pragma once

#include "interpose/mpi/runtime/runtime.h"

namespace pinion::mpi::PINION_ABI {

// Calls `act(Address, Range)` with the engine's lock if the message is plain, and returns what that
// does. Otherwise false or null.
template <class Act>
[[gnu::always_inline]] inline auto if_plain(const Arguments& given, Act act) {
  using Returned = decltype(act(Address{}, Range{}));
  Runtime* const own = runtime;
  if (own == nullptr || given.count < 0 || (given.data == nullptr && given.count > 0)) {
    return Returned{};
  }
  const std::lock_guard guard(own->lock);
  const Communicator* communicator = own->communicators.find_carried(given.comm);
  const KnownType* type = own->datatypes.find(given.type);
  if (communicator == nullptr || type == nullptr) return Returned{};
  const auto address = given.mode == Mode::kReceive ? communicator->from(given.rank, given.tag)
                                                    : communicator->to(given.rank, given.tag);
  const auto bytes = type->range_of(given.data, given.count);
  if (!address || !bytes || !own->is_surely_host(bytes->begin)) return Returned{};
  return act(*address, *bytes);
}

// True if the message has gone.
[[gnu::always_inline]] inline bool send_plain(const Arguments& given) {
  return given.mode != Mode::kSynchronous && if_plain(given, [](const Address& to, Range bytes) {
           return runtime->engine.try_send(to.peer, to.envelope, {bytes.begin, bytes.size(), {}});
         });
}

// True if `receive` has started.
[[gnu::always_inline]] inline bool receive_plain(const Arguments& given, PlainReceive& receive) {
  return if_plain(given, [&](const Address& from, Range bytes) {
    receive.start(runtime->engine, given.comm, from, bytes);
    return true;
  });
}

// The request of a send that has gone or a receive that has started, or null.
[[gnu::always_inline]] inline const Request* start_plain(const Arguments& given) {
  if (given.mode != Mode::kReceive) {
    const Request* sent = runtime ? runtime->requests.sent() : nullptr;
    return sent && send_plain(given) ? sent : nullptr;
  }
  return if_plain(given, [&](const Address& from, Range bytes) -> const Request* {
    Request* request = runtime->requests.create_plain();
    if (request) request->plain.start(runtime->engine, given.comm, from, bytes);
    return request;
  });
}

}  // namespace pinion::mpi::PINION_ABI
