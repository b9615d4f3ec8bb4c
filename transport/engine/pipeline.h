// The rendezvous of a message that goes in pieces: one with device memory at either end, or one so
// large that it is better registered while it travels.
//
// The sender announces it as usual, with its IPC buffer if it has one. The receiver sends kPull,
// and the sender then moves the message in pieces, by the first way that both ends can take:
//
//   within a node, device to device   into a slot of the IPC buffer; kStaged, a copy out, kVacated
//   over verbs                        kPiece, read between the two buffers themselves (GPUDirect)
//   otherwise                         kPiece; a device end goes through a chunk of pinned memory
//
// After kPiece a piece is a rendezvous like any other. Several are under way at once, so the copies
// of both ends and the lane overlap. A copy that fails costs the transfer an error at both ends
// (kLost), never wrong data. Needs the engine's lock.
#pragma once

#include <list>
#include <map>

#include "transport/engine/device_access.h"
#include "transport/engine/rendezvous.h"

namespace pinion::transport {

class Pipeline {
 public:
  Pipeline(const Routes& routes, OpenTransfers& open_transfers, Outbox& outbox,
           Rendezvous& rendezvous, DeviceAccess& devices)
      : routes_(routes),
        open_transfers_(open_transfers),
        outbox_(outbox),
        rendezvous_(rendezvous),
        devices_(devices) {}

  bool is_for(const Transfer& send) const {
    const size_t piece_size = routes_[send.peer]->traits.piece_size;
    return send.memory.device ||
           (piece_size > 0 && send.buffer.size > 2 * piece_size && send.buffer.contiguous());
  }

  void announce(Transfer& send);
  // For a receive that has been matched.
  void accept(Transfer& receive, const Rts& rts, const SenderMemory& sender);

  void on_packet(Peer from, const Header& header, Bytes payload);

  // Starts the pieces that have room, and ends those that are done. True if anything happened.
  bool progress();
  bool empty() const { return jobs_.empty(); }

  // Fails the messages with a peer, once the outbox has dropped their packets.
  void abandon(Peer peer, const Failure& cause);

 private:
  enum class Way : uint64_t { kChunks, kDirect, kIpc };

  struct Piece {
    Part part;
    std::optional<Rts> unstarted;  // Of a receive that waits for a chunk.
    std::byte* chunk = nullptr;
    Transfer transfer;
  };

  // What one end keeps about a message. It is complete when all of its bytes are settled.
  struct Job {
    Transfer* transfer;
    bool sends;
    Way way = Way::kChunks;
    size_t unsettled = 0;
    size_t piece_size = 0;
    Part unsent{};
    cuda::IpcBuffer ipc_buffer;
    uintptr_t mapping = 0;                                 // Of the sender's IPC buffer.
    std::array<size_t, cuda::IpcBuffer::kSlots> staged{};  // The sender's bytes in each slot.
    std::list<Piece> pieces;
  };

  Job& add_job(Transfer& transfer, bool sends, size_t size);
  Job& named(Peer from, uint64_t id, bool sends);
  static bool needs_chunks(const Transfer& whole) {
    return whole.memory.device || !whole.buffer.contiguous();
  }
  static void admit(Job& job, Part part, size_t most);
  bool expose_whole(Job& job, size_t size);
  void settle(Job& job, size_t size);
  void lose(Job& job, Part part, const Failure& cause);

  void on_pull(Peer from, uint64_t send_id, const Pull& pull);
  void on_staged(Job& job, const Staged& staged);
  void on_vacated(Job& job, size_t slot);

  bool stage_next(Job& job);
  bool send_next(Job& job);
  bool receive_piece(Job& job, Piece& piece);
  void end_piece(Job& job, Piece& piece);
  bool place(Job& job, Piece& piece, bool directly);

  const Routes& routes_;
  OpenTransfers& open_transfers_;
  Outbox& outbox_;
  Rendezvous& rendezvous_;
  DeviceAccess& devices_;
  std::map<uint64_t, Job> jobs_;             // By the transfer's id, and so the oldest first.
  std::map<uint64_t, unsigned> busy_slots_;  // By IPC buffer, a bit each.
};

}  // namespace pinion::transport
