#include "cuda/gdrcopy.h"

namespace pinion::cuda {
namespace {

constexpr size_t kGpuPage = 64 * kKiB;

}  // namespace

std::unique_ptr<GdrCopy> GdrCopy::open(Gpu& gpu) {
  void* found = dlopen("libgdrapi.so.2", RTLD_NOW | RTLD_LOCAL);
  const auto library = found ? std::optional(Library{{found}}) : std::nullopt;
  dlerror();  // Failed look-ups are not the program's to hear of.
  void* device = library && library->missing == nullptr ? library->open() : nullptr;
  return std::unique_ptr<GdrCopy>(device ? new GdrCopy(gpu, *library, device) : nullptr);
}

GdrCopy::~GdrCopy() {
  regions_.reset();
  library_.close(device_);
}

Result<cache::Region*> GdrCopy::acquire(const Copy& copy) {
  const uintptr_t start = copy.device.base + copy.position;
  return regions_->acquire(copy.type, {start, start + copy.size}, cache::kLocalWrite);
}

bool GdrCopy::can_map(const Copy& copy) {
  auto region = acquire(copy);
  if (region) regions_->release(**region);
  return static_cast<bool>(region);
}

bool GdrCopy::copy(const Copy& copy) {
  auto region = acquire(copy);
  if (!region) return false;
  const Window& window = *static_cast<Window*>((*region)->registration.handle);
  void* mapped = static_cast<std::byte*>(window.start) +
                 (copy.device.base + copy.position - window.pages.begin);
  void* host = pointer_to(copy.packed.address);
  const int error = copy.direction == Direction::kPack
                        ? library_.copy_from_mapping(window.handle, host, mapped, copy.size)
                        : library_.copy_to_mapping(window.handle, mapped, host, copy.size);
  regions_->release(**region);
  return error == 0;
}

Range GdrCopy::extent_for(Range buffer, Range allocation) const {
  const Range pages = buffer.rounded_out(kGpuPage);
  return {std::max(pages.begin, allocation.begin), std::min(pages.end, allocation.end)};
}

// gdrcopy returns an errno.
std::optional<cache::Registration> GdrCopy::register_pages(Range pages, cache::Access) {
  auto window = std::make_unique<Window>(Window{pages.rounded_out(kGpuPage)});
  const size_t size = window->pages.size();
  int error = library_.pin_buffer(device_, window->pages.begin, size, 0, 0, &window->handle);
  if (error == 0) {
    error = library_.map(device_, window->handle, &window->start, size);
    if (error == 0) return cache::Registration{window.release()};
    library_.unpin_buffer(device_, window->handle);
  }
  errno = error;
  return std::nullopt;
}

void GdrCopy::deregister(const cache::Registration& registration) {
  const std::unique_ptr<Window> window(static_cast<Window*>(registration.handle));
  library_.unmap(device_, window->handle, window->start, window->pages.size());
  library_.unpin_buffer(device_, window->handle);
}

}  // namespace pinion::cuda
