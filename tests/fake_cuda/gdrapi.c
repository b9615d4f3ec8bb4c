// A test double of NVIDIA's gdrcopy, over the driver's double. As on hardware, a mapping stays with
// the physical memory, and so goes stale when that is freed. The CPU reaches it only through the
// two copy functions. With FAKE_GDRCOPY=deaf, writes are lost.

#include <errno.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "tests/fake_cuda/control.h"

enum { kGpuPage = 1 << 16 };

struct Pinned {
  char* mapping;
  char* pages[];  // Null where the double has no memory: its allocations are finer than a GPU's
                  // pages.
};
typedef struct {
  struct Pinned* pinned;
} Handle;

void* gdr_open(void) {
  static char device;
  return &device;
}

int gdr_close(void* device) { return device ? 0 : EINVAL; }

int gdr_pin_buffer(void* device, unsigned long address, size_t size, uint64_t token, uint32_t space,
                   Handle* handle) {
  const size_t page = getpagesize();
  if (!device || token || space || (address | size) % kGpuPage != 0) return EINVAL;
  handle->pinned = calloc(1, sizeof(struct Pinned) + size / page * sizeof(char*));
  for (size_t i = 0; i < size / page; ++i)
    handle->pinned->pages[i] = fake_cuda_peer_memory(address + i * page, page);
  return 0;
}

int gdr_unpin_buffer(void* device, Handle handle) {
  if (!device || handle.pinned->mapping) abort();
  free(handle.pinned);
  return 0;
}

int gdr_map(void* device, Handle handle, void** start, size_t size) {
  if (!device) return EINVAL;
  *start = handle.pinned->mapping = mmap(NULL, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  return 0;
}

int gdr_unmap(void* device, Handle handle, void* start, size_t size) {
  if (!device || start != handle.pinned->mapping) abort();
  handle.pinned->mapping = NULL;
  return munmap(start, size);
}

static char* byte_at(Handle handle, const char* mapped) {
  const size_t offset = mapped - handle.pinned->mapping;
  return handle.pinned->pages[offset / getpagesize()] + offset % getpagesize();
}

int gdr_copy_to_mapping(Handle handle, char* mapped, const char* host, size_t size) {
  if (getenv("FAKE_GDRCOPY")) return 0;
  for (size_t i = 0; i < size; ++i) *byte_at(handle, mapped + i) = host[i];
  return 0;
}

int gdr_copy_from_mapping(Handle handle, char* host, const char* mapped, size_t size) {
  for (size_t i = 0; i < size; ++i) host[i] = *byte_at(handle, mapped + i);
  return 0;
}
