// The rendezvous protocol, for large sends, synchronous or not: no byte moves before the match.
//
// The sender announces the message with kRts. The receiver then decides how each part travels:
//
//   it reads the part itself      read, then kFin to the sender
//   the sender writes it          kCts with a target, write, then kFin to the receiver
//   the sender streams it         kCts, then kData packets
//   it does not fit the buffer    kFin to the sender
//
// Within a node, a read or a write is a plain copy where the other end's buffer can be mapped, and
// a cross-memory call otherwise.
//
// Each side finishes when all of its bytes are settled. Streaming always works, so it is the way of
// scattered data, the fallback of everything else, and the choice of a lane that finds it faster
// while the sender is driving its engine. Needs the engine's lock.
#pragma once

#include "transport/engine/outbox.h"

namespace pinion::transport {

class Rendezvous {
 public:
  Rendezvous(const Routes& routes, OpenTransfers& open_transfers, Outbox& outbox)
      : routes_(routes), open_transfers_(open_transfers), outbox_(outbox) {}

  // As MappedMemory's. `is_receiving` says whether this rank has receives posted.
  RemoteMemory share_source(const Transfer& send, bool may_be_eager, bool is_receiving);

  // Opens the transfer, and sends its RTS with `header`. `shared` is from `share_source`.
  void announce(Transfer& send, const Header& header, RemoteMemory shared = {});
  void attend(Transfer& send);
  // For a receive that has been matched.
  void accept(Transfer& receive, const Rts& rts);

  // The start of `accept`: settles what does not fit. False if that has finished the receive.
  bool open_receive(Transfer& receive, const Rts& rts);

  // The open transfer with `from` that a packet names, which must still have room for `part`.
  Transfer& named(Peer from, uint64_t id, Part part);

  // These return true if they finished a transfer.
  bool on_cts(Peer from, const Header& header, const Cts& cts);
  bool on_data(Peer from, const Header& header, Bytes payload);
  bool on_fin(Peer from, const Header& header);
  void on_read(uint64_t receive_id, size_t size);

 private:
  void expose(Transfer& transfer, size_t size, cache::Access access);
  MappedMemory* mapping_for(const Transfer& transfer, size_t size) const;
  RemoteMemory share_target(const Transfer& receive);
  std::optional<Buffer> view(Peer owner, RemoteMemory memory, size_t size);
  bool copy_from_view(Transfer& receive, const Rts& rts);
  bool write(Transfer& send, const Cts& cts);
  void share_copy(Transfer& receive, RemoteMemory source, uint64_t ticket);
  void read(Transfer& receive, RemoteMemory source, Part part);
  void send_cts(Transfer& receive, Part part, uint64_t ticket = 0);
  bool settle_both(Transfer& transfer, size_t size);

  const Routes& routes_;
  OpenTransfers& open_transfers_;
  Outbox& outbox_;
  size_t received_ahead_ = 0;  // Recent receives from shared heaps, less the sends since.
};

}  // namespace pinion::transport
