// Hands the calls that -fsanitize=thread puts into a scenario to Relacy, and models the system
// calls that order memory. Link with --wrap for memcpy, syscall, sched_yield and usleep.

#include "tests/model/checker.h"

#include <linux/futex.h>
#include <linux/membarrier.h>
#include <sys/syscall.h>

#include <algorithm>
#include <array>
#include <cstdarg>
#include <cstring>
#include <optional>
#include <span>
#include <string_view>

#include <relacy/relacy.hpp>
#undef new
#undef delete
#undef futex

// The history gives the address of the code in place of a line number.
#define CALLER rl::debug_info("", "code", pinion::address_of(__builtin_return_address(0)))

namespace pinion::model {
namespace {

using Atomic = rl::generic_atomic<uint64_t, true>;  // Zero from the start, for every thread.

const Description* chosen;

// Relacy leaves unset which threads have seen an atomic's first value, and would then let a thread
// read it for ever, or never. An explicit instantiation may name the private member that has this.
rl::atomic_data* data_of(Atomic& atomic);
template <auto member>
struct Reach {
  friend rl::atomic_data* data_of(Atomic& atomic) { return atomic.*member; }
};
template struct Reach<&Atomic::impl_>;

// A scenario of two threads has an idle third.
constexpr int kThreads = 3;

auto& history_of(Atomic& atomic) {
  return *static_cast<rl::atomic_data_impl<kThreads>*>(data_of(atomic));
}

auto& this_thread() { return *static_cast<rl::thread_info<kThreads>*>(rl::ctx().threadx_); }

// What Relacy knows of the scenario's memory. It allocates nothing, since Relacy replaces `new`.
class Shadow {
 public:
  // An execution that has failed had no `end`, and Relacy repeats it to record its history.
  std::byte* begin(size_t size) {
    if (size > memory_.size()) std::abort();
    for (const size_t word : used_words()) {
      words_[word] = nullptr;
      std::memset(&memory_[word * kWord], 0, kWord);
    }
    word_count_ = atomic_count_ = 0;
    followed_ = Range::of(memory_.data(), size);
    return memory_.data();
  }

  void end() {
    for (const size_t word : used_words()) rl::ctx().var_dtor(words_[word]);
    for (Entry& entry : std::span(atomics_).first(atomic_count_)) entry.atomic.reset();
    followed_ = {};
  }

  void access(const void* start, size_t size, bool is_store, rl::debug_info_param caller) {
    if (size == 0 || !followed_.contains(address_of(start))) return;
    const size_t offset = address_of(start) - followed_.begin;
    rl::context& context = rl::ctx();
    for (size_t word = offset / kWord; word <= (offset + size - 1) / kWord; ++word) {
      rl::var_data*& data = words_[word];
      if (data == nullptr) {
        data = context.var_ctor();
        used_words_.at(word_count_++) = word;
      }
      if (!(is_store ? data->store(*context.threadx_) : data->load(*context.threadx_))) {
        context.fail_test("", rl::test_result_data_race, caller);
      }
    }
  }

  // The memory itself stays zero: the values are in the Atomic.
  Atomic& atomic(const void* address) {
    for (Entry& entry : std::span(atomics_).first(atomic_count_)) {
      if (entry.address == address) return *entry.atomic;
    }
    expect(followed_.contains(address_of(address)), "an atomic is part of the scenario");
    expect(*static_cast<const char*>(address) == 0, "an atomic starts as zero");
    Entry& entry = *new (&atomics_.at(atomic_count_++)) Entry{address, {}};
    for (auto& record : history_of(entry.atomic.emplace()).history_) {
      std::ranges::fill(record.first_seen_order_, -1);
    }
    return *entry.atomic;
  }

 private:
  static constexpr size_t kWord = 4;  // Races are found by the word.
  static constexpr size_t kMostBytes = 2 * kMiB;

  struct Entry {
    const void* address;
    std::optional<Atomic> atomic;
  };

  std::span<uint32_t> used_words() { return std::span(used_words_).first(word_count_); }

  alignas(4 * kKiB) std::array<std::byte, kMostBytes> memory_;
  Range followed_;
  std::array<rl::var_data*, kMostBytes / kWord> words_;
  std::array<uint32_t, kMostBytes / kWord> used_words_;
  size_t word_count_;
  std::array<Entry, 256> atomics_;
  size_t atomic_count_;
};

Shadow& shadow = *new Shadow();  // Never destroyed: a failure leaves atomics in it.

// Relacy's are inline. Unless both are emitted, a scenario would pair one with the library's.
[[gnu::used]] void* (*const allocate)(size_t) = operator new;
[[gnu::used]] void (*const deallocate)(void*) = operator delete;

rl::memory_order order_of(int order) {
  constexpr std::array kOrders{rl::mo_relaxed, rl::mo_consume, rl::mo_acquire,
                               rl::mo_release, rl::mo_acq_rel, rl::mo_seq_cst};
  return kOrders.at(order);
}

// Relacy follows C++11, where a relaxed store continues the release sequence of the same thread's
// earlier store. Since C++20 it does not.
void store(Atomic& atomic, uint64_t value, rl::memory_order order, rl::debug_info_param caller) {
  atomic.store(value, order, caller);
  if (order != rl::mo_relaxed) return;
  auto& data = history_of(atomic);
  std::ranges::copy(this_thread().release_fence_order_,
                    data.history_[data.current_index_ % rl::atomic_history_size].acq_rel_order_);
}

// It pairs with a membarrier as a real fence would, but makes no relaxed access acquire or release.
void compiler_fence(rl::memory_order order, rl::debug_info_param caller) {
  const auto released = std::to_array(this_thread().release_fence_order_);
  std::ranges::fill(this_thread().acquire_fence_order_, 0);
  rl::atomic_thread_fence(order, caller);
  std::ranges::copy(released, this_thread().release_fence_order_);
}

// A sleep has no time limit here, so a lost wake-up shows as a deadlock.
void futex(const void* address, int operation, uint32_t value, rl::debug_info_param caller) {
  Atomic& word = shadow.atomic(address);
  rl::context& context = rl::ctx();
  context.sched();
  if (operation == FUTEX_WAKE) {
    word.wake(context, value, caller);
  } else if (word.debug_value() == value) {  // The kernel compares with the newest value.
    word.wait(context, false, false, caller);
  } else {
    context.yield(1, caller);
  }
}

struct Suite : rl::test_suite<Suite, kThreads> {
  void before() { scenario = chosen->make(shadow.begin(chosen->size)); }
  void thread(unsigned index) {
    if (std::cmp_less(index, chosen->threads)) scenario->run(index);
  }
  void after() {
    scenario->~Scenario();
    shadow.end();
  }

