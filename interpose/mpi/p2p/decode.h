// Decodes the arguments of a send or a receive, and decides who performs it.
//
// Most messages are direct: they have good arguments, a carried communicator, and one block of host
// memory. Those can take the short way, which starts them under the same hold of the lock that
// looked them up. Any other goes on from that look-up, and becomes a Message.
#pragma once

#include "interpose/mpi/p2p/signatures.h"
#include "interpose/mpi/requests/request.h"

namespace pinion::mpi::PINION_ABI {

struct Direct {
  // True if it is a send that needs no answer, and has gone in one packet.
  bool send_at_once() const PINION_NEEDS_LOCK {
    return runtime->engine->try_send(address.peer, address.envelope,
                                     {bytes.begin, bytes.size(), {}});
  }

  void start_receive(Request& request, Comm comm) const PINION_NEEDS_LOCK {
    request.is_direct = true;
    request.direction = Direction::kReceive;
    request.comm = comm;
    request.address = address;
    request.transfer.buffer.base = bytes.begin;
    request.transfer.buffer.size = bytes.size();
    request.start_transfer();
  }

  Address address;
  Range bytes;
};

// What the runtime's tables say about a send or a receive. It lasts while the lock is held.
struct Lookup {
  explicit Lookup(const Arguments& arguments) PINION_NEEDS_LOCK
      : given(arguments),
        communicator(runtime->communicators->find_carried(given.comm)),
        type(given.count >= 0 ? runtime->datatypes.find(given.type) : nullptr) {}

  std::optional<Address> address_of(int rank) const {
    return given.receives() ? communicator->from(rank, given.tag)
                            : communicator->to(rank, given.tag);
  }

  std::optional<Direct> direct() const {
    if (!communicator || !type || (given.data == nullptr && given.count > 0)) return std::nullopt;
    const auto address = address_of(given.rank);
    const auto bytes = type->range_of(given.data, given.count);
    if (!address || !bytes || !runtime->is_surely_host(bytes->begin)) return std::nullopt;
    return Direct{*address, *bytes};
  }

  Arguments given;
  const Communicator* communicator;  // Null unless it is a carried one.
  const KnownType* type;             // Null if it is new.
};

enum class Route : uint8_t {
  kCarried,
  kForwarded,
  kNowhere,      // MPI_PROC_NULL.
  kInvalid,      // The native MPI gets the call, and raises the error that it would without Pinion.
  kUnsupported,  // A datatype on a carried communicator that Pinion cannot lay out.
};

struct Message {
  // Without a runtime, or for the receive of a matched message, which has its route already.
  explicit Message(Arguments given, Route known_route = Route::kForwarded)
      : arguments(given), route(given.rank == kProcNull ? Route::kNowhere : known_route) {}
  explicit Message(Lookup found) PINION_NEEDS_LOCK;

  // The rest of the decoding, which may call the native MPI and the CUDA driver.
  void resolve() PINION_WITHOUT_LOCK;

  // Whether the call can go to the native MPI just as it is.
  bool is_native() const {
    return route != Route::kCarried && route != Route::kUnsupported && !memory.device &&
           !(buffered_here && route == Route::kForwarded);
  }
  bool receives() const { return arguments.receives(); }

  // For the statistics.
  size_t bytes_forwarded() const {
    return route == Route::kForwarded && !receives() ? buffer.size : 0;
  }
  void count_forwarded() const {
    if (const size_t bytes = bytes_forwarded()) counters.bytes_forwarded.add_shared(bytes);
  }

  // A success so far, with what an error would say about the message.
  Outcome outcome() const;
  // For Route::kUnsupported.
  int raise_unsupported(Call call) const;

  Arguments arguments;
  Route route;
  bool buffered_here = false;  // A buffered send whose copy is Pinion's to make.
  bool from_copy = false;      // A send that reads the program's buffer only while it starts.
  bool attended = false;       // Its caller will wait until it is done.
  Buffer buffer;
  cache::MemoryType memory;
  Address address{{Outcome::kNoContext}};

 private:
  bool has_buffer_ = false;
};

// `short_way(Direct)` runs under the lock, and returns whether it has taken the message. If so,
// this returns nothing.
template <class ShortWay>
[[gnu::always_inline]] inline std::optional<Message> decode(const Arguments& given,
                                                            ShortWay short_way) {
  std::optional<Message> message;
  if (runtime == nullptr) [[unlikely]] {
    message.emplace(Arguments(given));
    return message;
  }
  {
    const EngineGuard guard;
    const Lookup found(given);
    if (const auto direct = found.direct(); direct && short_way(*direct)) return message;
    message.emplace(Lookup(found));  // A copy, so that the short way keeps it in registers.
  }
  message->resolve();
  return message;
}

// With no short way.
Message decode(Arguments given) PINION_WITHOUT_LOCK;

struct Halves {
  template <class Source>
  Halves(Source out, Source in) : send(out), receive(in) {}

  Message send;
  Message receive;
};

// The same for a send and a receive together, with `short_way(Direct out, Direct in)`.
template <class ShortWay>
[[gnu::always_inline]] inline std::optional<Halves> decode(const Arguments& send,
                                                           const Arguments& receive,
                                                           ShortWay short_way) {
  std::optional<Halves> halves;
  if (runtime == nullptr) [[unlikely]] {
    halves.emplace(Arguments(send), Arguments(receive));
    return halves;
  }
  {
    const EngineGuard guard;
    const Lookup out(send);
    const Lookup in(receive);
    const auto direct_out = out.direct();
    const auto direct_in = direct_out ? in.direct() : std::nullopt;
    if (direct_out && direct_in && short_way(*direct_out, *direct_in)) return halves;
    halves.emplace(Lookup(out), Lookup(in));
  }
  halves->send.resolve();
  halves->receive.resolve();
  return halves;
}

}  // namespace pinion::mpi::PINION_ABI
