// Decodes the arguments of a send or a receive, and decides who performs it.
//
// Most messages are direct: they have good arguments, a carried communicator, and one block of host
// memory. Those can take the short way, which starts them under the same hold of the lock that
// looked them up. Any other goes on from that look-up, and becomes a Message.
#pragma once

#include "interpose/mpi/p2p/signatures.h"
#include "interpose/mpi/requests/request.h"

namespace pinion::mpi::PINION_ABI {

enum class Route : uint8_t {
  kCarried,
  kForwarded,
  kEither,       // From any source, where some members have a lane to this rank and some have not.
  kNowhere,      // MPI_PROC_NULL.
  kInvalid,      // The native MPI gets the call, and raises the error that it would without Pinion.
  kUnsupported,  // A datatype on a carried communicator that Pinion cannot lay out.
};

// Of a message with `peer`, which is a member or kAnyPeer.
inline Route route_of(const Communicator& communicator, transport::Peer peer) {
  if (communicator.lanes == Lanes::kToAll) return Route::kCarried;
  if (communicator.lanes == Lanes::kToNone) return Route::kForwarded;
  if (peer == transport::kAnyPeer) return Route::kEither;
  return runtime->engine.unguarded().reaches(peer) ? Route::kCarried : Route::kForwarded;
}

struct Direct {
  // True if it is a send that needs no answer, and has gone in one packet.
  [[gnu::always_inline]] bool send_at_once() const PINION_NEEDS_LOCK {
    return runtime->engine->try_send(address.peer, address.envelope,
                                     {bytes.begin, bytes.size(), {}});
  }

  [[gnu::always_inline]] void start_receive(Request& request, Comm comm) const PINION_NEEDS_LOCK {
    request.took_short_way = true;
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
  [[gnu::always_inline]] static Lookup of(const Arguments& given) PINION_NEEDS_LOCK {
    if (runtime == nullptr) return {};
    return {runtime->communicators->find_carried(given.comm),
            given.count >= 0 ? runtime->datatypes.find(given.type) : nullptr};
  }

  std::optional<Address> address_of(const Arguments& given, int rank) const {
    return given.receives() ? communicator->from(rank, given.tag)
                            : communicator->to(rank, given.tag);
  }

  [[gnu::always_inline]] std::optional<Direct> direct(const Arguments& given) const {
    if (!communicator || !type || (given.data == nullptr && given.count > 0)) return std::nullopt;
    const auto address = address_of(given, given.rank);
    const auto bytes = type->range_of(given.data, given.count);
    if (!address || !bytes || !runtime->is_surely_host(bytes->begin)) return std::nullopt;
    if (communicator->lanes != Lanes::kToAll) [[unlikely]] {
      if (route_of(*communicator, address->peer) != Route::kCarried) return std::nullopt;
    }
    return Direct{*address, *bytes};
  }

  // Whether it is a message of host memory with a member that this rank has no lane to, and can go
  // to the native MPI with no more ado.
  bool passes_to_native(const Arguments& given) const PINION_NEEDS_LOCK {
    if (!communicator || !type || !communicator->has_rank(given.rank) ||
        route_of(*communicator, communicator->members[given.rank]) != Route::kForwarded ||
        given.mode == Mode::kBuffered || has_undecided_receives()) {
      return false;
    }
    const auto bytes = type->range_of(given.data, given.count);
    return bytes && runtime->is_surely_host(bytes->begin);
  }

  void note_passed(const Arguments& given) const PINION_NEEDS_LOCK {
    const size_t bytes = type->range_of(given.data, given.count).value_or(Range{}).size();
    note_native_message();
    if (given.receives()) {
      communicator->route_order.note_native_receive();
    } else if (engine_lock.is_biased()) {
      // An atomic addition would wait until the last message's stores have reached its receiver.
      counters.bytes_forwarded.add(bytes);
    } else {
      counters.bytes_forwarded.add_shared(bytes);
    }
  }

  const Communicator* communicator = nullptr;  // Null unless it is a carried one.
  const KnownType* type = nullptr;             // Null until its first use, or for a bad count.
};

struct Message {
  Message(const Arguments& given, Lookup found) PINION_NEEDS_LOCK;
  // For the receive of a matched message, which has its route already.
  Message(const Arguments& given, Route known_route) : arguments(given), route(known_route) {}

