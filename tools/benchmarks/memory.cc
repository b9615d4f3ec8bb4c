// The registration cache beside UCX's, the cost of the malloc hooks and of tracing, and the pool.
// It runs under the preload; tools/bench turns its rows into ratios. Nothing is really pinned.

#include <benchmark/benchmark.h>
#include <dlfcn.h>
#include <sys/mman.h>

#include <algorithm>
#include <filesystem>
#include <mutex>
#include <random>

extern "C" {
#include <ucm/api/ucm.h>
#include <ucs/memory/rcache.h>
}

#include "base/counters.h"
#include "base/engine_lock.h"
#include "base/log.h"
#include "cache/memory_domain.h"
#include "hooks/kernel_witness.h"
#include "interpose/mpi/abi/mpich.h"
#include "trace/current_call.h"
#include "trace/recorder.h"

namespace pinion {
namespace {

constexpr size_t kBufferSize = 64 * kKiB;
constexpr size_t kSmallBlock = 64;

// Buffers with gaps between them, to be visited in a fixed random order.
class Buffers {
 public:
  Buffers(cache::Pool& pool, size_t count) {
    auto* memory = static_cast<std::byte*>(pool.allocate(2 * count * kBufferSize));
    for (size_t i = 0; i < count; ++i) all_.push_back(memory + 2 * i * kBufferSize);
    std::shuffle(all_.begin(), all_.end(), std::mt19937(1));
  }

  template <class GetAndPut>
  void time(benchmark::State& state, GetAndPut get_and_put) const {
    for (std::byte* buffer : all_) get_and_put(buffer);
    size_t next = 0;
    for ([[maybe_unused]] auto iteration : state) {
      get_and_put(all_[next]);
      if (++next == all_.size()) next = 0;
    }
  }

 private:
  std::vector<std::byte*> all_;
};

struct NoPins final : cache::Registrar {
  std::optional<cache::Registration> register_pages(Range, cache::Access) override {
    return cache::Registration{};
  }
  void deregister(const cache::Registration&) override {}
};

// The real watcher less its system call, which has a row of its own.
struct Unguarded final : cache::Watcher {
  bool watch(Range buffer) override { return real.watch(buffer); }
  bool settle() override { return true; }
  void collect() override { real.collect(); }

  cache::Pool pool;
  cache::MemoryDomain real{pool, Dereg::kLazy};
};

void pinion_cache(benchmark::State& state) {
  NoPins registrar;
  Unguarded watcher;
  const Buffers buffers(watcher.pool, state.range());
  cache::RegistrationCache cache(registrar, watcher, {SIZE_MAX, SIZE_MAX});
  EngineLock lock;
  lock.add_bias();
  const uint64_t hits = counters.cache_hits.value();
  buffers.time(state, [&](std::byte* buffer) {
    lock.lock();
    cache::Region* region = cache.acquire(Range::of(buffer, kBufferSize), cache::kRemoteRead);
    lock.unlock();
    const std::lock_guard guard(lock);
    cache.release(*region);
  });
  if (counters.cache_hits.value() == hits) state.SkipWithError("nothing was cached");
}

// While it exists, this program's copy of the cache is traced, as from within MPI_Send. The file is
// in the temporary folder, and has lost its name already.
class Tracing {
 public:
  Tracing() {
    static trace::Recorder* const recorder = start();
    trace::the_recorder = recorder;
    trace::current_call.name = "MPI_Send";
  }
  Tracing(const Tracing&) = delete;
  Tracing& operator=(const Tracing&) = delete;
  ~Tracing() { trace::the_recorder = nullptr; }

