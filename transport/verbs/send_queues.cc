#include "transport/verbs/send_queues.h"

#include <cstring>

namespace pinion::transport::verbs {
namespace {

// The values of Connection::holdings, which say what a posted request holds: kNothing, kFirstRead
// plus the index of a read's record, or else the index of a slot.
constexpr uint16_t kNothing = UINT16_MAX;
constexpr uint16_t kFirstRead = 1 << 15;

// So that a peer which takes nothing cannot hold all the slots.
constexpr size_t kSlotsKeptForOthers = 16;

uint16_t& holding_of(Connection& connection, uint32_t request) {
  return connection.holdings[request & (connection.holdings.size() - 1)];
}

}  // namespace

SendQueues::SendQueues(Slots slots, uint32_t room, size_t rail)
    : slots_(std::move(slots)), room_(room), rail_(rail) {
  const size_t slot_count = slots_.region ? slots_.memory.size() / slots_.slot_size : 0;
  for (size_t i = 0; i < slot_count; ++i) free_slots_.push_back(i);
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
  may_extend_ = !flags.alone;
  if (batching_ && chained_ < kLongestChain) return;
  // An unsignalled request stays outstanding until a later one completes. So ask for a completion
  // before such requests could fill the send queue or their room in the completion queue.
  post_chain(!without_slot || flags.watched || outstanding_ > room_ / 2 ||
             connection.posted - connection.signalled >= connection.depth / 4);
}

std::byte* SendQueues::extend(const Connection& connection, size_t size, size_t most,
                              bool solicited) {
  if (chained_ == 0 || !may_extend_ || chained_on_ != &connection) return nullptr;
  ibv_sge& element = elements_[chained_ - 1];
  if (element.length + size > most) return nullptr;
  std::byte* const end = pointer_to(element.addr + element.length);
  element.length += size;
  unsigned& flags = requests_[chained_ - 1].send_flags;
  if (element.length > connection.inline_size) flags &= ~IBV_SEND_INLINE;
  if (solicited) flags |= IBV_SEND_SOLICITED;
  return end;
}

void SendQueues::end_batch() {
  batching_ = false;
  if (chained_ > 0) post_chain(true);
}

bool SendQueues::read(Connection& connection, const Read& read) {
  if (!has_room(connection) || free_reads_.empty()) return false;
  const uint16_t record = free_reads_.back();
  free_reads_.pop_back();
  reads_[record] = read;
  const ibv_sge target{read.target.begin, static_cast<uint32_t>(read.target.size()),
                       read.local_keys[rail_]};
  ibv_send_wr& request = append(connection, target, kFirstRead + record);
  request.opcode = IBV_WR_RDMA_READ;
  request.wr.rdma = {read.source, read.remote_keys[rail_]};
  may_extend_ = false;
  if (!batching_ || chained_ == kLongestChain) post_chain(true);
  return true;
}

// The byte now counts for the new request, so that the buffer stays registered until that is over.
void SendQueues::repeat_last_byte(Connection& connection) {
  const uint16_t holding = holding_of(connection, connection.posted - 1);
  if (connection.outstanding() == 0 || holding < kFirstRead || holding == kNothing) return;
  Read& whole = reads_[holding - kFirstRead];
  Read last_byte = whole;
  const Read rest = last_byte.take(whole.target.size() - 1);
  if (!rest.target.empty() && read(connection, last_byte)) whole = rest;
}

ibv_send_wr& SendQueues::append(Connection& connection, ibv_sge element, uint16_t holding) {
  if (chained_ > 0 && chained_on_ != &connection) post_chain(true);
  chained_on_ = &connection;
  holding_of(connection, connection.posted++) = holding;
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

void SendQueues::on_completion(Connection& connection, const ibv_wc& completion,
                               std::vector<Read>& finished) {
  connection.keepalives = 0;
  while (connection.completed != static_cast<uint32_t>(completion.wr_id)) {
    retire_oldest(connection, finished);
  }
}

std::vector<Read> SendQueues::drop(Connection& connection) {
  std::vector<Read> reads;
  while (connection.outstanding() > 0) retire_oldest(connection, reads);
  return reads;
}

void SendQueues::retire_oldest(Connection& connection, std::vector<Read>& reads) {
  const uint16_t holding = holding_of(connection, connection.completed++);
  --outstanding_;
  if (holding < kFirstRead) {
    free_slots_.push_back(holding);
    --connection.slots_held;
  } else if (holding != kNothing) {
    reads.push_back(reads_[holding - kFirstRead]);
    free_reads_.push_back(holding - kFirstRead);
  }
}

}  // namespace pinion::transport::verbs
