// MPI_Alloc_mem and MPI_Free_mem.

#include <array>
#include <bit>

#include "base/option_values.h"
#include "interpose/mpi/abi/implement.h"
#include "interpose/mpi/runtime/errors.h"
#include "interpose/mpi/runtime/runtime.h"
#include "interpose/process.h"
#include "interpose/release.h"

namespace pinion::mpi::PINION_ABI {
namespace {

[[gnu::noinline]] size_t alignment_in(Info hints) {
  std::array<char, 32> text{};
  int found = 0;
  native.Info_get(hints, "mpi_minimum_memory_alignment", text.size() - 1, text.data(), &found);
  const size_t wanted = found != 0 ? parse_size(text.data()).value_or(0) : 0;
  return std::has_single_bit(wanted) ? wanted : 1;
}

// Null unless blocks are to be registered now, and a lane can do that.
cache::RegistrationCache* registering_cache(const Options& options) {
  return options.alloc_mem == AllocMem::kRegister && runtime
             ? runtime->memory.unguarded().host_cache()
             : nullptr;
}

// Under PINION_ALLOC_MEM=register, by address.
PointerMap<cache::Region>& registered_blocks() PINION_NEEDS_LOCK {
  static auto& blocks = *new PointerMap<cache::Region>;
  return blocks;
}

[[gnu::noinline]] void register_block(cache::RegistrationCache& cache, Range block) {
  const EngineGuard guard;
  if (cache::Region* region = cache.acquire(block, cache::kLocalWrite | cache::kRemoteRead)) {
    registered_blocks().insert(block.begin, region);
  }
}

[[gnu::noinline]] void deregister_block(cache::RegistrationCache& cache, const void* block) {
  const EngineGuard guard;
  if (cache::Region* region = registered_blocks().erase(address_of(block))) {
    cache.invalidate(Range::of(block, 1), trace::Reason::kFreeMem);
    cache.release(*region);
  }
}

int alloc_mem(Aint size, Info hints, void** block) {
  Process& own = process();
  if (own.options.alloc_mem == AllocMem::kHost || size < 0 || block == nullptr) {
    counters.alloc_mem_calls.add_shared();
    return native.run<Call::Alloc_mem>(size, hints, block);
  }
  const size_t alignment = hints == native.no_info ? 1 : alignment_in(hints);
  *block = own.pool.allocate(size, alignment, &counters.alloc_mem_calls);
  if (*block == nullptr)
    return raise_error(Call::Alloc_mem, native.world, kErrNoMem, std::to_string(size) + " bytes");
  if (auto* cache = registering_cache(own.options); cache && size > 0) {
    register_block(*cache, Range::of(*block, size));
  }
  return kSuccess;
}

int free_mem(void* block) {
  Process& own = process();
  if (own.options.alloc_mem == AllocMem::kHost || block == nullptr) {
    return native.run<Call::Free_mem>(block);
  }
  if (auto* cache = registering_cache(own.options)) deregister_block(*cache, block);
  const size_t size = own.pool.deallocate(block);
  if (size == 0) return raise_error(Call::Free_mem, native.world, kErrBase);
  if (own.options.dereg == Dereg::kFree) {
    interpose::before_release<interpose::Released::kPoolBlock>(Range::of(block, size),
                                                               "MPI_Free_mem");
  }
  return kSuccess;
}

}  // namespace

void implement_memory(CallTable& table) {
  set<Call::Alloc_mem>(table, alloc_mem);
  set<Call::Free_mem>(table, free_mem);
}

}  // namespace pinion::mpi::PINION_ABI
