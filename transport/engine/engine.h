// Tagged messages between the ranks of a job: picks the protocol, matches, and makes progress.
//
// Every call needs the engine's lock, unless it says otherwise. None waits for a peer or for the
// program's work on a GPU. None calls the native MPI or the program, so any thread
// may drive the engine.
#pragma once

#include <set>
#include <vector>

#include "transport/engine/contests.h"
#include "transport/engine/device/late_sends.h"
#include "transport/engine/device/pipeline.h"
#include "transport/engine/eager.h"
#include "transport/engine/flow_control.h"
#include "transport/engine/matcher.h"
#include "transport/engine/open_transfers.h"
#include "transport/engine/outbox.h"
#include "transport/engine/peer_monitor.h"
#include "transport/engine/rendezvous.h"
#include "transport/engine/spooler.h"
#include "transport/presence.h"

namespace pinion::transport {

// Whether the program is waiting or testing in MPI, and so may need a message to go on.
enum class Waiting { kNo, kYes };

// The largest standard-mode send that the native MPI completes without a receive, provided that the
// receiver is in MPI.
struct NativeBuffering {
  size_t within_node = 8 * kKiB;
  size_t between_nodes = 8 * kKiB;
  size_t while_away = 0;  // Within a node, and even while the receiver computes.
};

// The cause of a transfer's failure on a communicator that has been revoked.
inline Failure revocation() { return {"the communicator has been revoked"}; }

class Engine final : private Sink {
 public:
  Engine(
      Routes routes, DeviceAccess& devices, Presence& presence, NativeBuffering buffering = {},
      PeerMonitor::Membership membership = [](uint64_t, Peer) { return true; });

  // Sends a small message of host memory at once, with no transfer to track. False if it needs
  // `send`.
  bool try_send(Peer to, const Envelope& envelope, const Buffer& buffer,
                Urgency urgency = Urgency::kNone) {
    const Lane::Traits& lane = routes_[to]->traits;
    if (buffer.size > lane.fragment_for(buffer.size) || !throttle_.allows_eager(to, buffer.size) ||
        !outbox_.try_send(to, envelope_header(kEager, envelope, buffer.size, urgency), buffer)) {
      return false;
    }
    lane.bytes_sent.add(buffer.size);
    counters.messages_eager.add();
    return true;
  }

  // Whether a lane reaches that peer. No other may be named in a call. Needs no lock.
  bool reaches(Peer peer) const { return routes_[peer] != nullptr; }
  // Needs no lock.
  size_t eager_limit(Peer to) const { return routes_[to]->traits.eager_limit; }
  // Null unless the peer is another rank of this node. Needs no lock.
  NodeLane* node_lane(Peer peer) const { return routes_[peer]->node; }

  // The caller sets `buffer`, `memory`, `envelope` and `peer`. A synchronous send
  // finishes only after its receive has started.
  void send(Transfer& send, bool synchronous);
  // The same for one of several standard-mode sends of the same bytes of host memory, which a lane
  // may then copy only once. Their `multicast` is from one call of `begin_multicast`.
  void send_shared(Transfer& send);
  bool is_time_to_wait_for(Peer to, size_t size) { return throttle_.is_time_to_wait_for(to, size); }
  uint64_t begin_multicast() { return ++multicasts_; }
  // Promises that the caller will drive the engine until `send`, which has started, is done.
  void attend(Transfer& send) { rendezvous_.attend(send); }
  void receive(Transfer& receive) {
    matcher_.has_messages() || has_faults_ ? receive_slowly(receive) : post(receive);
  }

  // Finishes a receive if it has no message yet.
  void cancel(Transfer& receive);

  // Call it after a shared receive has been cancelled, or has lost its `shared_by`. It goes on with
  // the messages that were held, and returns the shared receives that hold up the rest.
  std::vector<Transfer*> settle_contests();
  // Needs no lock.
  const Contests& contests() const { return contests_; }

  // The message that a receive for `wanted` would get now.
  UnexpectedMessage* probe(const Envelope& wanted) { return matcher_.find_message(wanted); }
  // Withholds a probed message from other receives, for the second form of `receive`.
  UnexpectedMessage::Owner take(UnexpectedMessage& message);
  void receive(Transfer& receive, UnexpectedMessage::Owner message);

  // For a probe that found nothing: why nothing will come from `peer`, or null.
  const Failure* await(Peer peer, uint64_t context) {
    peer_monitor_.await(peer);
    return has_faults_ ? fault_of(peer, context) : nullptr;
  }

  // Fails the transfers with that context, now and later. Only small sends still complete.
  void revoke(uint64_t context);

  // For making an Activity. Needs no lock.
  Activity::Queue& ready_activities() { return ready_activities_; }

  // True if anything happened.
  bool progress(Waiting waiting = Waiting::kYes);

  // Call it now and then when nothing happens. It wakes the peers that hold this rank up, checks on
  // those that are overdue, and spools. True if `progress` has new work.
  bool on_idle(Clock::time_point now, Waiting waiting);
  // How much longer the rank must wait until `on_idle` lets a sender go on.
  std::optional<Clock::duration> time_until_spooling() const;

  // As NetworkLane::listen, for all lanes.
  bool listen();