 private:
  static trace::Recorder* start() {
    std::string folder = std::filesystem::temp_directory_path() / "pinion-bench-XXXXXX";
    trace::Recorder::start();
    if (!mkdtemp(folder.data()) || !trace::recorder()) fatal("cannot start a trace");
    trace::recorder()->open(folder, {});
    std::filesystem::remove_all(folder);
    return trace::recorder();
  }
};

void traced_cache(benchmark::State& state) {
  const Tracing tracing;
  pinion_cache(state);
}

// What a traced call does with a buffer that it has been given before.
void traced_posting(benchmark::State& state) {
  const Tracing tracing;
  cache::Pool pool;
  Buffers(pool, 1).time(state, [](std::byte* buffer) {
    trace::recorder()->note_posting(Range::of(buffer, kBufferSize));
  });
}

struct Trusting final : cache::Watcher {
  bool watch(Range) override { return true; }
  bool settle() override { return true; }
  void collect() override {}
};

// Below `depth` more frames, which with the harness's make a stack of about 20.
template <int depth = 12>
[[gnu::noinline]] void registration(benchmark::State& state) {
  if constexpr (depth > 0) {
    registration<depth - 1>(state);
    benchmark::ClobberMemory();  // Or that would be a jump.
  } else {
    constexpr size_t kBatch = 64;
    NoPins registrar;
    Trusting watcher;
    cache::RegistrationCache cache(registrar, watcher, {SIZE_MAX, SIZE_MAX});
    while (state.KeepRunningBatch(kBatch)) {
      for (size_t i = 1; i <= kBatch; ++i) {
        cache.release(*cache.acquire({i * kMiB, i * kMiB + kBufferSize}, cache::kRemoteRead));
      }
      state.PauseTiming();
      cache.invalidate(Range::everything());
      state.ResumeTiming();
    }
  }
}

void traced_registration(benchmark::State& state) {
  const Tracing tracing;
  registration(state);
}

void kernel_guard(benchmark::State& state) {
  auto witness = hooks::KernelWitness::start();
  if (!witness) return state.SkipWithError(witness.failure().reason.c_str());
  for ([[maybe_unused]] auto iteration : state) (*witness)->settle({});
}

void ucx_cache(benchmark::State& state) {
  static const ucs_rcache_ops_t operations = {
      [](void*, ucs_rcache_t*, void*, ucs_rcache_region_t*, uint16_t) { return UCS_OK; },
      [](void*, ucs_rcache_t*, ucs_rcache_region_t*) {},
      [](void*, ucs_rcache_t*, ucs_rcache_region_t*, char* text, size_t) { *text = '\0'; }};
  ucs_rcache_params_t settings{};
  settings.region_struct_size = sizeof(ucs_rcache_region_t);
  settings.alignment = settings.max_alignment = page_size();
  settings.ucm_events = UCM_EVENT_VM_UNMAPPED;
  settings.ops = &operations;
  settings.max_regions = settings.max_size = settings.max_unreleased = SIZE_MAX;
  cache::Pool pool;
  const Buffers buffers(pool, state.range());
  ucs_rcache_t* cache = nullptr;
  if (ucs_rcache_create(&settings, "bench", nullptr, &cache) != UCS_OK) fatal("no UCX cache");
  buffers.time(state, [&](std::byte* buffer) {
    ucs_rcache_region_t* region = nullptr;
    ucs_rcache_get(cache, buffer, kBufferSize, PROT_READ, nullptr, &region);
    ucs_rcache_region_put(cache, region);
  });
  ucs_rcache_destroy(cache);
}

template <class Function>
Function* find(void* library, const char* name) {
  void* function = dlsym(library, name);
  if (function == nullptr) fatal("cannot find %s", name);
  return reinterpret_cast<Function*>(function);
}

void time_malloc(benchmark::State& state, void* library) {
  auto* allocate = find<void*(size_t)>(library, "malloc");
  auto* deallocate = find<void(void*)>(library, "free");
  for ([[maybe_unused]] auto iteration : state) deallocate(allocate(kSmallBlock));
}

void hooked_malloc(benchmark::State& state) { time_malloc(state, RTLD_DEFAULT); }
void glibc_malloc(benchmark::State& state) { time_malloc(state, dlopen("libc.so.6", RTLD_NOW)); }

void alloc_mem(benchmark::State& state) {
  using mpi::mpich::Handles;
  auto* allocate = find<int(intptr_t, mpi::mpich::Info, void**)>(RTLD_DEFAULT, "MPI_Alloc_mem");
  auto* deallocate = find<int(void*)>(RTLD_DEFAULT, "MPI_Free_mem");
  const intptr_t size = state.range();
  for ([[maybe_unused]] auto iteration : state) {
    void* block = nullptr;
    allocate(size, Handles::no_info, &block);
    deallocate(block);
  }
}

BENCHMARK(pinion_cache)->Arg(1)->Arg(10000);
BENCHMARK(ucx_cache)->Arg(1)->Arg(10000);
BENCHMARK(traced_cache)->Arg(1);
BENCHMARK(traced_posting);
BENCHMARK(registration<>)->Name("registration");
BENCHMARK(traced_registration);
BENCHMARK(kernel_guard);
BENCHMARK(hooked_malloc)->Threads(1)->Threads(2);
BENCHMARK(glibc_malloc)->Threads(1)->Threads(2);
BENCHMARK(alloc_mem)->Arg(kSmallBlock)->Arg(kMiB);

}  // namespace
}  // namespace pinion

int main(int count, char** words) {
  using pinion::find;
  if (dlopen("libmpich.so.12", RTLD_NOW | RTLD_GLOBAL) == nullptr) pinion::fatal("%s", dlerror());
  find<int(int*, char***)>(RTLD_DEFAULT, "MPI_Init")(nullptr, nullptr);
  benchmark::Initialize(&count, words);
  benchmark::RunSpecifiedBenchmarks();
  return find<int()>(RTLD_DEFAULT, "MPI_Finalize")();
}
