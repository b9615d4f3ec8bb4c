// Virtual memory management: reservations, physical chunks, and the mappings between them.

#include <cuda.h>
#include <sys/mman.h>

#include <bit>
#include <map>
#include <vector>

#include "tests/fake_cuda/call.h"
#include "tests/fake_cuda/memory.h"
#include "tests/fake_cuda/streams.h"

namespace fake_cuda {
namespace {

constexpr size_t kGranularity = 2 << 20;

struct Chunk {
  CUmemAllocationProp properties;
  std::weak_ptr<Block> block;                    // Mappings keep it alive too.
  std::vector<std::shared_ptr<Block>> retained;  // One for each release that is due.
};

auto& reservations = *new std::map<CUdeviceptr, Range>;
auto& chunks = *new std::map<CUmemGenericAllocationHandle, Chunk>;  // By the block's id.

bool is_granular(size_t size) { return size > 0 && size % kGranularity == 0; }

CUresult check_location(const CUmemLocation& location) {
  FAKE_CUDA_TRY(valid_if(location.type == CU_MEM_LOCATION_TYPE_DEVICE));
  return check_device(location.id);
}

CUresult check_properties(const CUmemAllocationProp* properties) {
  FAKE_CUDA_TRY(valid_if(properties && properties->type == CU_MEM_ALLOCATION_TYPE_PINNED));
  return check_location(properties->location);
}

Chunk* find_chunk(CUmemGenericAllocationHandle handle) {
  const auto found = chunks.find(handle);
  return found == chunks.end() || found->second.retained.empty() ? nullptr : &found->second;
}

// The mappings that make up a range exactly; none if it has a gap or cuts one.
std::vector<Allocation*> whole_mappings(Range range) {
  std::vector<Allocation*> mappings;
  bool whole = true;
  const bool covered = for_each_part(range, [&](Allocation& it, CUdeviceptr, size_t size) {
    whole = whole && it.kind == Kind::kMapped && size == it.size;
    mappings.push_back(&it);
  });
  if (!covered || !whole) mappings.clear();
  return mappings;
}

}  // namespace

extern "C" {

CUresult cuMemGetAllocationGranularity(size_t* granularity, const CUmemAllocationProp* properties,
                                       CUmemAllocationGranularity_flags) {
  FAKE_CUDA_ENTER(kInit);
  FAKE_CUDA_TRY(check_properties(properties));
  return answer(granularity, kGranularity);
}

CUresult cuMemAddressReserve(CUdeviceptr* address, size_t size, size_t alignment, CUdeviceptr hint,
                             unsigned long long flags) {
  FAKE_CUDA_ENTER(kInit);
  FAKE_CUDA_TRY(valid_if(address && is_granular(size) && std::popcount(alignment) <= 1 && !flags));
  alignment = std::max(alignment, kGranularity);
  char* area = static_cast<char*>(mmap(reinterpret_cast<void*>(hint), size + alignment, PROT_NONE,
                                       MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  if (area == MAP_FAILED) return CUDA_ERROR_OUT_OF_MEMORY;
  *address = round_up(reinterpret_cast<CUdeviceptr>(area), alignment);
  const size_t before = *address - reinterpret_cast<CUdeviceptr>(area);
  if (before > 0) munmap(area, before);
  munmap(area + before + size, alignment - before);
  reservations[*address] = {*address, size};
  return CUDA_SUCCESS;
}

CUresult cuMemAddressFree(CUdeviceptr address, size_t size) {
  FAKE_CUDA_ENTER(kInit);
  FAKE_CUDA_TRY(valid_if(reservations.contains(address) && reservations[address].size == size &&
                         !overlaps_allocation({address, size})));
  reservations.erase(address);
  munmap(reinterpret_cast<void*>(address), size);
  return CUDA_SUCCESS;
}

CUresult cuMemCreate(CUmemGenericAllocationHandle* handle, size_t size,
                     const CUmemAllocationProp* properties, unsigned long long flags) {
  FAKE_CUDA_ENTER(kInit);
  FAKE_CUDA_TRY(valid_if(handle != nullptr && is_granular(size) && flags == 0));
  FAKE_CUDA_TRY(check_properties(properties));
  std::erase_if(chunks, [](const auto& entry) { return entry.second.block.expired(); });
  const std::shared_ptr<Block> block = Block::create(size);
  if (!block) return CUDA_ERROR_OUT_OF_MEMORY;
  chunks[block->id()] = {*properties, block, {block}};
  return answer(handle, block->id());
}

CUresult cuMemRelease(CUmemGenericAllocationHandle handle) {
  FAKE_CUDA_ENTER(kInit);
  Chunk* chunk = find_chunk(handle);
  FAKE_CUDA_TRY(valid_if(chunk != nullptr));
  chunk->retained.pop_back();
  return CUDA_SUCCESS;
}

CUresult cuMemRetainAllocationHandle(CUmemGenericAllocationHandle* handle, void* address) {
  FAKE_CUDA_ENTER(kInit);
  const Allocation* mapping = find_allocation(reinterpret_cast<CUdeviceptr>(address));
  FAKE_CUDA_TRY(valid_if(mapping && mapping->kind == Kind::kMapped));
  FAKE_CUDA_TRY(answer(handle, mapping->block->id()));
  chunks[*handle].retained.push_back(mapping->block);
  return CUDA_SUCCESS;
}

CUresult cuMemGetAllocationPropertiesFromHandle(CUmemAllocationProp* properties,
                                                CUmemGenericAllocationHandle handle) {
  FAKE_CUDA_ENTER(kInit);
  const Chunk* chunk = find_chunk(handle);
  FAKE_CUDA_TRY(valid_if(chunk != nullptr));
  return answer(properties, chunk->properties);
}

CUresult cuMemMap(CUdeviceptr address, size_t size, size_t offset,
                  CUmemGenericAllocationHandle handle, unsigned long long flags) {
  FAKE_CUDA_ENTER(kInit);
  const Chunk* chunk = find_chunk(handle);
  auto after = reservations.upper_bound(address);
  FAKE_CUDA_TRY(valid_if(chunk && after != reservations.begin() && flags == 0));
  const Range reservation = (--after)->second;
  FAKE_CUDA_TRY(valid_if(is_granular(address) && is_granular(size) &&
                         reservation.holds(address, size) &&
                         !overlaps_allocation({address, size})));
  if (offset != 0 || size != chunk->retained.back()->size()) return CUDA_ERROR_NOT_SUPPORTED;
  Allocation& mapping =
      add_allocation({{address, size}, Kind::kMapped, nullptr, chunk->retained.back()});
  mapping.device = chunk->properties.location.id;
  mapping.access = CU_MEM_ACCESS_FLAGS_PROT_NONE;
  mapping.rdma_capable = chunk->properties.allocFlags.gpuDirectRDMACapable != 0;
  mapping.reservation = reservation;
  return CUDA_SUCCESS;
}

CUresult cuMemUnmap(CUdeviceptr address, size_t size) {
  FAKE_CUDA_ENTER(kInit);
  finish_all();
  const std::vector<Allocation*> mappings = whole_mappings({address, size});
  for (const Allocation* mapping : mappings) remove_allocation(mapping->start);
  return valid_if(!mappings.empty());
}

CUresult cuMemSetAccess(CUdeviceptr address, size_t size, const CUmemAccessDesc* access,
                        size_t count) {
  FAKE_CUDA_ENTER(kInit);
  const std::vector<Allocation*> mappings = whole_mappings({address, size});
  FAKE_CUDA_TRY(valid_if(access != nullptr && count > 0 && !mappings.empty()));
  for (size_t i = 0; i < count; ++i) FAKE_CUDA_TRY(check_location(access[i].location));
  for (Allocation* mapping : mappings) mapping->access = access[count - 1].flags;
  return CUDA_SUCCESS;
}

CUresult cuMemGetAccess(unsigned long long* flags, const CUmemLocation* location,
                        CUdeviceptr address) {
  FAKE_CUDA_ENTER(kInit);
  const Allocation* mapping = find_allocation(address);
  FAKE_CUDA_TRY(valid_if(location && mapping && mapping->kind == Kind::kMapped));
  FAKE_CUDA_TRY(check_location(*location));
  return answer(flags, mapping->access);
}

}  // extern "C"
}  // namespace fake_cuda
