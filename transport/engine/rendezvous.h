// The rendezvous protocol, for large sends, synchronous or not: no byte moves before the match.
//
// The sender announces the message with kReady. The receiver then decides how each part travels:
//
//   it reads the part itself      read, then kSettled to the sender
//   the sender writes it          kAsk with a ticket, write, then kSettled to the receiver
//   the sender streams it         kAsk, then kData packets
//   it does not fit the buffer    kSettled to the sender
//
// Each side finishes when all of its bytes are settled. Streaming always works, so it is the way
// of scattered data, the fallback of everything else, and the choice of a lane that finds it faster
// while the sender attends. Needs the engine's lock.
#pragma once

#include "transport/engine/outbox.h"

namespace pinion::transport {

class Rendezvous {
 public:
  Rendezvous(const Routes& routes, Ledger& ledger, Outbox& outbox)
      : routes_(routes), ledger_(ledger), outbox_(outbox) {}

  // The announcement goes under `header`.
  void announce(Transfer& send, const Header& header);
  void attend(Transfer& send);
  // For a receive that has been matched.
  void accept(Transfer& receive, const Ready& ready);

  // The start of `accept`: settles what does not fit. False if that has finished the receive.
  bool open_receive(Transfer& receive, const Ready& ready);

  // The open transfer with `from` that a packet names, which must still have room for `part`.
  Transfer& named(Peer from, uint64_t id, Part part);

  // These return true if they finished a transfer.
  bool on_ask(Peer from, const Header& header, const Ask& ask);
  bool on_data(Peer from, const Header& header, Bytes payload);
  bool on_settled(Peer from, const Header& header);
  void on_read(uint64_t receive_id, size_t size);

 private:
  void expose(Transfer& transfer, size_t size, cache::Access access);
  void share_copy(Transfer& receive, RemoteMemory source, uint64_t ticket);
  void read(Transfer& receive, RemoteMemory source, Part part);
  void ask(Transfer& receive, Part part, uint64_t ticket = 0);
  bool settle_both(Transfer& transfer, size_t size);

  const Routes& routes_;
  Ledger& ledger_;
  Outbox& outbox_;
};

}  // namespace pinion::transport
