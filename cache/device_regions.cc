#include "cache/device_regions.h"

namespace pinion::cache {
namespace {

// The real limit is the GPU's BAR window on the PCI bus. When a registration fails with ENOMEM
// because that is full, the cache evicts.
constexpr Limits kLimits{SIZE_MAX / 2, 1024};

// Below this, staging is quicker than a registration for one transfer.
constexpr size_t kWorthRegisteringOnce = 8 * kMiB;

// Every DeviceRegions of the process, for the hooks on CUDA's frees. Never destroyed: programs free
// memory in their own destructors.
struct Instances {
  std::mutex mutex;
  std::vector<DeviceRegions*> all;
};

Instances& instances() {
  static auto& only = *new Instances;
  return only;
}

}  // namespace

DeviceRegions::DeviceRegions(DeviceMemory& memory, DeviceRegistrar& registrar)
    : memory_(memory), registrar_(registrar), cache_(*this, *this, kLimits) {
  const std::lock_guard guard(instances().mutex);
  instances().all.push_back(this);
  any_in_use_ = true;
}

DeviceRegions::~DeviceRegions() {
  const std::lock_guard guard(instances().mutex);
  std::erase(instances().all, this);
  any_in_use_ = !instances().all.empty();
}

Result<Region*> DeviceRegions::acquire(const MemoryType& type, Range buffer, Access access) {
  if (type.managed) return Failure{"managed memory migrates"};
  const std::lock_guard guard(mutex_);
  const auto [objection, is_new] = objections_.try_emplace(type.ordinal);
  if (is_new) objection->second = registrar_.objection_to(memory_.pci_address(type));
  if (objection->second) return *objection->second;
  const auto allocation = memory_.allocation_at(buffer.begin);
  Known* known = allocation && allocation->range.contains(buffer) ? &learn(*allocation) : nullptr;
  if (known && known->refusal) return *known->refusal;
  if (!known && buffer.size() < kWorthRegisteringOnce) {
    return Failure{"a small message from memory that cannot stay registered"};
  }
  type_ = type;
  caching_ = known != nullptr;
  refusal_ = {"too many registrations are in use"};
  if (known && !known->too_large) {
    const Range extent = registrar_.extent_for(buffer, allocation->range);
    if (Region* region = cache_.acquire(extent, access)) return region;
    known->too_large = true;
  }
  errno = ENOMEM;
  if (Region* region = cache_.acquire(buffer, access)) return region;
  if (known && errno != ENOMEM) known->refusal = refusal_;
  return refusal_;
}

void DeviceRegions::release(Region& region) {
  const std::lock_guard guard(mutex_);
  cache_.release(region);
}

// The record of `allocation`, made if it is new.
DeviceRegions::Known& DeviceRegions::learn(const DeviceMemory::Allocation& allocation) {
  const auto found = allocations_.find(allocation.range.end);
  if (found != allocations_.end() && found->second.allocation.id == allocation.id) {
    return found->second;
  }
  drop_overlapping(allocation.range);
  // Small allocations share pages, so a neighbour that is gone may have left a region here.
  cache_.invalidate(allocation.range, trace::Reason::kDeviceFree);
  return allocations_[allocation.range.end] = {allocation};
}

void DeviceRegions::forget(Range range) {
  const std::lock_guard instances_guard(instances().mutex);
  for (DeviceRegions* regions : instances().all) {
    const std::lock_guard guard(regions->mutex_);
    regions->drop_overlapping(range);
  }
}

void DeviceRegions::sweep() {
  const std::lock_guard guard(instances().mutex);
  for (DeviceRegions* regions : instances().all) regions->drop_freed();
}

void DeviceRegions::drop_freed() {
  const std::lock_guard guard(mutex_);
  for (auto known = allocations_.begin(); known != allocations_.end();) {
    const DeviceMemory::Allocation& then = known->second.allocation;
    const auto now = memory_.allocation_at(then.range.begin);
    known = now && now->id == then.id ? std::next(known) : drop(known);
  }
}

void DeviceRegions::drop_overlapping(Range range) {
  auto known = allocations_.upper_bound(range.begin);
  while (known != allocations_.end() && known->second.allocation.range.begin < range.end) {
    known = drop(known);
  }
}

DeviceRegions::Allocations::iterator DeviceRegions::drop(Allocations::iterator known) {
  const Range range = known->second.allocation.range;
  cache_.invalidate(range, trace::Reason::kDeviceFree);
  return allocations_.erase(known);
}

std::optional<Registration> DeviceRegions::register_pages(Range pages, Access access) {
  if (!registrar_.takes_dma_buf()) return registrar_.register_pages(pages, access);
  auto file = memory_.export_dma_buf(type_, pages);
  if (file) {
    if (auto registration = registrar_.register_dma_buf(*file, pages, access)) return registration;
  }
  const bool out_of_room = file && errno == ENOMEM;
  const Failure first = file ? Failure::from_errno("dma-buf") : file.failure();
  if (auto registration = registrar_.register_pages(pages, access)) return registration;
  const int error = errno;
  refusal_ = {first.reason + ", " + Failure::from_errno("peer memory").reason};
  errno = out_of_room ? ENOMEM : error;
  return std::nullopt;
}

void DeviceRegions::deregister(const Registration& registration) {
  registrar_.deregister(registration);
}

}  // namespace pinion::cache