  // The rest of the decoding, which may call the native MPI and the CUDA driver.
  void resolve() PINION_WITHOUT_LOCK;

  // Whether the call can go to the native MPI just as it is.
  bool is_native() const {
    return !needs_engine() && route != Route::kUnsupported && (!memory.device || stays_on_device) &&
           !(buffered_here && route == Route::kForwarded);
  }
  // The same for a blocking call. A rank with undecided receives waits in Pinion, and decides them.
  bool may_block_in_native() const {
    return is_native() && !(route == Route::kForwarded && has_undecided_receives());
  }
  bool needs_engine() const { return route == Route::kCarried || route == Route::kEither; }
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
  bool buffered_here = false;     // A buffered send whose copy is Pinion's to make.
  bool from_copy = false;         // A send that reads the program's buffer only while it starts.
  bool persistent = false;        // It may be started after its handles have been freed.
  bool has_lasting_type = false;  // A predefined one, which the program cannot free.
  bool attended = false;          // Its caller will wait until it is done.
  bool stays_on_device = false;   // A forwarded one whose device buffer the native MPI takes.
  Buffer buffer;
  cache::MemoryType memory;
  Address address{{Outcome::kNoContext}};

 private:
  bool has_buffer_ = false;
};

namespace detail {

// The long way is a function of its own, and gets copies of the arguments. So the short way keeps
// them in registers. That matters: each store queues behind the last message's cache miss.
[[gnu::always_inline]] inline Arguments copy_of(const Arguments& given) {
  return {given.mode, given.data, given.count, given.type, given.rank, given.tag, given.comm};
}

template <class LongWay>
[[gnu::noinline]] int take_long_way(LongWay long_way, const Arguments& given,
                                    Lookup found) PINION_RELEASES_LOCK {
  if constexpr (requires { long_way.pass_on(given); }) {
    if (found.passes_to_native(given)) {
      found.note_passed(given);
      engine_lock.unlock();
      return long_way.pass_on(given);
    }
  }
  Message message(given, found);
  engine_lock.unlock();
  message.resolve();
  return long_way(message);
}

template <class LongWay>
[[gnu::noinline]] int take_long_way(LongWay long_way, const Arguments& out, Lookup found_out,
                                    const Arguments& in, Lookup found_in) PINION_RELEASES_LOCK {
  if constexpr (requires { long_way.pass_on(out, in); }) {
    if (found_out.passes_to_native(out) && found_in.passes_to_native(in)) {
      found_out.note_passed(out);
      found_in.note_passed(in);
      engine_lock.unlock();
      return long_way.pass_on(out, in);
    }
  }
  Message send(out, found_out);
  Message receive(in, found_in);
  engine_lock.unlock();
  send.resolve();
  receive.resolve();
  return long_way(send, receive);
}

}  // namespace detail

// `short_way(Direct)` runs under the lock, and returns whether it has taken the message. Then this
// returns nothing. Otherwise it returns `long_way(Message&)`, which runs without the lock, or
// for a plain message to a rank without a lane `long_way.pass_on(Arguments)`, if there is that.
template <class ShortWay, class LongWay>
[[gnu::always_inline]] inline std::optional<int> decode(const Arguments& given, ShortWay short_way,
                                                        LongWay long_way) PINION_WITHOUT_LOCK {
  engine_lock.lock();
  const Lookup found = Lookup::of(given);
  if (const auto direct = found.direct(given); direct && short_way(*direct)) [[likely]] {
    engine_lock.unlock();
    return std::nullopt;
  }
  return detail::take_long_way(long_way, detail::copy_of(given), found);
}

// The same for a send and a receive together. Both ways take the two halves.
template <class ShortWay, class LongWay>
[[gnu::always_inline]] inline std::optional<int> decode(const Arguments& out, const Arguments& in,
                                                        ShortWay short_way, LongWay long_way)
    PINION_WITHOUT_LOCK {
  engine_lock.lock();
  const Lookup found_out = Lookup::of(out);
  const Lookup found_in = Lookup::of(in);
  const auto send = found_out.direct(out);
  const auto receive = found_in.direct(in);
  if (send && receive && short_way(*send, *receive)) [[likely]] {
    engine_lock.unlock();
    return std::nullopt;
  }
  return detail::take_long_way(long_way, detail::copy_of(out), found_out, detail::copy_of(in),
                               found_in);
}

}  // namespace pinion::mpi::PINION_ABI
