#include "transport/collectives/schedule.h"

namespace pinion::transport::collectives {

bool FlagWait::has_failed() {
  const EngineGuard guard;
  const Failure* fault = runner.await(from);
  if (fault && !runner.failure && !flags.is_raised(flag)) runner.failure = *fault;
  return fault != nullptr;
}

void Schedule::record(Step&& step) {
  constexpr size_t kUsualSteps = 8;
  if (steps_.empty()) steps_.reserve(kUsualSteps);
  steps_.push_back(std::move(step));
}

void Schedule::send(int to, const Buffer& out, Fanout fanout) {
  if (!driver_) return record({.kind = Step::kSend, .rank = to, .buffer = out, .fanout = fanout});
  const EngineGuard guard;
  runner.send(to, out, fanout);
}

void Schedule::pass_on(int to, const Buffer& buffer, Fanout fanout) {
  if (!driver_)
    return record({.kind = Step::kPassOn, .rank = to, .buffer = buffer, .fanout = fanout});
  const EngineGuard guard;
  runner.pass_on(to, buffer, fanout);
}

void Schedule::receive(int from, const Buffer& in) {
  if (!driver_) return record({Step::kReceive, from, in});
  const EngineGuard guard;
  runner.receive(from, in);
}

void Schedule::wait() {
  if (!driver_) return record({Step::kWait});
  while (const Transfer* transfer = runner.pending()) driver_->wait_for_transfer(*transfer);
}

void Schedule::wait_for_latest() {
  driver_ ? driver_->wait_for_transfer(runner.latest()) : record({Step::kWaitForLatest});
}

void Schedule::raise_flag(FlagSet::Direction direction, std::span<const int> readers,
                          const Buffer& out) {
  if (!uses_flags()) {
    for (const int reader : readers) send(reader, out);
  } else if (!readers.empty()) {
    const EngineGuard guard;
    runner.raise_flag(direction, readers, out);
  }
}

void Schedule::read_flag(FlagSet::Direction direction, int from, const Buffer& in) {
  if (!uses_flags()) return receive(from, in);
  const Flags& flags = *team.flags;
  FlagWait awaited{runner, flags, flags.of(from, direction), from};
  driver_->wait_for_flag(awaited);
  if (flags.is_raised(awaited.flag)) runner.read_flag(awaited.flag, from, in);
}

void Schedule::receive_and_reduce(int from, uintptr_t to, uintptr_t left, size_t count,
                                  uintptr_t spare) {
  if (!reducer().vectorized) {
    receive(from, reducer().buffer(spare, count));
    wait_for_latest();
    if (count > 0) reduce(to, left, spare, count);
    return;
  }
  const Buffer result = reducer().buffer(to, count);
  if (driver_) {
    const EngineGuard guard;
    runner.receive(from, result, pointer_to(left));
  } else {
    record({.kind = Step::kReceive, .rank = from, .buffer = result, .left = left});
  }
  wait_for_latest();
}

void Schedule::copy_with_device(Step&& step) {
  if (!driver_) return record(std::move(step));
  {
    const EngineGuard guard;
    take(step);
  }
  while (const Transfer* transfer = runner.pending_copy()) driver_->wait_for_transfer(*transfer);
}

void Schedule::copy(const Buffer& out, const Buffer& in) {
  if (runner.uses_device()) return copy_with_device({Step::kWithDevice, 0, out, in});
  driver_ ? runner.copy(out, in) : record({Step::kCopy, 0, out, in});
}

void Schedule::pack(const Buffer& buffer, Part part, std::byte* packed) {
  if (runner.uses_device())
    return copy(buffer.slice(part.position, part.size), Buffer::of(packed, part.size));
  if (driver_) return buffer.pack(part.position, part.size, packed);
  record({Step::kPack, 0, buffer, Buffer::of(packed, part.size), part.position});
}

void Schedule::unpack(const Buffer& buffer, Part part, const std::byte* packed) {
  if (runner.uses_device())
    return copy(Buffer::of(packed, part.size), buffer.slice(part.position, part.size));
  if (driver_) return buffer.unpack(part.position, part.size, packed);
  record({Step::kUnpack, 0, buffer, Buffer::of(packed, part.size), part.position});
}

// A recorded one has `to` and the count in `buffer`, and `right` in `other`.
void Schedule::reduce(uintptr_t to, uintptr_t left, uintptr_t right, size_t count) {
  if (runner.uses_device()) {
    return copy_with_device({Step::kWithDevice, 0, reducer().buffer(right, count),
                             reducer().buffer(to, count), 0, left});
  }
  if (driver_) return runner.reduce(to, left, right, count);
  record({Step::kReduce, 0, {to, count, nullptr}, {right, 0, nullptr}, 0, left});
}

std::byte* Schedule::room(size_t size) {
  const bool on_device = runner.uses_device() && size > 0;
  if (!on_device && size <= small_room_.size() - small_room_used_) {
    const size_t taken = round_up(size, alignof(std::max_align_t));
    return small_room_.data() + std::exchange(small_room_used_, small_room_used_ + taken);
  }
  void* block =
      on_device ? runner.borrow_device_memory(size) : blocks_.emplace_back(pool_.allocate(size));
  if (block == nullptr) fatal("out of memory for a collective that needs %zu bytes", size);
  return static_cast<std::byte*>(block);
}

// Elements may begin before their address, and their extent may be negative.
uintptr_t Schedule::operand(size_t count) {
  const Reducer& elements = reducer();
  if (!elements.layout || count == 0) return address_of(room(count * elements.width));
  constexpr uintptr_t kMiddle = UINTPTR_MAX / 2 + 1;
  const Range one = elements.buffer(kMiddle, 1).span();
  const ptrdiff_t last = (count - 1) * elements.extent;
  // A user's operation may copy a whole struct, with the fields that the datatype leaves out.
  constexpr size_t kLargestStruct = 64 * kKiB;
  const size_t padding = std::min<size_t>(std::abs(elements.extent), kLargestStruct);
  const Range all = Range{one.begin + std::min<ptrdiff_t>(last, 0) - padding,
                          one.end + std::max<ptrdiff_t>(last, 0) + padding}
                        .rounded_out(alignof(std::max_align_t));
  return address_of(room(all.size())) + (kMiddle - all.begin);
}

void Schedule::start() {
  runner.restart();
  done_.store(false, std::memory_order_relaxed);
  next_step_ = 0;
  if (parts_) {
    steps_.resize(fixed_steps_);
    parts_left_ = {0, parts_->whole};
  }
  const EngineGuard guard;
  resume();
}

void Schedule::take(const Step& step) {
  const auto& [kind, rank, buffer, other, position, left, fanout] = step;
  switch (kind) {
    case Step::kSend: return runner.send(rank, buffer, fanout);
    case Step::kPassOn: return runner.pass_on(rank, buffer, fanout);
    case Step::kReceive: return runner.receive(rank, buffer, pointer_to(left));
    case Step::kCopy: return runner.copy(buffer, other);
    case Step::kPack: return buffer.pack(position, other.size, pointer_to(other.base));
    case Step::kUnpack: return buffer.unpack(position, other.size, pointer_to(other.base));
    case Step::kReduce: return runner.reduce(buffer.base, left, other.base, buffer.size);
    case Step::kWithDevice: return runner.start_copy(buffer, other, pointer_to(left));
    case Step::kWait:
    case Step::kWaitForLatest: break;
  }
}

// The engine calls it with its lock. Naming recorded steps takes none.
bool Schedule::advance() PINION_ANALYSIS(no_thread_safety_analysis) {
  engine_lock.assert_held();
  for (;;) {
    for (;; ++next_step_) {
      if (runner.pending_copy()) return false;
      if (next_step_ == steps_.size()) break;
      const Step& step = steps_[next_step_];
      if (step.kind == Step::kWait && runner.pending()) return false;
      if (step.kind == Step::kWaitForLatest && !runner.latest().done()) return false;
      take(step);
    }
    if (parts_left_.size == 0) return true;
    steps_.resize(fixed_steps_);
    next_step_ = fixed_steps_;
    parts_->name_steps(parts_left_.take(parts_->part));
  }
}

}  // namespace pinion::transport::collectives
