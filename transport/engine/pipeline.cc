#include "transport/engine/pipeline.h"

#include <bit>

namespace pinion::transport {
namespace {

using cuda::IpcBuffer;
using cuda::Packed;

// One is being filled, one is on the lane, and one is being emptied.
constexpr size_t kPiecesAtOnce = 3;

Packed slot_at(uintptr_t ipc_buffer, size_t slot) {
  return {ipc_buffer + slot * IpcBuffer::kSlotSize, true};
}

}  // namespace

void Pipeline::announce(Transfer& send) {
  open_transfers_.open(send, send.buffer.size);
  PipelineRts announcement{{send.id, send.buffer.size, {}}, {send.memory.device, {}}};
  if (send.memory.device && routes_[send.peer]->traits.reach != Lane::Reach::kNetwork) {
    announcement.sender.ipc_buffer = devices_.gpu().ipc_buffer(send.memory);
  }
  outbox_.send(send.peer, announcement_header(kPipelineRts, send.envelope, send.spooling()),
               encode(announcement));
}

void Pipeline::accept(Transfer& receive, const Rts& rts, const SenderMemory& sender) {
  const IpcBuffer& ipc_buffer = sender.ipc_buffer;
  if (!rendezvous_.open_receive(receive, rts)) return;
  Job& job = add_job(receive, false, receive.accepted_size());
  if (ipc_buffer && receive.memory.device) {
    if (routes_[receive.peer]->traits.reach == Lane::Reach::kNode) {
      job.mapping = devices_.gpu().map(receive.memory, receive.peer, ipc_buffer);
    } else if (devices_.gpu().ipc_buffer(receive.memory).id == ipc_buffer.id) {
      job.mapping = ipc_buffer.address;
    }
  }
  if (job.mapping != 0) {
    job.way = Way::kIpc;
  } else if ((sender.on_device != 0 || receive.memory.device) && expose_whole(job, job.unsettled)) {
    job.way = Way::kDirect;
  }
  const Pull pull{receive.id, job.unsettled, static_cast<uint64_t>(job.way), ipc_buffer.id,
                  job.piece_size};
  outbox_.send(receive.peer, {rts.send_id, 0, 0, kPull, Urgency::kAlways}, encode(pull));
}

Pipeline::Job& Pipeline::add_job(Transfer& transfer, bool sends, size_t size) {
  Job& job = jobs_[transfer.id];
  transfer.pipelined = true;
  job.transfer = &transfer;
  job.sends = sends;
  job.unsettled = size;
  job.unsent = {0, size};
  const size_t lanes = routes_[transfer.peer]->traits.piece_size;
  job.piece_size = needs_chunks(transfer) || lanes == 0 ? DeviceAccess::kChunkSize : lanes;
  return job;
}

Pipeline::Job& Pipeline::named(Peer from, uint64_t id, bool sends) {
  const auto found = jobs_.find(id);
  require_well_formed(found != jobs_.end() && found->second.unsettled > 0 &&
                          found->second.sends == sends && found->second.transfer->peer == from,
                      from);
  return found->second;
}

// Checks that `part` directly follows the sender's previous part and has at most `most` bytes, and
// takes it off `job.unsent`.
void Pipeline::admit(Job& job, Part part, size_t most) {
  require_well_formed(part.position == job.unsent.position && part.size > 0 &&
                          part.size <= std::min(most, job.unsent.size),
                      job.transfer->peer);
  job.unsent.take(part.size);
}

// Whether an adapter can now reach the transfer's own buffer.
bool Pipeline::expose_whole(Job& job, size_t size) {
  Transfer& transfer = *job.transfer;
  Lane& lane = *routes_[transfer.peer];
  if (!lane.network || !transfer.buffer.contiguous() || size <= lane.traits.eager_limit) {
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

void Pipeline::lose(Job& job, Part part, const Failure& cause) {
  job.transfer->note(cause);
  outbox_.send(job.transfer->peer, {job.transfer->peer_id, part.size, 0, kLost});
  settle(job, part.size);
}

void Pipeline::on_packet(Peer from, const Header& header, Bytes payload) {
  if (header.kind == kPull) return on_pull(from, header.subject, decode<Pull>(from, payload));
  Job& job = named(from, header.subject, header.kind == kVacated);
  if (header.kind == kVacated) return on_vacated(job, header.detail);
  if (header.kind == kStaged) return on_staged(job, decode<Staged>(from, payload));

  const bool lost = header.kind == kLost;
  const Rts rts = lost ? Rts{0, header.detail, {}} : decode<Rts>(from, payload);
  const Part part{lost ? job.unsent.position : header.detail, rts.size};
  const bool direct = job.way == Way::kDirect && rts.source;
  admit(job, part, lost || direct ? SIZE_MAX : job.piece_size);
  if (lost) {
    job.transfer->note(Failure{"rank " + std::to_string(from) + " could not read its GPU"});
    return settle(job, part.size);
  }
  Piece& piece = job.pieces.emplace_back();
  piece.part = part;
  piece.unstarted = rts;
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

bool Pipeline::stage_next(Job& job) {
  unsigned& busy = busy_slots_[job.ipc_buffer.id];
  const size_t slot = std::countr_one(busy);
  if (slot == IpcBuffer::kSlots) return false;
  Transfer& send = *job.transfer;
  const Part part = job.unsent.take(IpcBuffer::kSlotSize);
  if (auto failure = devices_.gpu().pack(send.memory, send.buffer, part.position, part.size,
                                         slot_at(job.ipc_buffer.address, slot))) {
    lose(job, part, *failure);
    return true;
  }
  busy |= 1U << slot;
  job.staged[slot] = part.size;
  outbox_.send(send.peer, {send.peer_id, 0, 0, kStaged, Urgency::kAlways},
               encode(Staged{part, slot}));
  return true;
}

void Pipeline::on_staged(Job& job, const Staged& staged) {
  Transfer& receive = *job.transfer;
  const auto [part, slot] = staged;
  require_well_formed(job.way == Way::kIpc && slot < IpcBuffer::kSlots, receive.peer);
  admit(job, part, IpcBuffer::kSlotSize);
  receive.note(devices_.gpu().unpack(receive.memory, receive.buffer, part.position, part.size,
                                     slot_at(job.mapping, slot)));
  outbox_.send(receive.peer, {receive.peer_id, slot, 0, kVacated, Urgency::kAlways});
  settle(job, part.size);
}

void Pipeline::on_vacated(Job& job, size_t slot) {
  require_well_formed(slot < IpcBuffer::kSlots && job.staged[slot] > 0, job.transfer->peer);
  busy_slots_[job.ipc_buffer.id] &= ~(1U << slot);
  settle(job, std::exchange(job.staged[slot], 0));
}

// Gives the piece its memory: the transfer's own where the lane can use that, or else a chunk.
// False while there is no chunk.
bool Pipeline::place(Job& job, Piece& piece, bool directly) {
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
  } else if (needs_chunks(whole)) {
    piece.chunk = devices_.take_chunk(job.sends, whole.memory);
    if (piece.chunk == nullptr) return false;
  }
  transfer.buffer =
      Buffer::of(piece.chunk ? piece.chunk : pointer_to(whole.buffer.base + position), size);
  return true;
}

bool Pipeline::send_next(Job& job) {
  if (job.pieces.size() == kPiecesAtOnce) return false;
  Transfer& send = *job.transfer;
  const bool directly = job.way == Way::kDirect;
  Piece& piece = job.pieces.emplace_back();
  Part rest = job.unsent;
  piece.part = rest.take(directly ? rest.size : job.piece_size);
  if (!place(job, piece, directly)) {
    job.pieces.pop_back();
    return false;
  }
  job.unsent = rest;
  const Part part = piece.part;
  if (auto failure = piece.chunk ? devices_.pack(send, part, piece.chunk) : std::nullopt) {
    devices_.give_chunk(job.sends, piece.chunk);
    job.pieces.pop_back();
    lose(job, part, *failure);
  } else {
    rendezvous_.announce(piece.transfer,
                         {send.peer_id, part.position, 0, kPiece, Urgency::kAlways});
  }
  return true;
}

bool Pipeline::receive_piece(Job& job, Piece& piece) {
  if (!place(job, piece, job.way == Way::kDirect && piece.unstarted->source)) return false;
  rendezvous_.accept(piece.transfer, *std::exchange(piece.unstarted, std::nullopt));
  return true;
}

void Pipeline::end_piece(Job& job, Piece& piece) {
  if (piece.chunk) {
    if (!job.sends) job.transfer->note(devices_.unpack(*job.transfer, piece.part, piece.chunk));
    devices_.give_chunk(job.sends, piece.chunk);
  }
  settle(job, piece.part.size);
}

void Pipeline::abandon(Peer peer, const Failure& cause) {
  for (auto& [id, job] : jobs_) {
    if (job.unsettled == 0 || job.transfer->peer != peer) continue;
    for (Piece& piece : job.pieces) {
      if (!piece.unstarted && !piece.transfer.done()) open_transfers_.fail(piece.transfer, cause);
      if (piece.chunk) devices_.give_chunk(job.sends, piece.chunk);
    }
    job.pieces.clear();
    job.unsent = {};
    for (size_t slot = 0; slot < IpcBuffer::kSlots; ++slot) {
      if (job.staged[slot] > 0) busy_slots_[job.ipc_buffer.id] &= ~(1U << slot);
    }
    job.transfer->note(cause);
    settle(job, job.unsettled);
  }
}

// Each call sends at most one piece of each job, so that the lane is polled between two copies.
bool Pipeline::progress() {
  bool happened = false;
  for (auto entry = jobs_.begin(); entry != jobs_.end();) {
    Job& job = entry->second;
    for (auto piece = job.pieces.begin(); piece != job.pieces.end();) {
      if (piece->unstarted) happened |= receive_piece(job, *piece);
      if (piece->unstarted || !piece->transfer.done()) {
        ++piece;
        continue;
      }
      end_piece(job, *piece);
      piece = job.pieces.erase(piece);
      happened = true;
    }
    if (job.sends && job.unsent.size > 0) {
      happened |= job.way == Way::kIpc ? stage_next(job) : send_next(job);
    }
    entry = job.unsettled == 0 ? jobs_.erase(entry) : std::next(entry);
  }
  return happened;
}

}  // namespace pinion::transport