  // Whether a transfer is under way, a packet is waiting for its lane, or an activity can go on.
  bool has_transfers() const {
    return !open_transfers_.empty() || !outbox_.empty() || !ready_activities_.empty() ||
           !late_sends_.empty() || !deliveries_.empty();
  }
  // Whether a transfer may be waiting for the GPU.
  bool has_device_work() const {
    return pipeline_.has_device_memory() || !late_sends_.empty() || !deliveries_.empty();
  }
  // Whether the sender of that receive's message may be done, while its device buffer still lacks
  // the bytes.
  bool is_delivering(const Transfer& receive) const {
    return !receive.done() && (deliveries_.has(receive) || pipeline_.has_all_pieces_of(receive));
  }
  bool has_backlog() const { return !outbox_.empty(); }
  // Whether a receive has its message, but not yet all of the bytes.
  bool has_arrivals() const;
  bool busy() const { return matcher_.has_receives() || has_transfers(); }

  // Needs no lock.
  Presence& presence() const { return presence_; }

  // Call it once no rank waits for a message any more. Peers may then exit and free their device
  // memory, so the engine stops checking on them and unmaps their IPC buffers.
  void quiesce() {
    quiescing_ = true;
    if (pipeline_.empty()) devices_.close_imports();
  }

  // Messages that have no receive yet are bounded while the program is away from MPI: further ones
  // stay in the lanes, and hold up their senders. A program that waits may need one that is behind
  // them, and takes them all, as on the native MPIs.
  static constexpr size_t kFloodBound = 32 * kMiB;
  bool is_over_flood_bound() const { return held_bytes() > kFloodBound; }
  bool is_flooded() const { return held_bytes() > flood_bound_; }
  // Raises the bound to twice the bytes that are held now, until the program next takes a message.
  void raise_flood_bound() { flood_bound_ = 2 * held_bytes(); }
  // How many messages have found their receive after they came.
  uint64_t messages_taken() const { return messages_taken_; }

  // Grows whenever a transfer that was pending may have finished. Needs no lock.
  uint64_t changes() const { return changes_.load(std::memory_order_acquire); }

  // These count the calls of `progress`, and the packets that had an Urgency. They need no lock.
  uint64_t urgent_packets() const { return urgent_packets_.value(); }
  uint64_t polls() const { return polls_.value(); }

  // A GPU wakes no thread, so the progress thread looks by a timer while there is device work, and
  // for this many looks after it. The engine rings its bell when that begins. Needs no lock.
  std::atomic<int>& device_looks_left() const { return device_looks_left_; }

 private:
  bool on_packet(Peer from, const Header& header, Bytes payload) override;
  void on_read(uint64_t token, size_t size) override { rendezvous_.on_read(token, size); }
  void on_lost(Peer peer, const Failure& cause, bool was_sent_to) override;
  // `sender` is null unless the sender wants the message pipelined.
  void on_rts(Peer from, const Header& header, const Rts& rts, const SenderMemory* sender);
  void accept(Transfer& receive, const Rts& rts, const SenderMemory* sender);
  void post(Transfer& receive) {
    receive.finished.store(false, std::memory_order_relaxed);
    if (receive.memory.device) [[unlikely]]
      devices_.follow_program(receive);
    matcher_.post(receive);
    show(shown_ | Presence::kReceives);
  }
  void show(uint8_t work) {
    if (work != shown_) presence_.work.store(shown_ = work, std::memory_order_relaxed);
  }
  void show_work();
  void deliver(Transfer& receive, UnexpectedMessage::Owner message);
  void start_send(Transfer& send, bool synchronous);
  RemoteMemory share_unless_buffered(const Transfer& send);
  void send_synchronous(Transfer& send);
  bool on_synchronous(Peer from, const Envelope& envelope, Bytes payload);
  void accept(Transfer& receive, UnexpectedMessage& message);
  const Failure* fault_of(Peer peer, uint64_t context);
  template <class Predicate>
  void fail_receives(Predicate doomed, const Failure& cause);
  void hold_announced(UnexpectedMessage::Owner message);
  void on_revoked(Peer from, uint64_t context);
  void refuse_messages(uint64_t context);
  void receive_slowly(Transfer& receive);
  bool on_other_packet(Peer from, const Header& header, Bytes payload);
  bool poll_lanes(Waiting waiting);
  void resume_activities();
  bool advance_devices();
  void keep_devices_watched();
  void check_peers();
  size_t held_bytes() const { return matcher_.held_bytes(); }

  const Routes routes_;
  DeviceAccess& devices_;
  Presence& presence_;
  const NativeBuffering buffering_;
  std::vector<Lane*> lanes_;
  Activity::Queue ready_activities_;
  std::atomic<uint64_t> changes_{0};
  mutable std::atomic<int> device_looks_left_{0};
  Counter polls_;
  Counter urgent_packets_;
  uint64_t messages_taken_ = 0;
  uint64_t multicasts_ = 0;
  size_t flood_bound_ = kFloodBound;
  Clock::time_point last_check_ = Clock::now();
  uint8_t shown_ = 0;        // A copy of `presence_.work`, whose cache line a peer may hold.
  bool has_faults_ = false;  // A peer is lost, or a context revoked.
  bool quiescing_ = false;
  bool completed_in_poll_ = false;
  std::set<uint64_t> revoked_;
  const Failure revocation_ = revocation();
  PeerMonitor peer_monitor_;
  OpenTransfers open_transfers_{routes_};
  Outbox outbox_{routes_, open_transfers_};
  Rendezvous rendezvous_{routes_, open_transfers_, outbox_};
  Pipeline pipeline_{routes_, open_transfers_, outbox_, rendezvous_, devices_};
  EagerThrottle throttle_{outbox_, routes_.size(), buffering_.within_node};
  LateSends late_sends_{outbox_, devices_};
  Deliveries deliveries_{devices_};
  Spooler spooler_{deliveries_};
  Matcher matcher_;
  Contests contests_{matcher_, outbox_, spooler_};
  Eager eager_{matcher_, deliveries_, routes_.size()};
};

}  // namespace pinion::transport
