// Queues copies and kernels, and polls them.

#include <numeric>

#include "base/counters.h"
#include "cuda/driver_gpu.h"

namespace pinion::cuda {
namespace {

constexpr const char* kPackKernel = "pack kernel";
constexpr const char* kReductionKernel = "reduction kernel";

void count(Packed packed, size_t size) {
  (packed.on_device ? counters.bytes_device_ipc : counters.bytes_device_staged).add_shared(size);
}

}  // namespace

Ticket DriverGpu::follow_program(const MemoryType& type) {
  const Entered own(*this, type);
  if (!own) return own.refusal();
  Stream& stream = own->order.stream;
  const Ticket ticket = stream.note_work(CUDA_SUCCESS);
  own->order.begin_message();
  own->order.mark_if_possible();
  return ticket;
}

Ticket DriverGpu::start(const Copy& copy) {
  if (copy.size == 0) return {};
  const Entered own(*this, copy.type);
  if (!own) return own.refusal();
  count(copy.packed, copy.size);
  Stream& stream = own->stream(copy.direction);
  const BlockCopy blocks{copy, api_, stream.handle};
  const bool launched =
      !blocks.has_few_blocks() && blocks.is_all_known() && copy_by_kernel(own, blocks);
  return stream.note_work(launched ? CUDA_SUCCESS : blocks.by_copies());
}

// The scratch memory may be used again at once: the stream runs a later user's work after this.
bool DriverGpu::copy_by_kernel(const Entered& own, const BlockCopy& copy) {
  CUfunction function = kernel(copy.type, kPackKernel, KernelSource::for_copies());
  const Scratch scratch = or_fallback(kPackKernel, own->scratch(copy.direction));
  if (function == nullptr || scratch.start == 0) return false;
  if (const auto failure =
          api_.check(copy.by_kernel(scratch, function, own->stream(copy.direction)), "a launch")) {
    note_fallback(kPackKernel, *failure);
    return false;
  }
  counters.bytes_device_kernel.add_shared(copy.size);
  return true;
}

// A right operand in host memory goes through the scratch memory.
Ticket DriverGpu::start(const Combination& combination) {
  const auto& [arithmetic, type, first_to, first_left, first_right, size] = combination;
  const Entered own(*this, type);
  if (!own) return own.refusal();
  Stream& stream = own->stream(Direction::kUnpack);
  CUfunction function = kernel(type, kReductionKernel, KernelSource::for_reduction(arithmetic));
  const Result<Scratch> scratch = own->scratch(Direction::kUnpack);
  CUresult result = function && scratch ? CUDA_SUCCESS : CUDA_ERROR_NOT_SUPPORTED;
  count(first_right, size);
  counters.bytes_device_kernel.add_shared(size);
  const size_t step = first_right.on_device ? size : Scratch::kPackedBytes;
  for (size_t done = 0; done < size && result == CUDA_SUCCESS; done += step) {
    uint64_t bytes = std::min(step, size - done);
    CUdeviceptr to = first_to + done;
    CUdeviceptr left = first_left + done;
    CUdeviceptr right = first_right.address + done;
    if (!first_right.on_device) {
      const void* on_host = pointer_to(std::exchange(right, (*scratch).packed()));
      result = api_.host_to_device(right, on_host, bytes, stream.handle);
    }
    std::array<void*, 4> arguments = {&to, &left, &right, &bytes};
    if (result != CUDA_SUCCESS) break;
    result = call(api_.launch, function, blocks_for(bytes / arithmetic.width), 1, 1,
                  kThreadsPerBlock, 1, 1, 0, stream.handle, arguments.data(), nullptr);
  }
  return stream.note_work(result);
}

// An asynchronous copy of pageable memory may wait for its stream.
std::optional<Ticket> DriverGpu::start_behind_program(const Copy& copy) {
  if (!copy.device.contiguous()) return std::nullopt;
  const Entered own(*this, copy.type);
  if (!own) return own.refusal();
  if (GdrCopy* gdrcopy = gdrcopy_for(copy); gdrcopy && gdrcopy->can_map(copy)) return std::nullopt;
  own->order.begin_message();
  const auto place = is_pinned(copy.packed.address) ? own->order.place() : std::nullopt;
  if (!place) return std::nullopt;
  count(copy.packed, copy.size);
  Stream& stream = own->order.stream;
  const Ticket ticket = stream.note_work(BlockCopy{copy, api_, *place}.by_copies());
  stream.mark(*place);
  return ticket;
}

bool DriverGpu::copy_by_cpu(const Copy& copy) {
  const std::lock_guard guard(mutex_);
  GdrCopy* gdrcopy = gdrcopy_for(copy);
  if (gdrcopy == nullptr || !gdrcopy->copy(copy)) return false;
  counters.bytes_device_gdrcopy.add_shared(copy.size);
  return true;
}

GdrCopy* DriverGpu::gdrcopy_for(const Copy& copy) {
  if (!GdrCopy::is_quicker_for(copy)) return nullptr;
  if (!gdrcopy_) gdrcopy_ = GdrCopy::open(*this);
  GdrCopy* gdrcopy = gdrcopy_->get();
  if (gdrcopy == nullptr) return nullptr;
  const auto [works, is_new] = gdrcopy_works_.try_emplace(copy.type.ordinal);
  if (is_new) works->second = proves_right(*gdrcopy, copy.type);
  return works->second ? gdrcopy : nullptr;
}

// What one way writes, the other must read. It waits only for Pinion's own streams.
bool DriverGpu::proves_right(GdrCopy& gdrcopy, const MemoryType& given) {
  constexpr size_t kBytes = 64;
  const Entered own(*this, given);
  const Buffer block{own ? own->borrow(kBytes) : 0, kBytes, nullptr};
  if (block.base == 0) return false;
  const MemoryType type = query(block.base);
  const auto move = [&](bool by_cpu, Direction direction, std::array<uint8_t, kBytes>& bytes) {
    const Copy copy{direction, type, block, 0, kBytes, Packed::on_host(bytes.data())};
    Stream& stream = own->stream(direction);
    return by_cpu ? gdrcopy.copy(copy)
                  : !wait(stream.note_work(BlockCopy{copy, api_, stream.handle}.by_copies()));
  };
  bool right = true;
  for (const bool cpu_writes : {true, false}) {
    std::array<uint8_t, kBytes> written;
    std::array<uint8_t, kBytes> read{};
    std::iota(written.begin(), written.end(), cpu_writes ? 1 : 1 + kBytes);
    right = right && move(cpu_writes, Direction::kUnpack, written) &&
            move(!cpu_writes, Direction::kPack, read) && read == written;
  }
  own->give_back(block.base);
  return right;
}

bool DriverGpu::advance() {
  const std::lock_guard guard(mutex_);
  bool moved = false;
  for (auto& [handle, context] : contexts_) {
    if (!context.workspace || context.workspace->is_idle()) continue;
    Workspace* workspace = live_workspace(handle, context);
    if (workspace == nullptr) return true;
    const ContextScope scope(api_, handle);
    moved |= workspace->advance();
    if (std::exchange(workspace->order.passed_a_capture, false)) {
      note_fallback("order after blocking streams", {"one of them was capturing a graph"});
    }
  }
  return moved;
}

void DriverGpu::prepare_for_scattered(const MemoryType& type) {
  kernel(type, kPackKernel, KernelSource::for_copies());
}

bool DriverGpu::can_combine(const MemoryType& type, Arithmetic arithmetic) {
  CUfunction function = kernel(type, kReductionKernel, KernelSource::for_reduction(arithmetic));
  const Entered own(*this, type);
  return function && own &&
         or_fallback(kReductionKernel, own->scratch(Direction::kUnpack)).start != 0;
}

// It compiles without the mutex, unless the caller holds that. A launch on no bytes shows that the
// kernel runs, since a reduction that has begun has nothing to fall back to.
CUfunction DriverGpu::kernel(const MemoryType& type, const char* path, const KernelSource& source) {
  if (const Entered own(*this, type); !own || own->kernels.contains(source.key)) {
    return own ? or_fallback(path, own->kernels.at(source.key)) : nullptr;
  }
  const ContextScope scope(api_, type.context);
  CUmodule module = nullptr;
  CUfunction function = nullptr;
  CUresult result = call(api_.load_module, &module, source.make_text(source.arithmetic).c_str());
  if (result == CUDA_SUCCESS) result = call(api_.get_function, &function, module, source.entry);
  const Entered own(*this, type);
  if (!own) return nullptr;
  if (module) own->modules.push_back(module);
  uint64_t zero = 0;
  std::array<void*, 9> arguments;  // As many as any kernel has.
  arguments.fill(&zero);
  if (result == CUDA_SUCCESS) {
    result = call(api_.launch, function, 1, 1, 1, 1, 1, 1, 0,
                  own->stream(Direction::kUnpack).handle, arguments.data(), nullptr);
  }
  const auto failure = api_.check(result, "loading the kernel");
  return or_fallback(
      path, own->kernels.emplace(source.key, failure ? Result<CUfunction>(*failure) : function)
                .first->second);
}

}  // namespace pinion::cuda
