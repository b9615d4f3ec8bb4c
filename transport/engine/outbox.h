// Hands packets to the lanes, and keeps in order those that a lane cannot take yet.
//
// Envelopes and control packets share one queue for each peer, which preserves MPI's order.
// Rendezvous data waits in a second queue, so that it delays nothing else. Needs the engine's lock.
#pragma once

#include <vector>

#include "transport/engine/open_transfers.h"

namespace pinion::transport {

class Outbox {
 public:
  Outbox(const Routes& routes, OpenTransfers& open_transfers);
  Outbox(const Outbox&) = delete;
  Outbox& operator=(const Outbox&) = delete;
  ~Outbox();

  // Sends a packet if nothing is waiting and the lane has room.
  bool try_send(Peer to, const Header& header, const Buffer& payload) {
    return queues_[to].ordered.empty() && routes_[to]->send(to, header, payload, 0, payload.size);
  }

  // Sends a packet now, or a copy of it later.
  void send(Peer to, const Header& header, Bytes payload = {});

  // Sends a whole message after `header`, and finishes the transfer once its buffer is free.
  void send_message(Transfer& send, const Header& header);

  // Sends part of an open transfer as kData packets, and settles it.
  void stream(Transfer& send, size_t position, size_t size);

  // True if anything went.
  bool flush();
  bool empty() const { return waiting_.empty(); }
  const std::vector<Peer>& waiting() const { return waiting_; }

  // Forgets what has not gone to a peer. Its transfers stay in OpenTransfers.
  void drop(Peer peer);

 private:
  struct Item {
    Header header;
    Buffer bytes;
    size_t position;
    size_t end;
    // When the item has gone, `share` bytes of this transfer are settled. Null if `copy` holds the
    // bytes.
    Transfer* transfer;
    size_t share;
    std::vector<std::byte> copy;
    Link<Item> link;
  };
  using Items = List<Item, &Item::link>;
  struct Queues {
    Items ordered;
    Items streams;
    bool waiting = false;
    bool dropped = false;
  };

  void discard(Item* item);
  bool advance(Peer to, Item& item, bool& moved);
  bool drain(Peer to, Items& items);
  void enqueue(Peer to, Items& items, Item&& item);
  void enqueue_copy(Peer to, Item&& item);

  const Routes& routes_;
  OpenTransfers& open_transfers_;
  std::vector<Queues> queues_;
  std::vector<Peer> waiting_;
  size_t copied_bytes_ = 0;
};

}  // namespace pinion::transport
