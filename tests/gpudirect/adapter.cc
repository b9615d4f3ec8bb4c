// Lets Soft-RoCE register the CUDA double's memory as an adapter registers a GPU's: the kernel pins
// a host alias of it, under the device address. Such a registration goes stale, and a dma-buf's
// keeps the memory in use, as on hardware.
//
// FAKE_ADAPTER names what works: "dma-buf" or "peer". FAKE_ADAPTER_WINDOW is the most bytes that
// may be registered so at once.

#include <dlfcn.h>
#include <infiniband/verbs.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstdlib>
#include <map>
#include <string_view>

extern "C" void* __real_dlsym(void*, const char*);  // NOLINT(bugprone-reserved-identifier)

namespace {

struct Pinned {
  void* mapping;  // Of a dma-buf.
  size_t size;
};

void* verbs;
std::map<ibv_mr*, Pinned>& pinned = *new std::map<ibv_mr*, Pinned>;
size_t pinned_bytes;

// NOLINTNEXTLINE(bugprone-macro-parentheses)
#define REAL(name) reinterpret_cast<decltype(&(name))>(__real_dlsym(verbs, #name))

bool offers(std::string_view kind) {
  const char* offered = std::getenv("FAKE_ADAPTER");
  return offered != nullptr && offered == kind;
}

ibv_mr* pin(ibv_pd* domain, void* alias, size_t size, uint64_t address, int access, void* mapping) {
  const char* window = std::getenv("FAKE_ADAPTER_WINDOW");
  errno = ENOMEM;
  if (window && pinned_bytes + size > std::strtoul(window, nullptr, 10)) return nullptr;
  ibv_mr* region = REAL(ibv_reg_mr_iova2)(domain, alias, size, address, access);
  if (region) pinned[region] = {mapping, size};
  if (region) pinned_bytes += size;
  return region;
}

ibv_mr* register_dma_buf(ibv_pd* domain, uint64_t offset, size_t size, uint64_t address, int file,
                         int access) {
  errno = EOPNOTSUPP;
  if (!offers("dma-buf")) return nullptr;
  void* alias = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, file,
                     lseek(file, 0, SEEK_CUR) + offset);
  ibv_mr* region = pin(domain, alias, size, address, access, alias);
  if (region == nullptr) munmap(alias, size);
  return region;
}

ibv_mr* register_memory(ibv_pd* domain, void* start, size_t size, int access) {
  const auto address = reinterpret_cast<uintptr_t>(start);
  auto* alias_of = reinterpret_cast<void* (*)(unsigned long long, size_t)>(
      __real_dlsym(RTLD_DEFAULT, "fake_cuda_peer_memory"));
  void* alias = offers("peer") && alias_of ? alias_of(address, size) : nullptr;
  return alias ? pin(domain, alias, size, address, access, nullptr)
               : REAL(ibv_reg_mr)(domain, start, size, access);
}

int deregister(ibv_mr* region) {
  const int error = REAL(ibv_dereg_mr)(region);
  if (const auto entry = pinned.extract(region)) {
    pinned_bytes -= entry.mapped().size;
    if (entry.mapped().mapping) munmap(entry.mapped().mapping, entry.mapped().size);
  }
  return error;
}

}  // namespace

// NOLINTNEXTLINE(bugprone-reserved-identifier)
extern "C" void* __wrap_dlsym(void* library, const char* symbol) {
  const std::string_view name = symbol;
  if (name.starts_with("ibv_")) verbs = library;
  if (name == "ibv_reg_dmabuf_mr") return reinterpret_cast<void*>(register_dma_buf);
  if (name == "ibv_reg_mr") return reinterpret_cast<void*>(register_memory);
  if (name == "ibv_dereg_mr") return reinterpret_cast<void*>(deregister);
  return __real_dlsym(library, symbol);
}
