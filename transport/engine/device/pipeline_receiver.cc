// The receiver's half of the pipeline.

#include "transport/engine/device/pipeline.h"

namespace pinion::transport {

// The send, if one copy can take its bytes to the receive.
const Transfer* Pipeline::local_source_for(const Transfer& receive, uint64_t send_id) const {
  if (routes_[receive.peer]->traits.reach != Lane::Reach::kSelf) return nullptr;
  const Transfer* send = open_transfers_.find(send_id);
  const bool fits =
      send && send->memory.device && send->memory.context == receive.memory.context &&
      (send->buffer.contiguous() || (receive.buffer.contiguous() && !receive.reduction));
  return fits ? send : nullptr;
}

void Pipeline::accept(Transfer& receive, const Rts& rts, const SenderMemory& sender) {
  if (!rendezvous_.open_receive(receive, rts)) return;
  Job& job = add_job(receive, false, receive.accepted_size());
  job.ipc_buffer = sender.ipc_buffer;
  if (receive.memory.device) job.source = local_source_for(receive, rts.send_id);
  if (job.ipc_buffer && receive.memory.device && !job.source) {
    if (routes_[receive.peer]->traits.reach == Lane::Reach::kNode) {
      job.mapping = devices_.gpu().map(receive.memory, receive.peer, job.ipc_buffer);
    } else if (devices_.gpu().ipc_buffer(receive.memory).id == job.ipc_buffer.id) {
      job.mapping = job.ipc_buffer.address;
    }
  }
  if (job.source) {
    job.way = Way::kLocal;
  } else if (job.mapping != 0) {
    job.way = Way::kIpc;
  } else if ((sender.on_device != 0 || receive.memory.device) && expose_whole(job, job.unsettled)) {
    job.way = Way::kDirect;
  }
  begin(job);
}

// False while the program's kernels may still use a buffer.
bool Pipeline::begin(Job& job) {
  Transfer& receive = *job.transfer;
  if (!receive.ready.done() || (job.source && !job.source->ready.done())) return false;
  job.has_begun = true;
  receive.note(receive.ready.failure());
  if (const Transfer* send = job.source) {
    receive.note(send->ready.failure());
    Piece& piece = add_piece(job, job.unsent.take(SIZE_MAX), Piece::kCopying);
    piece.copy = send->buffer.contiguous()
                     ? devices_.unpack(receive, piece.part, {send->buffer.base, true})
                     : devices_.pack(*send, piece.part, {receive.buffer.base, true});
    return true;
  }
  const Pull pull{receive.id, job.unsettled, static_cast<uint64_t>(job.way), job.ipc_buffer.id,
                  job.piece_size};
  outbox_.send(receive.peer, {receive.peer_id, 0, 0, kPull, Urgency::kAlways}, encode(pull));
  return true;
}

// Checks that `part` directly follows the sender's previous part and has at most `most` bytes, and
// takes it off `job.unsent`.
void Pipeline::admit(Job& job, Part part, size_t most) {
  require_well_formed(part.position == job.unsent.position && part.size > 0 &&
                          part.size <= std::min(most, job.unsent.size),
                      job.transfer->peer);
  job.unsent.take(part.size);
}

void Pipeline::on_staged(Job& job, const Staged& staged) {
  const Transfer& receive = *job.transfer;
  const Part place{staged.position, staged.part.size};
  require_well_formed(job.way == Way::kIpc && place.lies_within(cuda::IpcBuffer::kSize),
                      receive.peer);
  admit(job, staged.part, SIZE_MAX);
  Piece& piece = add_piece(job, staged.part, Piece::kCopying);
  piece.staged = place;
  piece.copy = devices_.unpack(receive, piece.part, {job.mapping + place.position, true});
}

void Pipeline::on_piece(Job& job, const Header& header, Bytes payload) {
  const Peer from = job.transfer->peer;
  if (header.kind == kLost) {
    admit(job, {job.unsent.position, header.detail}, SIZE_MAX);
    job.transfer->note(unread_gpu_of(from));
    return settle(job, header.detail);
  }
  const Rts rts = decode<Rts>(from, payload);
  const Part part{header.detail, rts.size};
  admit(job, part, job.way == Way::kDirect && rts.source ? SIZE_MAX : job.piece_size);
  add_piece(job, part, Piece::kAnnounced).rts = rts;
}

// False while there is no chunk.
bool Pipeline::receive_piece(Job& job, Piece& piece) {
  const bool directly = job.way == Way::kDirect && piece.rts.source;
  if (!directly && needs_chunks(*job.transfer)) {
    piece.chunk =
        devices_.take_chunk(false, job.transfer->peer, job.transfer->memory, piece.part.size);
    if (piece.chunk.empty()) return false;
  }
  place(job, piece, directly);
  rendezvous_.accept(piece.transfer, piece.rts);
  return true;
}

void Pipeline::end_piece(Job& job, const Piece& piece) {
  Transfer& receive = *job.transfer;
  receive.note(piece.copy.failure());
  if (job.way == Way::kLocal) {
    outbox_.send(receive.peer, {receive.peer_id, piece.part.size, 0, kFin});
  } else if (piece.staged.size > 0) {
    outbox_.send(receive.peer,
                 {receive.peer_id, piece.staged.position, 0, kVacated, Urgency::kAlways});
  }
  free_room(job, piece);
  settle(job, piece.part.size);
}

bool Pipeline::advance_receiver(Job& job) {
  bool happened = !job.has_begun && begin(job);
  job.pieces.remove_if([&](Piece& piece) {
    if (piece.stage == Piece::kAnnounced) happened |= receive_piece(job, piece);
    if (piece.stage == Piece::kTravelling && piece.transfer.done()) {
      piece.stage = Piece::kCopying;
      if (!piece.chunk.empty()) {
        piece.copy =
            devices_.unpack(*job.transfer, piece.part, cuda::Packed::on_host(piece.chunk.data()));
      }
      happened = true;
    }
    if (piece.stage != Piece::kCopying || !piece.copy.done()) return false;
    end_piece(job, piece);
    return happened = true;
  });
  return happened;
}

bool Pipeline::has_all_pieces_of(const Transfer& receive) const {
  const auto found = jobs_.find(receive.id);
  return found != jobs_.end() && found->second.transfer == &receive &&
         found->second.unsent.size == 0;
}

}  // namespace pinion::transport
