#include "interpose/mpi/observe/buffer_uses.h"

namespace pinion::mpi::PINION_ABI {

std::optional<Completion> completion_of_buffers(Call call) {
  const CallSpec& spec = call_specs[index_of(call)];
  if (spec.describe) return spec.completion;
  if (call == Call::Comm_idup || call == Call::Comm_idup_with_info) return Completion::kRequest;
  return std::nullopt;
}

std::optional<BufferUse> use_of(const BufferArgument& argument, bool point_to_point) {
  BufferUse use{argument.flow, {}, argument.message, point_to_point, argument.type};
  if (!point_to_point) {
    auto whole = argument.all_blocks();
    if (!whole) return std::nullopt;
    use.buffer = std::move(*whole);
    return use;
  }
  if (argument.count < 0) return std::nullopt;
  const auto verdict = runtime->datatypes.describe(pointer_to(argument.data.address),
                                                   argument.count, argument.type, use.buffer);
  if (verdict == Datatypes::Verdict::kInvalid) return std::nullopt;
  use.described = verdict == Datatypes::Verdict::kGood;
  return use;
}

}  // namespace pinion::mpi::PINION_ABI
