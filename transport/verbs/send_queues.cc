#include "transport/verbs/send_queues.h"

namespace pinion::transport::verbs {
namespace {

// The values of Connection::holdings, which say what a posted request holds: kNothing, kFirstRead
// plus the index of a read's record, or else the index of a slot.
constexpr uint16_t kNothing = UINT16_MAX;
constexpr uint16_t kFirstRead = 1 << 15;

// So that a peer which takes nothing cannot hold all the slots.
constexpr size_t kSlotsKeptForOthers = 16;

}  // namespace

SendQueues::SendQueues(const Slots& slots, size_t first_slot, size_t slot_count, uint32_t room)
    : slots_(slots), room_(room) {
  for (size_t i = 0; i < slot_count; ++i) free_slots_.push_back(first_slot + i);
  for (size_t i = 0; i < kMostReads; ++i) free_reads_.push_back(i);
}

// Every request is counted against the completion queue, since a failure completes them all.
bool SendQueues::has_room(const Connection& connection) const {
  return connection.established && connection.outstanding() < connection.depth &&
         outstanding_ < room_;
}

std::byte* SendQueues::reserve(const Connection& connection, size_t size) {
  if (!has_room(connection)) return nullptr;
  if (goes_inline(connection, size)) return inline_packet_.data();
  const size_t kept = connection.slots_held >= kSlotsKeptForOthers ? kSlotsKeptForOthers : 0;
  return free_slots_.size() > kept ? slots_.at(free_slots_.back()) : nullptr;
}

void SendQueues::commit(Connection& connection, size_t size, Flags flags) {
  const bool without_slot = goes_inline(connection, size);
  const uint16_t slot = without_slot ? kNothing : free_slots_.back();
  ibv_sge element{address_of(inline_packet_.data()), static_cast<uint32_t>(size), 0};
  if (!without_slot) {
    element = slots_.element(slot, size);
    free_slots_.pop_back();
    ++connection.slots_held;
  }
  ibv_send_wr& request = append(connection, element, slot);
  request.opcode = IBV_WR_SEND;
  request.send_flags = size <= connection.inline_size ? IBV_SEND_INLINE : 0;
  if (flags.solicited) request.send_flags |= IBV_SEND_SOLICITED;
  if (batching_ && chained_ < kLongestChain) return;
  // An unsignalled request stays outstanding until a later one completes. So ask for a completion
  // before such requests could fill the send queue or their room in the completion queue.
  post_chain(!without_slot || flags.watched || outstanding_ > room_ / 2 ||
             connection.posted - connection.signalled >= connection.depth / 4);
}

void SendQueues::end_batch() {
  batching_ = false;
  if (chained_ > 0) post_chain(true);
}

bool SendQueues::read(Connection& connection, RemoteMemory source, ibv_sge target, uint64_t token) {
  if (!has_room(connection) || free_reads_.empty()) return false;
  const uint16_t record = free_reads_.back();
  free_reads_.pop_back();
  reads_[record] = {token, target.length};
  ibv_send_wr& request = append(connection, target, kFirstRead + record);
  request.opcode = IBV_WR_RDMA_READ;
  request.wr.rdma = {source.address, static_cast<uint32_t>(source.key)};
  if (!batching_ || chained_ == kLongestChain) post_chain(true);
  return true;
}

ibv_send_wr& SendQueues::append(Connection& connection, ibv_sge element, uint16_t holding) {
  if (chained_ > 0 && chained_on_ != &connection) post_chain(true);
  chained_on_ = &connection;
  connection.holdings[connection.posted++ % connection.holdings.size()] = holding;
  ++outstanding_;
  elements_[chained_] = element;
  ibv_send_wr& request = requests_[chained_];
  request.wr_id = kOwnBit | static_cast<uint64_t>(connection.peer) << 32 | connection.posted;
  request.next = nullptr;
  request.sg_list = &elements_[chained_];
  request.num_sge = 1;
  request.send_flags = 0;
  if (chained_ > 0) requests_[chained_ - 1].next = &request;
  ++chained_;
  return request;
}

void SendQueues::post_chain(bool signalled) {
  Connection& connection = *chained_on_;
  if (signalled) {
    requests_[chained_ - 1].send_flags |= IBV_SEND_SIGNALED;
    connection.signalled = connection.posted;
  }
  chained_ = 0;
  ibv_send_wr* rejected = nullptr;
  if (const int error = ibv_post_send(connection.qp.get(), requests_.data(), &rejected)) {
    connection.fail({std::string("cannot post a work request: ") + std::strerror(error)});
  }
}

void SendQueues::on_completion(Connection& connection, const ibv_wc& completion, Sink& sink) {
  connection.keepalives = 0;
  while (connection.completed != static_cast<uint32_t>(completion.wr_id)) {
    retire_oldest(connection, &sink);
  }
}

void SendQueues::drop(Connection& connection) {
  while (connection.outstanding() > 0) retire_oldest(connection, nullptr);
}

void SendQueues::retire_oldest(Connection& connection, Sink* sink) {
  const uint16_t holding = connection.holdings[connection.completed++ % connection.holdings.size()];
  --outstanding_;
  if (holding < kFirstRead) {
    free_slots_.push_back(holding);
    --connection.slots_held;
  } else if (holding != kNothing) {
    const Read read = reads_[holding - kFirstRead];
    free_reads_.push_back(holding - kFirstRead);
    if (sink) sink->on_read(read.token, read.size);
  }
}

}  // namespace pinion::transport::verbs
