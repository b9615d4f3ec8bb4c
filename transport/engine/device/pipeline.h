// The rendezvous of a message that goes in pieces: one with device memory at either end, or one so
// large that it is better registered while it travels.
//
// The sender announces it as usual, with its IPC buffer if it has one. The receiver sends kPull
// once its buffer is ready. Once the sender's is too, it moves the message in pieces, by the first
// way that both ends can take:
//
//   within one CUDA context           one copy, by the receiver, who then sends kFin and no kPull
//   within a node, device to device   into the IPC buffer; kStaged, a copy out, kVacated
//   over verbs                        kPiece, read between the two buffers themselves (GPUDirect)
//   otherwise                         kPiece; a device end goes through a chunk of pinned memory
//
// After kPiece a piece is a rendezvous like any other. Several are under way at once, so the copies
// of both ends and the lane overlap. A copy that fails costs the transfer an error at both ends
// (kLost), never wrong data. Needs the engine's lock.
#pragma once

#include <list>
#include <map>

#include "transport/engine/device/device_access.h"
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
  bool has_device_memory() const { return device_jobs_ > 0; }
  // Whether they have all been sent.
  bool has_all_pieces_of(const Transfer& receive) const;

  // Fails the messages with a peer, once the outbox has dropped their packets.
  void abandon(Peer peer, const Failure& cause);

 private:
  enum class Way : uint64_t { kChunks, kDirect, kIpc, kLocal };

  // A sender's piece is copied and then travels, and a receiver's the other way round.
  struct Piece {
    enum Stage : uint8_t { kAnnounced, kCopying, kTravelling };

    Part part;
    Stage stage;
    Rts rts{};  // Of a receiver's, until it travels.
    cuda::Ticket copy;
    DeviceAccess::Chunk chunk;
    Part staged{};  // Its place in the IPC buffer.
    Transfer transfer;
  };

  // What one end keeps about a message. It is complete when all of its bytes are settled.
  struct Job {
    Transfer* transfer;
    bool sends;
    bool on_device;
    Way way = Way::kChunks;
    size_t unsettled = 0;
    size_t piece_size = 0;
    Part unsent{};
    bool has_begun = false;  // Of a receiver.
    cuda::IpcBuffer ipc_buffer;
    uintptr_t mapping = 0;             // Of the sender's IPC buffer.
    const Transfer* source = nullptr;  // For Way::kLocal.
    std::list<Piece> pieces;
  };

  // Both ends, in pipeline.cc.
  Job& add_job(Transfer& transfer, bool sends, size_t size);
  Job& named(Peer from, uint64_t id, bool sends);
  static Piece& add_piece(Job& job, Part part, Piece::Stage stage);
  static bool needs_chunks(const Transfer& whole) {
    return whole.memory.device || !whole.buffer.contiguous() || whole.reduction;
  }
  bool expose_whole(Job& job, size_t size);
  static void place(const Job& job, Piece& piece, bool directly);
  void free_room(Job& job, const Piece& piece);
  void settle(Job& job, size_t size);

  // In pipeline_sender.cc.
  void on_pull(Peer from, uint64_t send_id, const Pull& pull);
  void on_vacated(Job& job, size_t position);
  bool advance_sender(Job& job);
  bool start_piece(Job& job);
  void send_piece(Job& job, Piece& piece);
  Staging& staging_of(const Job& job) {
    return ipc_staging_.try_emplace(job.ipc_buffer.id, cuda::IpcBuffer::kSize).first->second;
  }

  // In pipeline_receiver.cc.
  const Transfer* local_source_for(const Transfer& receive, uint64_t send_id) const;
  static void admit(Job& job, Part part, size_t most);
  void on_staged(Job& job, const Staged& staged);
  void on_piece(Job& job, const Header& header, Bytes payload);
  bool advance_receiver(Job& job);
  bool begin(Job& job);
  bool receive_piece(Job& job, Piece& piece);
  void end_piece(Job& job, const Piece& piece);

  const Routes& routes_;
  OpenTransfers& open_transfers_;
  Outbox& outbox_;
  Rendezvous& rendezvous_;
  DeviceAccess& devices_;
  std::map<uint64_t, Job> jobs_;  // By the transfer's id, and so the oldest first.
  size_t device_jobs_ = 0;
  std::map<uint64_t, Staging> ipc_staging_;  // By the IPC buffer's id.
};

}  // namespace pinion::transport
