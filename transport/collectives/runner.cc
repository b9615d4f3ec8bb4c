#include "transport/collectives/runner.h"

namespace pinion::transport::collectives {

void Runner::restart() {
  truncated.reset();
  failure.reset();
  last_received_ = 0;
  if (reducer) float_mode_.emplace();
  if (device_) device_->ready = device_->gpu.follow_program(device_->type);
}

void Runner::use_device(cuda::Gpu& gpu, const cache::MemoryType& type) {
  device_.reset(new Device{gpu, type});
  if (activity_ == nullptr) device_->ready = gpu.follow_program(type);
}

std::byte* Runner::borrow_device_memory(size_t size) {
  return pointer_to(device_->blocks.emplace_back(device_->gpu.borrow(device_->type, size)));
}

void Runner::give_device_memory_back() {
  for (const uintptr_t block : device_->blocks) device_->gpu.give_back(device_->type, block);
}

void Runner::fill(Slot& slot, int rank, const Buffer& buffer, int source) {
  Transfer& transfer = slot.transfer;
  transfer.buffer = buffer;
  transfer.envelope = {team_.context, source, team_.tag};
  transfer.peer = team_.members[rank];
  transfer.activity = activity_;
  if (is_on_device(buffer)) [[unlikely]] {
    transfer.memory = device_->type;
    transfer.ready = device_->ready;
    transfer.has_ready = true;
  }
}

Runner::Slot& Runner::add_slot(int rank, const Buffer& buffer, int source) {
  if (started_ == few_.size() + more_.size()) more_.push_back(std::make_unique<Room>());
  Slot& added = *new (&slot(started_++)) Slot;
  fill(added, rank, buffer, source);
  return added;
}

// After a failure: an empty message where data is expected, and one byte where none is.
Buffer Runner::unless_failed(const Buffer& out) const {
  static constexpr std::byte kSomething{};
  return passes_failures && failed() ? Buffer::of(&kSomething, out.size == 0 ? 1 : 0) : out;
}

void Runner::send(int to, const Buffer& out, Fanout fanout) {
  // Fewer bytes cost less to copy again than to look up.
  constexpr size_t kLeastShared = 8 * kCacheLine;
  const bool waits = engine_->is_time_to_wait_for(team_.members[to], out.size);
  const bool is_plain = !waits && !failed() && !is_on_device(out);
  const bool shared = fanout != Fanout::kAlone && out.size >= kLeastShared && is_plain;
  const Urgency urgency = activity_ ? Urgency::kIfReceiving : Urgency::kNone;
  if (!shared && is_plain &&
      engine_->try_send(team_.members[to], {team_.context, team_.rank, team_.tag}, out, urgency)) {
    return;
  }
  Transfer& transfer = add_slot(to, unless_failed(out), team_.rank).transfer;
  transfer.attended = activity_ == nullptr;
  if (fanout == Fanout::kFirst) multicast_ = engine_->begin_multicast();
  if (!shared) return engine_->send(transfer, waits);
  transfer.multicast = multicast_;
  engine_->send_shared(transfer);
}

// As in the native MPIs, a message may be shorter than its buffer.
void Runner::pass_on(int to, Buffer buffer, Fanout fanout) {
  if (last_received_ > 0) buffer.size = last_received_;
  send(to, buffer, fanout);
}

// In the statistics a flag counts as a message to each reader.
void Runner::raise_flag(FlagSet::Direction direction, std::span<const int> readers,
                        const Buffer& out) {
  team_.flags->raise(direction, unless_failed(out));
  NodeLane& lane = node_lane();
  for (const int reader : readers) lane.wake_if_asleep(team_.members[reader]);
  lane.traits.bytes_sent.add(readers.size() * out.size);
  counters.messages_eager.add(readers.size());
}

void Runner::read_flag(const Flag& raised, int from, const Buffer& in) {
  if (raised.size <= Flag::kCapacity)
    in.unpack(0, std::min<size_t>(raised.size, in.size), raised.value.data());
  note_size(from, raised.size, in.size);
}

void Runner::receive(int from, const Buffer& in, const std::byte* left) {
  start_receive(add_slot(from, in, from), left);
}

void Runner::start_receive(Slot& slot, const std::byte* left) {
  slot.receives = true;
  if (left) {
    slot.transfer.reduction = &slot.on_arrival.emplace(
        reducer->vectorized, left, float_mode_ ? *float_mode_ : FloatMode(), reducer->arithmetic);
  }
  engine_->receive(slot.transfer);
}

// The send is synchronous, so that even a few bytes stay on the device.
void Runner::start_copy(const Buffer& out, const Buffer& in, const std::byte* left) {
  if (!truncated && out.size > in.size) truncated = {team_.rank, out.size, in.size};
  if (out.size == 0 || (!left && in.base == out.base && in.layout == out.layout)) return;
  auto& [send, receive] = device_->copy.emplace();
  fill(send, team_.rank, out, team_.rank);
  fill(receive, team_.rank, in, team_.rank);
  start_receive(receive, left);
  engine_->send(send.transfer, true);
}

const Transfer* Runner::pending_copy() {
  if (!device_ || !device_->copy) return nullptr;
  for (const Slot& each : *device_->copy) {
    if (!each.transfer.done()) return &each.transfer;
    if (each.transfer.failure && !failure) failure = *each.transfer.failure;
  }
  device_->copy.reset();
  return nullptr;
}

void Runner::note_outcome(const Slot& ended) {
  const Transfer& transfer = ended.transfer;
  if (transfer.failure && !failure) failure = *transfer.failure;
  if (!ended.receives) return;
  last_received_ = transfer.accepted_size();
  note_size(transfer.envelope.source, transfer.message_size, transfer.buffer.size);
}

void Runner::note_size(int from, size_t size, size_t room) {
  if (failed()) return;
  if (passes_failures && (size == 0) != (room == 0)) {
    failure = Failure{"a collective has failed on another rank"};
  } else if (size > room) {
    truncated = {from, size, room};
  }
}

const Transfer* Runner::pending() {
  for (; ended_ < started_; ++ended_) {
    const Slot& next = slot(ended_);
    if (!next.transfer.done()) return &next.transfer;
    note_outcome(next);
  }
  end_round();
  return nullptr;
}

void Runner::end_round() {
  while (started_ > 0) std::destroy_at(&slot(--started_));
  ended_ = 0;
}

void Runner::copy(const Buffer& out, const Buffer& in) {
  if (!truncated && out.size > in.size) truncated = {team_.rank, out.size, in.size};
  if (in.base == out.base && in.layout == out.layout) return;
  out.copy_to(in, 0, std::min(out.size, in.size));
}

void Runner::reduce(uintptr_t to, uintptr_t left, uintptr_t right, size_t count) {
  const auto combine = [&] {
    if (reducer->vectorized) {
      return reducer->vectorized(pointer_to(to), pointer_to(left), pointer_to(right),
                                 count * reducer->width);
    }
    if (to == left) reducer->apply(left, right, count);
    if (to != right) copy(reducer->buffer(right, count), reducer->buffer(to, count));
    if (to != left) reducer->apply(left, to, count);
  };
  float_mode_ ? float_mode_->run(combine) : combine();
}

}  // namespace pinion::transport::collectives
