// The addresses that the driver knows. A device address is a mapping that the host cannot touch;
// its bytes live in a block. Freed addresses come back, to mmap too, but buffer ids never do.
#pragma once

#include <cuda.h>

#include <algorithm>
#include <climits>
#include <memory>

#include "tests/fake_cuda/physical.h"

namespace fake_cuda {

constexpr int kMaxPitch = INT_MAX;
constexpr int kPitchAlignment = 512;

enum class Kind { kDevice, kGlobal, kImported, kPool, kMapped, kManaged, kPinned, kRegistered };

struct Range {
  CUdeviceptr start = 0;
  size_t size = 0;

  CUdeviceptr end() const { return start + size; }
  bool holds(CUdeviceptr address, size_t bytes = 1) const {
    return address - start < size && bytes <= end() - address;
  }
};

struct Allocation : Range {
  Kind kind = Kind::kDevice;
  CUcontext context = nullptr;        // Null for pool and VMM memory.
  std::shared_ptr<Block> block = {};  // Null where the host reaches the bytes at their address.
  unsigned long long id = 0;
  CUmemAccess_flags access = CU_MEM_ACCESS_FLAGS_PROT_READWRITE;
  unsigned host_flags = 0;
  bool sync_memops = false;
  bool rdma_capable = false;
  bool freed = false;  // By cuMemFreeAsync: only work that is already queued may use it.
  CUdevice device = 0;
  CUmemoryPool pool = nullptr;
  Range reservation = {};  // Of a VMM mapping.

  bool is_host() const { return kind == Kind::kPinned || kind == Kind::kRegistered; }
  char* bytes_at(CUdeviceptr address) const {
    return block ? block->bytes() + (address - start) : reinterpret_cast<char*>(address);
  }
};

// The allocation that holds an address, or null.
Allocation* find_allocation(CUdeviceptr address);
// The same for queued work, which still reaches memory that cuMemFreeAsync was called on.
Allocation* find_even_if_freed(CUdeviceptr address);
Allocation* find_starting_at(CUdeviceptr start, Kind kind);
bool overlaps_allocation(Range range);

// Gives the allocation a buffer id, and enters it at its address.
Allocation& add_allocation(Allocation allocation);

// Makes an allocation in the current context, with a new block unless one is given.
CUresult allocate(Kind kind, CUdeviceptr* address, size_t size, std::shared_ptr<Block> block = {});
void remove_allocation(CUdeviceptr start);

// Calls visit(allocation, address, size) for the part of a range in each allocation. False if the
// range leaves its allocation, other than for the next mapping of the same reservation.
template <class Visit>
bool for_each_part(Range range, Visit visit) {
  CUdeviceptr reservation = 0;
  for (bool first = true; range.size > 0; first = false) {
    Allocation* allocation = find_even_if_freed(range.start);
    if (allocation == nullptr) return false;
    if (!first && (reservation == 0 || allocation->reservation.start != reservation)) return false;
    reservation = allocation->reservation.start;
    const size_t size = std::min<size_t>(range.size, allocation->end() - range.start);
    visit(*allocation, range.start, size);
    range = {range.start + size, range.size - size};
  }
  return true;
}

// Releases what the pools keep beyond their thresholds, as every synchronisation does.
void trim_pools();

}  // namespace fake_cuda
