// Small copies by the CPU, through a mapping of device memory that NVIDIA's gdrcopy makes. They
// take about a microsecond, where the driver's take several.
//
// The mappings are cached like an adapter's registrations, under the same rules.
#pragma once

#include <memory>

#include "base/loader/symbols.h"
#include "cuda/gpu.h"

namespace pinion::cuda {

class GdrCopy final : private cache::DeviceRegistrar {
 public:
  // Null without the library or its kernel module.
  static std::unique_ptr<GdrCopy> open(Gpu& gpu);
  ~GdrCopy() override;

  // The CPU reads device memory far more slowly than it writes it.
  static bool is_quicker_for(const Copy& copy) {
    return copy.device.contiguous() && !copy.packed.on_device &&
           copy.size <= (copy.direction == Direction::kPack ? 256 : 16 * kKiB);
  }

  // Both return false for memory that cannot be mapped.
  bool can_map(const Copy& copy);
  bool copy(const Copy& copy);

 private:
  // As in gdrapi.h, which the build does not need.
  struct Handle {
    unsigned long value;
  };
  struct Library : Symbols {
    // NOLINTNEXTLINE(bugprone-macro-parentheses)
#define PINION_GDR(name, ...) \
  std::add_pointer_t<__VA_ARGS__> name = require<__VA_ARGS__>("gdr_" #name)
    PINION_GDR(open, void*());
    PINION_GDR(close, int(void*));
    PINION_GDR(pin_buffer, int(void*, unsigned long, size_t, uint64_t, uint32_t, Handle*));
    PINION_GDR(unpin_buffer, int(void*, Handle));
    PINION_GDR(map, int(void*, Handle, void**, size_t));
    PINION_GDR(unmap, int(void*, Handle, void*, size_t));
    PINION_GDR(copy_to_mapping, int(Handle, void*, const void*, size_t));
    PINION_GDR(copy_from_mapping, int(Handle, void*, const void*, size_t));
#undef PINION_GDR
  };
  struct Window {
    Range pages;
    Handle handle{};
    void* start = nullptr;
  };

  GdrCopy(Gpu& gpu, const Library& library, void* device)
      : library_(library), device_(device), regions_(std::in_place, gpu, as_registrar()) {}
  cache::DeviceRegistrar& as_registrar() { return *this; }
  Result<cache::Region*> acquire(const Copy& copy);

  Range extent_for(Range buffer, Range allocation) const override;
  bool takes_dma_buf() const override { return false; }
  std::optional<cache::Registration> register_pages(Range pages, cache::Access) override;
  void deregister(const cache::Registration& registration) override;

  const Library library_;
  void* const device_;
  std::optional<cache::DeviceRegions> regions_;
};

}  // namespace pinion::cuda
