// The sender's half of the pipeline.

#include "transport/engine/device/pipeline.h"

namespace pinion::transport {

// A small message is no quicker by IPC than through host memory.
void Pipeline::announce(Transfer& send) {
  constexpr size_t kLeastForIpc = 16 * kKiB + 1;
  open_transfers_.open(send, send.buffer.size);
  PipelineRts announcement{{send.id, send.buffer.size, {}}, {send.memory.device, {}}};
  if (send.memory.device) {
    devices_.follow_program(send);
    if (send.buffer.size >= kLeastForIpc &&
        routes_[send.peer]->traits.reach != Lane::Reach::kNetwork) {
      announcement.sender.ipc_buffer = devices_.gpu().ipc_buffer(send.memory);
    }
  }
  outbox_.send(send.peer, announcement_header(kPipelineRts, send.envelope, send.spooling()),
               encode(announcement));
}

void Pipeline::on_pull(Peer from, uint64_t send_id, const Pull& pull) {
  Transfer& send = rendezvous_.named(from, send_id, {0, pull.size});
  require_well_formed(pull.size > 0 && pull.piece_size > 0 && pull.size == send.unsettled, from);
  send.peer_id = pull.receive_id;
  Job& job = add_job(send, true, pull.size);
  job.piece_size = std::min(job.piece_size, pull.piece_size);
  const auto way = static_cast<Way>(pull.way);
  if (way == Way::kIpc && send.memory.device) {
    job.ipc_buffer = devices_.gpu().ipc_buffer(send.memory);
    if (job.ipc_buffer && job.ipc_buffer.id == pull.ipc_buffer_id) job.way = way;
  } else if (way == Way::kDirect && expose_whole(job, pull.size)) {
    job.way = way;
  }
}

void Pipeline::on_vacated(Job& job, size_t position) {
  const auto piece = std::ranges::find_if(job.pieces, [&](const Piece& each) {
    return each.stage == Piece::kTravelling && each.staged.position == position;
  });
  require_well_formed(job.way == Way::kIpc && piece != job.pieces.end(), job.transfer->peer);
  const size_t size = piece->part.size;
  free_room(job, *piece);
  job.pieces.erase(piece);
  settle(job, size);
}

// False while there is no room.
bool Pipeline::start_piece(Job& job) {
  constexpr size_t kPiecesAtOnce = 3;  // As in Staging::take_piece.
  Transfer& send = *job.transfer;
  if (job.pieces.size() == kPiecesAtOnce) return false;
  if (job.way == Way::kIpc) {
    const auto staged = staging_of(job).take_piece(send.peer, job.unsent.size);
    if (!staged) return false;
    Piece& piece = add_piece(job, job.unsent.take(staged->size), Piece::kCopying);
    piece.staged = *staged;
    piece.copy = devices_.pack(send, piece.part, {job.ipc_buffer.address + staged->position, true});
  } else if (job.way == Way::kChunks && needs_chunks(send)) {
    const auto chunk = devices_.take_chunk(true, send.peer, send.memory,
                                           std::min(job.unsent.size, job.piece_size), true);
    if (chunk.empty()) return false;
    Piece& piece = add_piece(job, job.unsent.take(chunk.size()), Piece::kCopying);
    piece.chunk = chunk;
    piece.copy = devices_.pack(send, piece.part, cuda::Packed::on_host(chunk.data()));
  } else {
    const Part part = job.unsent.take(job.way == Way::kDirect ? SIZE_MAX : job.piece_size);
    add_piece(job, part, Piece::kCopying).copy = send.ready;
  }
  return true;
}

void Pipeline::send_piece(Job& job, Piece& piece) {
  const Transfer& send = *job.transfer;
  if (job.way == Way::kIpc) {
    piece.stage = Piece::kTravelling;
    return outbox_.send(send.peer, {send.peer_id, 0, 0, kStaged, Urgency::kAlways},
                        encode(Staged{piece.part, piece.staged.position}));
  }
  place(job, piece, job.way == Way::kDirect);
  rendezvous_.announce(piece.transfer,
                       {send.peer_id, piece.part.position, 0, kPiece, Urgency::kAlways});
}

// Each call starts at most one piece, so that the lane is polled between two copies, and the jobs
// take turns. Pieces go in their order.
bool Pipeline::advance_sender(Job& job) {
  Transfer& send = *job.transfer;
  bool happened = job.unsent.size > 0 && send.ready.done() && start_piece(job);
  for (auto piece = job.pieces.begin(); piece != job.pieces.end();) {
    if (piece->stage == Piece::kCopying) {
      if (!piece->copy.done()) break;
      happened = true;
      if (const auto failure = piece->copy.failure()) {
        send.note(failure);
        outbox_.send(send.peer, {send.peer_id, piece->part.size, 0, kLost});
        piece->transfer.finish();
      } else {
        send_piece(job, *piece);
      }
    }
    if (!piece->transfer.done()) {
      ++piece;
      continue;
    }
    const size_t size = piece->part.size;
    free_room(job, *piece);
    piece = job.pieces.erase(piece);
    settle(job, size);
    happened = true;
  }
  return happened;
}

}  // namespace pinion::transport
