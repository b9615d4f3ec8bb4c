// The exported MPI symbols: a load and a jump each.

#include "interpose/export.h"
#include "interpose/mpi/binding.h"

namespace pinion::mpi {
namespace {

// MPI_ERR_OTHER of Open MPI and of the standard ABI, and nonzero, so an error, under any other ABI.
constexpr int kNoSuchCall = 16;

template <Call call, Side side, class... Words>
[[gnu::noinline]] int first_call(Words... words) {
  auto* function =
      reinterpret_cast<int (*)(Words...)>(bind(call, side, __builtin_return_address(0)));
  return function ? function(words...) : kNoSuchCall;
}

template <Call call, Side side, class... Words>
[[gnu::always_inline]] inline int jump(Words... words) {
  void* target = (targets[index_of(call)].*side).load(std::memory_order_acquire);
  auto* function =
      target ? reinterpret_cast<int (*)(Words...)>(target) : &first_call<call, side, Words...>;
  return function(words...);
}

}  // namespace

// A list of N arguments, each preceded by `type`.
#define PINION_LIST_0(type)
#define PINION_LIST_1(type) type a
#define PINION_LIST_2(type) PINION_LIST_1(type), type b
#define PINION_LIST_3(type) PINION_LIST_2(type), type c
#define PINION_LIST_4(type) PINION_LIST_3(type), type d
#define PINION_LIST_5(type) PINION_LIST_4(type), type e
#define PINION_LIST_6(type) PINION_LIST_5(type), type f
#define PINION_LIST_7(type) PINION_LIST_6(type), type g
#define PINION_LIST_8(type) PINION_LIST_7(type), type h
#define PINION_LIST_9(type) PINION_LIST_8(type), type i
#define PINION_LIST_10(type) PINION_LIST_9(type), type j
#define PINION_LIST_11(type) PINION_LIST_10(type), type k
#define PINION_LIST_12(type) PINION_LIST_11(type), type l
#define PINION_LIST_13(type) PINION_LIST_12(type), type m

#define PINION_STUB(symbol, call, side, arguments)                      \
  PINION_EXPORT int symbol(PINION_LIST_##arguments(Word)) {             \
    return jump<Call::call, &Targets::side>(PINION_LIST_##arguments()); \
  }
#define PINION_STUBS(name, arguments) \
  PINION_STUB(MPI_##name, name, mpi, arguments) PINION_STUB(PMPI_##name, name, pmpi, arguments)
#define PINION_EXTENSION_STUBS(name, arguments)      \
  PINION_STUB(MPIX_##name, X_##name, mpi, arguments) \
  PINION_STUB(PMPIX_##name, X_##name, pmpi, arguments)

PINION_MPI_CALLS(PINION_STUBS, PINION_EXTENSION_STUBS)

#define PINION_OWN_ENTRY(name, arguments)                              \
  reinterpret_cast<void*>(+[](PINION_LIST_##arguments(Word)) {         \
    return jump<Call::name, &Targets::own>(PINION_LIST_##arguments()); \
  }),
#define PINION_OWN_EXTENSION_ENTRY(name, arguments) PINION_OWN_ENTRY(X_##name, arguments)

void* own_entry(Call call) {
  const CallTable entries{PINION_MPI_CALLS(PINION_OWN_ENTRY, PINION_OWN_EXTENSION_ENTRY)};
  return entries[index_of(call)];
}

}  // namespace pinion::mpi