  Scenario* scenario = nullptr;
};

bool passes(rl::scheduler_type_e scheduler) {
  rl::test_params settings;
  settings.search_type = scheduler;
  settings.iteration_count = chosen->random_runs;
  settings.context_bound = 2;
  settings.execution_depth_limit = 20000;
  return rl::simulate<Suite>(settings);
}

}  // namespace

int check(int argc, char** argv, std::initializer_list<Description> scenarios) {
  for (const Description& each : scenarios) {
    if (argc == 2 && std::string_view(argv[1]) == each.name) chosen = &each;
  }
  if (chosen == nullptr) return 2;
  const bool passed =
      passes(rl::sched_random) && (chosen->search == Search::kRandom || passes(rl::sched_bound));
  return passed ? 0 : 1;
}

void expect(bool holds, const char* what) {
  if (!holds) rl::ctx().fail_test(what, rl::test_result_user_assert_failed, CALLER);
}

void yield() { rl::ctx().yield(1, CALLER); }

// NOLINTBEGIN(bugprone-reserved-identifier, bugprone-macro-parentheses)
extern "C" {

void __tsan_init() {}
void __tsan_vptr_update(void* at, void*) { shadow.access(at, sizeof at, true, CALLER); }
void __tsan_read_range(void* at, size_t size) { shadow.access(at, size, false, CALLER); }
void __tsan_write_range(void* at, size_t size) { shadow.access(at, size, true, CALLER); }

#define PLAIN(size)                                                            \
  void __tsan_read##size(void* at) { shadow.access(at, size, false, CALLER); } \
  void __tsan_write##size(void* at) { shadow.access(at, size, true, CALLER); }
PLAIN(1)
PLAIN(2)
PLAIN(4)
PLAIN(8)
PLAIN(16)

#define UPDATE(bits, name)                                                                 \
  uint##bits##_t __tsan_atomic##bits##_##name(void* at, uint##bits##_t value, int order) { \
    return shadow.atomic(at).name(value, order_of(order), CALLER);                         \
  }
#define ATOMIC(bits)                                                                        \
  UPDATE(bits, exchange)                                                                    \
  UPDATE(bits, fetch_add)                                                                   \
  UPDATE(bits, fetch_sub)                                                                   \
  uint##bits##_t __tsan_atomic##bits##_load(void* at, int order) {                          \
    return shadow.atomic(at).load(order_of(order), CALLER);                                 \
  }                                                                                         \
  void __tsan_atomic##bits##_store(void* at, uint##bits##_t value, int order) {             \
    store(shadow.atomic(at), value, order_of(order), CALLER);                               \
  }                                                                                         \
  bool __tsan_atomic##bits##_compare_exchange_strong(                                       \
      void* at, uint##bits##_t* expected, uint##bits##_t value, int order, int otherwise) { \
    uint64_t seen = *expected;                                                              \
    const bool stored = shadow.atomic(at).compare_exchange_strong(                          \
        seen, value, order_of(order), CALLER, order_of(otherwise), CALLER);                 \
    *expected = seen;                                                                       \
    return stored;                                                                          \
  }
ATOMIC(8)
ATOMIC(32)
ATOMIC(64)

void __tsan_atomic_thread_fence(int order) { rl::atomic_thread_fence(order_of(order), CALLER); }
void __tsan_atomic_signal_fence(int order) { compiler_fence(order_of(order), CALLER); }

long __wrap_syscall(long number, ...) {
  std::va_list arguments;
  va_start(arguments, number);
  long result = 0;
  if (number == SYS_futex) {
    const void* address = va_arg(arguments, void*);
    const int operation = va_arg(arguments, int);
    futex(address, operation, va_arg(arguments, uint32_t), CALLER);
  } else {
    expect(number == SYS_membarrier, "the system call has a model");
    const int command = va_arg(arguments, int);
    if (command == MEMBARRIER_CMD_QUERY) result = MEMBARRIER_CMD_PRIVATE_EXPEDITED;
    if (command == MEMBARRIER_CMD_PRIVATE_EXPEDITED)
      rl::atomic_thread_fence(rl::mo_seq_cst, CALLER);
  }
  va_end(arguments);
  return result;
}

void* __wrap_memcpy(void* to, const void* from, size_t size) {
  static void* (*volatile const move)(void*, const void*, size_t) = std::memmove;
  if (rl::is_ctx()) {
    shadow.access(from, size, false, CALLER);
    shadow.access(to, size, true, CALLER);
  }
  return move(to, from, size);
}

int __wrap_sched_yield() {
  yield();
  return 0;
}

int __wrap_usleep(useconds_t) { return __wrap_sched_yield(); }

}  // extern "C"
// NOLINTEND(bugprone-reserved-identifier, bugprone-macro-parentheses)

}  // namespace pinion::model
