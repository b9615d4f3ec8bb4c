// Tagged messages between the ranks of a job: picks the protocol, matches, and makes progress.
//
// Every call needs, unless it says otherwise, the engine's lock. None waits, and none calls the
// host MPI or the program, so any thread may drive it.
#pragma once

#include <vector>

#include "transport/eager.h"
#include "transport/ledger.h"
#include "transport/matcher.h"
#include "transport/outbox.h"
#include "transport/pace.h"
#include "transport/relay.h"
#include "transport/rendezvous.h"
#include "transport/throttle.h"
#include "transport/vigil.h"

namespace pinion::transport {

class Engine final : private Sink {
 public:
  Engine(
      Routes routes, DeviceAccess& devices,
      Vigil::Membership membership = [](uint64_t, Peer) { return true; });

  // Sends a small message of host memory at once, with no transfer to track. False if it needs
  // `send`.
  bool try_send(Peer to, const Envelope& envelope, const Buffer& buffer) {
    const Lane::Traits& lane = routes_[to]->traits;
    if (buffer.size > lane.fragment_for(buffer.size) || !throttle_.allows_eager(to, buffer.size) ||
        !outbox_.try_send(to, envelope_header(kEager, envelope, buffer.size), buffer)) {
      return false;
    }
    lane.bytes_sent.add(buffer.size);
    counters.messages_eager.add();
    return true;
  }

  // The caller sets `buffer`, `memory`, `envelope` and `peer`. A synchronous send
  // finishes only after its receive has started.
  void send(Transfer& send, bool synchronous);
  // The caller will drive the engine until a send that has started is done.
  void attend(Transfer& send) { rendezvous_.attend(send); }
  void receive(Transfer& receive) {
    matcher_.has_messages() || vigil_.has_losses() ? receive_slowly(receive) : post(receive);
  }

  // Finishes a receive if it has no message yet.
  void cancel(Transfer& receive);

  // The message that a receive for `wanted` would get now.
  Message* probe(const Envelope& wanted) const { return matcher_.find_message(wanted); }
  // Withholds a probed message from other receives, for the second form of `receive`.
  Message::Owner take(Message& message);
  void receive(Transfer& receive, Message::Owner message);

  // For a probe that found nothing: why nothing will come from `peer`, or null.
  const Failure* await(Peer peer, uint64_t context) {
    vigil_.await(peer);
    return vigil_.loss_of(peer, context);
  }

  // True if anything happened.
  bool progress(Waiting waiting = Waiting::kBlocked);

  // Has the next `progress` check on the peers that are overdue. Needs no lock.
  void ask_for_check() { check_due_.store(true, std::memory_order_relaxed); }

  // Whether a transfer or a packet is waiting for progress.
  bool busy() const { return matcher_.has_receives() || !ledger_.empty() || !outbox_.empty(); }

  // Once no rank waits for a message any more: peers may go, and so may their device memory.
  void stand_down() {
    standing_down_ = true;
    if (relay_.empty()) devices_.close_imports();
  }

  // Whether the messages that have no receive yet are beyond their bound.
  bool is_flooded() const { return held_bytes() > Pace::kBound; }

  // How many messages have found their receive after they came.
  uint64_t messages_taken() const { return messages_taken_; }

  // Counts the calls of `progress`. Needs no lock.
  uint64_t polls() const { return polls_.value(); }

 private:
  bool on_packet(Peer from, const Header& header, Bytes payload) override;
  void on_read(uint64_t token, size_t size) override { rendezvous_.on_read(token, size); }
  void on_lost(Peer peer, const Failure& cause, bool was_sent_to) override;
  // `offer` is null unless the sender wants the message relayed.
  void on_ready(Peer from, const Envelope& envelope, const Ready& ready, const Offer* offer);
  void accept(Transfer& receive, const Ready& ready, const Offer* offer);
  void post(Transfer& receive) {
    receive.finished.store(false, std::memory_order_relaxed);
    matcher_.post(receive);
  }
  void receive_slowly(Transfer& receive);
  bool on_other_packet(Peer from, const Header& header, Bytes payload);
  bool poll_lanes(Waiting waiting);
  void check_peers();
  size_t held_bytes() const { return matcher_.held_bytes(); }

  const Routes routes_;
  DeviceAccess& devices_;
  std::vector<Lane*> lanes_;
  Counter polls_;
  uint64_t messages_taken_ = 0;
  std::atomic<bool> check_due_{false};
  bool standing_down_ = false;
  bool completed_in_poll_ = false;
  Pace pace_;
  Vigil vigil_;
  Ledger ledger_{routes_};
  Outbox outbox_{routes_, ledger_};
  Rendezvous rendezvous_{routes_, ledger_, outbox_};
  Relay relay_{routes_, ledger_, outbox_, rendezvous_, devices_};
  Throttle throttle_{outbox_, routes_.size()};
  Matcher matcher_;
  Eager eager_{matcher_, devices_, routes_.size()};
};

}  // namespace pinion::transport
