#include "transport/collectives/team.h"

namespace pinion::transport::collectives {

Scratch::Scratch(Team& team, size_t size) : pool_(team.pool()) {
  data_ = size <= small_.size() ? small_.data() : static_cast<std::byte*>(pool_.allocate(size));
  if (data_ == nullptr) fatal("out of memory for a collective that needs %zu bytes", size);
}

// After a failure a rank sends an empty message where data is expected, and one byte where none is.
Buffer Team::passed_on(const Buffer& out) const {
  static constexpr std::byte kSomething{};
  return failed() ? Buffer::of(&kSomething, out.size == 0 ? 1 : 0) : out;
}

size_t Team::finish_passed_on(Transfer& receive) {
  means_.wait(receive);
  if (!failed() && !receive.failure && (receive.message_size == 0) != (receive.buffer.size == 0)) {
    failure = Failure{"a collective has failed on another rank"};
  }
  const size_t received = receive.accepted_size();
  finish(receive);
  return received;
}

bool Team::try_send(int to, const Buffer& out) {
  const EngineGuard guard;
  return !failed() && means_.engine->try_send(members_[to], {context_, rank, tag_}, out);
}

void Team::send(int to, const Buffer& out) {
  if (try_send(to, out)) return;
  Transfer transfer;
  start_send(transfer, to, passed_on(out));
  finish(transfer);
}

void Team::send(int one, int other, const Buffer& out) {
  if (try_send(one, out)) return send(other, out);
  Transfer transfer;
  start_send(transfer, one, passed_on(out));
  send(other, out);
  finish(transfer);
}

size_t Team::receive(int from, const Buffer& in, const ReduceOnArrival* reduction) {
  Transfer transfer;
  start_receive(transfer, from, in, reduction);
  return finish_passed_on(transfer);
}

void Team::exchange(int to, const Buffer& out, int from, const Buffer& in,
                    const ReduceOnArrival* reduction) {
  if (try_send(to, out)) {
    receive(from, in, reduction);
    return;
  }
  Transfer transfer;
  start_send(transfer, to, passed_on(out));
  receive(from, in, reduction);
  finish(transfer);
}

void Team::start_send(Transfer& send, int to, const Buffer& out) {
  send.buffer = out;
  send.envelope = {context_, rank, tag_};
  send.peer = members_[to];
  send.attended = true;
  send.message_size = 0;
  const EngineGuard guard;
  means_.engine->send(send, false);
}

void Team::start_receive(Transfer& receive, int from, const Buffer& in,
                         const ReduceOnArrival* reduction) {
  receive.buffer = in;
  receive.envelope = {context_, from, tag_};
  receive.peer = members_[from];
  receive.reduction = reduction;
  receive.message_size = 0;
  const EngineGuard guard;
  means_.engine->receive(receive);
}

void Team::finish(Transfer& transfer) {
  if (!transfer.done()) means_.wait(transfer);
  if (transfer.failure && !failure) failure = *transfer.failure;
  if (!failed() && transfer.message_size > transfer.buffer.size) {
    truncated = {transfer.envelope.source, transfer.message_size, transfer.buffer.size};
  }
  transfer.failure.reset();
}

void Team::copy(const Buffer& out, const Buffer& in) {
  constexpr size_t kStep = 16 * kKiB;  // Fits the L1 cache.
  if (!truncated && out.size > in.size) truncated = {rank, out.size, in.size};
  const size_t bytes = std::min(out.size, in.size);
  if (in.base == out.base && in.layout == out.layout) return;
  if (in.contiguous()) {
    out.pack(0, bytes, pointer_to(in.base));
  } else if (out.contiguous()) {
    in.unpack(0, bytes, pointer_to(out.base));
  } else {
    const Scratch between(*this, std::min(bytes, kStep));
    for (Part rest{0, bytes}; rest.size > 0;) {
      const Part step = rest.take(kStep);
      out.pack(step.position, step.size, between.data());
      in.unpack(step.position, step.size, between.data());
    }
  }
}

}  // namespace pinion::transport::collectives
