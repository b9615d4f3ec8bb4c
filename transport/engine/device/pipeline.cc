#include "transport/engine/device/pipeline.h"

namespace pinion::transport {

Pipeline::Job& Pipeline::add_job(Transfer& transfer, bool sends, size_t size) {
  Job& job = jobs_[transfer.id];
  transfer.pipelined = true;
  job.transfer = &transfer;
  job.sends = sends;
  job.on_device = transfer.memory.device;
  if (job.on_device) ++device_jobs_;
  job.unsettled = size;
  job.unsent = {0, size};
  const size_t lanes = routes_[transfer.peer]->traits.piece_size;
  job.piece_size = needs_chunks(transfer) || lanes == 0 ? DeviceAccess::kLargestChunk : lanes;
  return job;
}

Pipeline::Job& Pipeline::named(Peer from, uint64_t id, bool sends) {
  const auto found = jobs_.find(id);
  require_well_formed(found != jobs_.end() && found->second.unsettled > 0 &&
                          found->second.sends == sends && found->second.transfer->peer == from,
                      from);
  return found->second;
}

Pipeline::Piece& Pipeline::add_piece(Job& job, Part part, Piece::Stage stage) {
  Piece& piece = job.pieces.emplace_back();
  piece.part = part;
  piece.stage = stage;
  return piece;
}

// Whether an adapter can now reach the transfer's own buffer.
bool Pipeline::expose_whole(Job& job, size_t size) {
  Transfer& transfer = *job.transfer;
  Lane& lane = *routes_[transfer.peer];
  if (!lane.network || !lane.network->can_read(transfer.peer) || !transfer.buffer.contiguous() ||
      transfer.reduction || size <= lane.traits.eager_limit) {
    return false;
  }
  const Range memory{transfer.buffer.base, transfer.buffer.base + size};
  const cache::Access access = job.sends ? cache::kRemoteRead : cache::kLocalWrite;
  if (transfer.memory.device) {
    transfer.exposure = devices_.expose(*lane.network, transfer.memory, memory, access);
  } else if (!transfer.exposure.memory) {
    transfer.exposure = lane.expose(memory, access);
  }
  return static_cast<bool>(transfer.exposure.memory);
}

// Makes the piece's transfer, on its chunk if it has one, and otherwise on the message's own
// buffer.
void Pipeline::place(const Job& job, Piece& piece, bool directly) {
  const Transfer& whole = *job.transfer;
  Transfer& transfer = piece.transfer;
  const auto [position, size] = piece.part;
  transfer.peer = whole.peer;
  transfer.message_size = size;
  transfer.is_piece = true;
  if (directly) {
    transfer.exposure = {whole.exposure.memory + position, whole.exposure.region};
    transfer.borrows_exposure = true;
    if (whole.memory.device) counters.bytes_device_direct.add(size);
  }
  transfer.buffer = piece.chunk.empty() ? whole.buffer.part(position, size)
                                        : Buffer::of(piece.chunk.data(), size);
  piece.stage = Piece::kTravelling;
}

void Pipeline::free_room(Job& job, const Piece& piece) {
  const Peer peer = job.transfer->peer;
  devices_.give_chunk(job.sends, peer, piece.chunk);
  if (job.sends && job.way == Way::kIpc) staging_of(job).give_back(peer, piece.staged);
}

// The transfer may be gone afterwards; `progress` removes the job.
void Pipeline::settle(Job& job, size_t size) {
  Transfer& transfer = *job.transfer;
  job.unsettled -= size;
  if (job.unsettled == 0 && transfer.memory.device && transfer.exposure.memory) {
    if (!job.sends) transfer.note(devices_.gpu().flush_remote_writes(transfer.memory));
    devices_.unexpose(std::exchange(transfer.exposure, {}));
  }
  open_transfers_.settle(transfer, size);
}

void Pipeline::on_packet(Peer from, const Header& header, Bytes payload) {
  if (header.kind == kPull) return on_pull(from, header.subject, decode<Pull>(from, payload));
  Job& job = named(from, header.subject, header.kind == kVacated);
  if (header.kind == kVacated) return on_vacated(job, header.detail);
  require_well_formed(job.has_begun && job.way != Way::kLocal, from);
  header.kind == kStaged ? on_staged(job, decode<Staged>(from, payload))
                         : on_piece(job, header, payload);
}

// It waits for the copies that are running. Those wait for nothing of the program's.
void Pipeline::abandon(Peer peer, const Failure& cause) {
  for (auto& [id, job] : jobs_) {
    if (job.unsettled == 0 || job.transfer->peer != peer) continue;
    for (Piece& piece : job.pieces) {
      if (!piece.copy.done()) devices_.gpu().wait(piece.copy);
      if (piece.transfer.is_piece && !piece.transfer.done())
        open_transfers_.fail(piece.transfer, cause);
      free_room(job, piece);
    }
    job.pieces.clear();
    job.unsent = {};
    job.transfer->note(cause);
    settle(job, job.unsettled);
  }
}

bool Pipeline::progress() {
  bool happened = false;
  for (auto entry = jobs_.begin(); entry != jobs_.end();) {
    Job& job = entry->second;
    if (job.unsettled > 0) happened |= job.sends ? advance_sender(job) : advance_receiver(job);
    if (job.unsettled == 0 && job.on_device) --device_jobs_;
    entry = job.unsettled == 0 ? jobs_.erase(entry) : std::next(entry);
  }
  return happened;
}

}  // namespace pinion::transport
