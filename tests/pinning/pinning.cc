#include "tests/pinning/pinning.h"

#include <liburing.h>
#include <sys/mman.h>

#include <cstring>
#include <mutex>
#include <numeric>
#include <string_view>

#include "base/counters.h"
#include "base/log.h"
#include "cache/memory_domain.h"

namespace pinion {
namespace {

class FixedBuffers final : public cache::Registrar {
 public:
  static constexpr unsigned kSlots = 1024;

  bool open() {
    std::iota(free_slots_.begin(), free_slots_.end(), 0);
    return io_uring_queue_init(2, &ring_, 0) == 0 &&
           io_uring_register_buffers_sparse(&ring_, kSlots) == 0;
  }

  // Like libibverbs, both calls use the program's allocator, with blocks that make its heap move.
  std::optional<cache::Registration> register_pages(Range pages, cache::Access) override {
    const uint32_t slot = free_slots_.back();
    if (!set(slot, {pointer_to(pages.begin), pages.size()})) return std::nullopt;
    free_slots_.pop_back();
    return cache::Registration{malloc(slot % 8 == 3 ? 200 * kKiB : 100), slot, 0};
  }

  void deregister(const cache::Registration& registration) override {
    if (!set(registration.local_key, {})) fatal("cannot unpin: %s", strerror(errno));
    free_slots_.push_back(registration.local_key);
    free(registration.handle);
  }

  // The bytes pass through a file, the only place that io_uring can copy to.
  void read(const void* memory, void* plain, size_t size, int slot) {
    io_uring_prep_write_fixed(io_uring_get_sqe(&ring_), file_.get(), memory, size, 0, slot);
    complete(size);
    expect(pread(file_.get(), plain, size, 0), size);
  }

  void write(void* memory, const void* plain, size_t size, int slot) {
    expect(pwrite(file_.get(), plain, size, 0), size);
    io_uring_prep_read_fixed(io_uring_get_sqe(&ring_), file_.get(), memory, size, 0, slot);
    complete(size);
  }

 private:
  static void expect(long result, size_t size) {
    if (result != static_cast<long>(size)) fatal("copied %ld of %zu bytes", result, size);
  }

  bool set(unsigned slot, iovec pages) {
    const __u64 no_tag = 0;
    const int result = io_uring_register_buffers_update_tag(&ring_, slot, &pages, &no_tag, 1);
    errno = result < 0 ? -result : 0;
    return result == 1;
  }

  void complete(size_t size) {
    io_uring_cqe* completion = nullptr;
    io_uring_submit(&ring_);
    while (io_uring_wait_cqe(&ring_, &completion) != 0) {  // A signal.
    }
    expect(completion->res, size);
    io_uring_cqe_seen(&ring_, completion);
  }

  io_uring ring_{};
  Descriptor file_{memfd_create("pinning", MFD_CLOEXEC)};
  std::vector<uint32_t> free_slots_ = std::vector<uint32_t>(kSlots);
};

struct State {
  std::mutex mutex;
  FixedBuffers buffers;
  cache::Pool pool;
  cache::MemoryDomain memory{pool, Dereg::kLazy};
  cache::MemoryDomain::Loan caches = memory.lend(buffers, {kGiB, FixedBuffers::kSlots});
  cache::RegistrationCache& cache = caches->host;
  std::string description = memory.describe();
};

State* state = nullptr;

// False if the memory cannot be pinned.
template <class Copy>
bool through_registration(Range memory, Copy copy) {
  const std::lock_guard guard(state->mutex);
  cache::Region* region = state->cache.acquire(memory, cache::kLocalWrite);
  if (region == nullptr) return false;
  copy(region->registration.local_key);
  state->cache.release(*region);
  return true;
}

}  // namespace
}  // namespace pinion

using namespace pinion;

const char* pinning_start() {
  state = new State;
  return state->buffers.open() ? state->description.c_str() : nullptr;
}

void pinning_read(const void* memory, void* plain, size_t size) {
  const auto copy = [&](int slot) { state->buffers.read(memory, plain, size, slot); };
  if (!through_registration(Range::of(memory, size), copy)) std::memcpy(plain, memory, size);
}

void pinning_write(void* memory, const void* plain, size_t size) {
  const auto copy = [&](int slot) { state->buffers.write(memory, plain, size, slot); };
  if (!through_registration(Range::of(memory, size), copy)) std::memcpy(memory, plain, size);
}

void* pinning_pool_allocate(size_t size) { return state->pool.allocate(size); }

long pinning_counter(const char* name) {
#define PINION_RETURN_IF_NAMED(counter) \
  if (std::string_view(name) == #counter) return counters.counter.value();
  PINION_COUNTERS(PINION_RETURN_IF_NAMED)
  fatal("there is no counter %s", name);
}
