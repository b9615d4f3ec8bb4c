#include "cuda/block_copy.h"

#include <vector>

#include "cuda/kernels.h"

namespace pinion::cuda {
namespace {

// As copy_runs.ptx reads it.
struct TableEntry {
  uint64_t position;
  uint64_t address;
  uint64_t size;
  int64_t stride;
};

CUresult copy_block(const BlockCopy& copy, CUdeviceptr block, Packed packed, size_t size) {
  const Api& api = copy.api;
  const CUdeviceptr to = copy.unpacks() ? block : packed.address;
  const CUdeviceptr from = copy.unpacks() ? packed.address : block;
  // A block of a scattered buffer may be in host memory.
  if (!copy.device.contiguous()) return api.copy_any(to, from, size, copy.stream);
  if (packed.on_device) return api.device_to_device(to, from, size, copy.stream);
  return copy.unpacks() ? api.host_to_device(to, pointer_to(from), size, copy.stream)
                        : api.device_to_host(pointer_to(to), from, size, copy.stream);
}

CUresult copy_rows(const BlockCopy& copy, const Run& run, Packed packed) {
  struct Side {
    CUmemorytype type;
    uintptr_t address;
    size_t pitch;
  };
  Side from{CU_MEMORYTYPE_UNIFIED, run.address, static_cast<size_t>(run.stride)};
  Side to{packed.on_device ? CU_MEMORYTYPE_DEVICE : CU_MEMORYTYPE_HOST, packed.address, run.size};
  if (copy.unpacks()) std::swap(from, to);
  CUDA_MEMCPY2D rows{};
  rows.srcMemoryType = from.type;
  rows.srcHost = pointer_to(from.address);
  rows.srcDevice = from.address;
  rows.srcPitch = from.pitch;
  rows.dstMemoryType = to.type;
  rows.dstHost = pointer_to(to.address);
  rows.dstDevice = to.address;
  rows.dstPitch = to.pitch;
  rows.WidthInBytes = run.size;
  rows.Height = run.count;
  return call(copy.api.copy_2d, &rows, copy.stream);
}

// The widest unit, as a shift, that every block and its packed place are aligned to.
unsigned unit_shift(const std::vector<TableEntry>& table, CUdeviceptr packed) {
  uint64_t bits = packed;
  for (const TableEntry& entry : table) bits |= entry.address | entry.size | entry.stride;
  return bits % 8 == 0 ? 3 : bits % 4 == 0 ? 2 : 0;
}

// Copies the `bytes` that `table` describes, through the scratch memory if `packed` is in host
// memory.
CUresult launch(const BlockCopy& copy, Scratch scratch, CUfunction kernel,
                const std::vector<TableEntry>& table, Packed packed, uint64_t bytes) {
  CUdeviceptr table_there = scratch.table();
  CUdeviceptr packed_there = packed.on_device ? packed.address : scratch.packed();
  uint64_t runs = table.size() > 1 ? table.size() : 0;
  unsigned shift = unit_shift(table, packed_there);
  unsigned unpacking = copy.unpacks() ? 1 : 0;
  TableEntry only = table[0];
  std::array<void*, 9> arguments = {&table_there, &runs,         &packed_there, &bytes,      &shift,
                                    &unpacking,   &only.address, &only.size,    &only.stride};

  CUresult result = CUDA_SUCCESS;
  if (runs > 0) {
    result =
        copy.api.host_to_device(table_there, table.data(), runs * sizeof(TableEntry), copy.stream);
  }
  if (result == CUDA_SUCCESS && !packed.on_device && copy.unpacks()) {
    result = copy_block(copy, packed_there, packed, bytes);
  }
  if (result == CUDA_SUCCESS) {
    result = call(copy.api.launch, kernel, blocks_for(bytes >> shift), 1, 1, kThreadsPerBlock, 1, 1,
                  0, copy.stream, arguments.data(), nullptr);
  }
  if (result == CUDA_SUCCESS && !packed.on_device && !copy.unpacks()) {
    result = copy_block(copy, packed_there, packed, bytes);
  }
  return result;
}

}  // namespace

bool BlockCopy::has_few_blocks() const {
  constexpr size_t kCopiesOfTheKernel = 3;  // The table, the launch, the packed bytes.
  size_t blocks = 0;
  device.for_each_run(position, size, [&](const Run& run) { blocks += run.count; });
  return blocks <= kCopiesOfTheKernel;
}

bool BlockCopy::is_all_known() const {
  Range known;
  bool all = true;
  const auto look = [&](uintptr_t address) {
    if (!all || known.contains(address)) return;
    unsigned memory_type = 0;
    CUdeviceptr start = 0;
    size_t length = 0;
    api.ask(address, {{CU_POINTER_ATTRIBUTE_MEMORY_TYPE, &memory_type},
                      {CU_POINTER_ATTRIBUTE_RANGE_START_ADDR, &start},
                      {CU_POINTER_ATTRIBUTE_RANGE_SIZE, &length}});
    known = {start, start + length};
    all = memory_type != 0;
  };
  device.for_each_run(position, size, [&](const Run& run) {
    look(run.address);
    look(run.address + (run.count - 1) * run.stride);
  });
  return all;
}

CUresult BlockCopy::by_kernel(Scratch scratch, CUfunction kernel, Stream& keeps_tables) const {
  CUresult result = CUDA_SUCCESS;
  std::vector<TableEntry> table;
  size_t launched = 0;
  size_t bytes = 0;
  const auto flush = [&] {
    if (result == CUDA_SUCCESS && bytes > 0) {
      result = launch(*this, scratch, kernel, table, packed + launched, bytes);
    }
    launched += std::exchange(bytes, 0);
    if (table.size() > 1)
      keeps_tables.keep(std::make_shared<std::vector<TableEntry>>(std::move(table)));
    table = {};
  };
  const size_t step = packed.on_device ? size : Scratch::kPackedBytes;
  while (launched < size && result == CUDA_SUCCESS) {
    device.for_each_run(position + launched, std::min(step, size - launched), [&](const Run& run) {
      table.push_back({bytes, run.address, run.size, run.count > 1 ? run.stride : 0});
      bytes += run.count * run.size;
      if (table.size() == Scratch::kTableBytes / sizeof(TableEntry)) flush();
    });
    flush();
  }
  return result;
}

CUresult BlockCopy::by_copies() const {
  CUresult result = CUDA_SUCCESS;
  Packed next = packed;
  device.for_each_run(position, size, [&](const Run& run) {
    const bool as_rows = result == CUDA_SUCCESS && run.count > 1 &&
                         run.stride >= static_cast<ptrdiff_t>(run.size) &&
                         copy_rows(*this, run, next) == CUDA_SUCCESS;
    for (size_t i = 0; !as_rows && i < run.count && result == CUDA_SUCCESS; ++i) {
      result = copy_block(*this, run.address + i * run.stride, next + i * run.size, run.size);
    }
    next = next + run.count * run.size;
  });
  return result;
}

}  // namespace pinion::cuda
