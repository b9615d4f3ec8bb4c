#include "interpose/mpi/staging/call_buffers.h"

#include "interpose/mpi/runtime/runtime.h"

namespace pinion::mpi::PINION_ABI {

std::optional<Buffer> BufferArgument::block(int i) const {
  const long long elements = counts.start ? counts[i] : count;
  if (elements <= 0 || (!peers.ranks.empty() && peers.ranks[i] == kProcNull)) return std::nullopt;
  Buffer buffer;
  const auto verdict = runtime->datatypes.describe(pointer_to(data.address + offset), elements,
                                                   types ? types[i] : type, buffer);
  if (verdict != Datatypes::Verdict::kGood || buffer.size == 0) return std::nullopt;
  const long long displacement = counts.start ? displacements[i] : i * count;
  const bool in_bytes = types != nullptr || displacement == 0;
  buffer.base += in_bytes ? displacement : displacement * runtime->datatypes.extent_of(type);
  return buffer;
}

std::optional<Buffer> BufferArgument::first_block() const {
  for (int i = 0; i < peers.number; ++i) {
    if (auto buffer = block(i)) return buffer;
  }
  return std::nullopt;
}

std::optional<Buffer> BufferArgument::all_blocks() const {
  if (peers.number == 1) return block(0);
  const auto layout = std::make_shared<Layout>();
  for (int i = 0; i < peers.number; ++i) {
    if (const auto one = block(i)) {
      layout->append(one->base, one->layout ? one->layout : Layout::bytes(one->size));
    }
  }
  if (layout->size() == 0) return std::nullopt;
  if (layout->contiguous()) return Buffer::of(pointer_to(layout->first_offset()), layout->size());
  return Buffer{0, layout->size(), layout};
}

void CallBuffers::add(BufferArgument buffer) {
  if (!is_in_place(buffer.data)) buffers_[size_++] = std::move(buffer);
}

void CallBuffers::add(Flow flow, Data data, long long count, Datatype type, ptrdiff_t offset) {
  add({.flow = flow, .data = data, .count = count, .type = type, .offset = offset});
}

void CallBuffers::add_message(Flow flow, const Elements& elements,
                              std::optional<MessageArguments> message) {
  if (message && message->rank == kProcNull) return;
  const auto& [data, count, type] = elements;
  add({.flow = flow, .data = data, .count = use(count), .type = type, .message = message});
}

void CallBuffers::add_blocks(Flow flow, const Elements& each, Peers peers) {
  const auto& [data, count, type] = each;
  add({.flow = flow, .data = data, .count = use(count), .type = type, .peers = std::move(peers)});
}

void CallBuffers::add_blocks(Flow flow, const Blocks& blocks, Peers peers) {
  use(blocks.counts, peers.number);
  use(blocks.displacements, peers.number);
  if (!blocks.counts.start || !blocks.displacements.start) return;
  add({.flow = flow,
       .data = blocks.data,
       .type = blocks.type,
       .peers = std::move(peers),
       .counts = blocks.counts,
       .displacements = blocks.displacements});
}

void CallBuffers::add_blocks(Flow flow, const TypedBlocks<Counts>& blocks, Peers peers) {
  use(blocks.counts, peers.number);
  use(blocks.displacements, peers.number);
  add_typed_blocks(flow, blocks, std::move(peers));
}

// These displacements are as wide in either form of the call.
void CallBuffers::add_blocks(Flow flow, const TypedBlocks<const Aint*>& blocks, Peers peers) {
  use(blocks.counts, peers.number);
  add_typed_blocks(flow,
                   {blocks.data, blocks.counts, {blocks.displacements, true, 0}, blocks.types},
                   std::move(peers));
}

void CallBuffers::add_typed_blocks(Flow flow, const TypedBlocks<Counts>& blocks, Peers peers) {
  if (!blocks.counts.start || !blocks.displacements.start || !blocks.types) return;
  add({.flow = flow,
       .data = blocks.data,
       .peers = std::move(peers),
       .counts = blocks.counts,
       .displacements = blocks.displacements,
       .types = blocks.types});
}

}  // namespace pinion::mpi::PINION_ABI
