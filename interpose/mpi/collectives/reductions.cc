#include "interpose/mpi/collectives/reductions.h"

#include <map>

#include <dlfcn.h>

#include "base/data/pair_reduction.h"
#include "interpose/mpi/abi/predefined.h"
#include "interpose/mpi/native/native.h"

namespace pinion::mpi::PINION_ABI {
namespace {

// With no operation yet. Nothing for a bad type: a native MPI that was built without Fortran
// refuses some of the predefined ones.
std::optional<Reductions::Reducer> elements_of(Datatypes& datatypes, Datatype type) {
  constexpr uintptr_t kAnywhere = kMiB;
  Buffer one;
  if (type == Datatype{}) return std::nullopt;
  const auto verdict = datatypes.describe(pointer_to(kAnywhere), 1, type, one);
  if (verdict != Datatypes::Verdict::kGood) return std::nullopt;
  Reductions::Reducer elements{one.size, datatypes.extent_of(type), one.layout};
  if (one.contiguous() &&
      (one.base != kAnywhere || std::cmp_not_equal(elements.extent, one.size))) {
    auto layout = std::make_shared<Layout>();
    layout->append(one.base - kAnywhere, Layout::bytes(one.size));
    elements.layout = std::move(layout);
  }
  return elements;
}

}  // namespace

Reductions::Reductions(Datatypes& datatypes) : operations_(kNone) {
  const NativeLibrary library = *NativeLibrary::find();
  const auto add_operation = [&](size_t place, Op operation) {
    (place == kNone ? operations_.emplace_back() : operations_[place]) = operation;
  };
#define PINION_ADD_OPERATOR(name, which, ...) \
  add_operation(static_cast<size_t>(Operator::which), predefined<Op>(library, __VA_ARGS__));
#define PINION_ADD_OTHER(name, place, ...) \
  add_operation(place, predefined<Op>(library, __VA_ARGS__));
#define PINION_ADD_NUMBERS(name, kind, ...) \
  add_numbers(datatypes, predefined<Datatype>(library, __VA_ARGS__), NumberKind::kind);
#define PINION_ADD_PAIRS(name, Value, Index, ...) \
  add_pairs<Value, Index>(datatypes, predefined<Datatype>(library, __VA_ARGS__));
  PINION_OPERATORS(PINION_ADD_OPERATOR)
  PINION_OTHER_OPERATORS(PINION_ADD_OTHER)
  PINION_NUMBER_TYPES(PINION_ADD_NUMBERS)
  PINION_PAIR_TYPES(PINION_ADD_PAIRS)
#undef PINION_ADD_OPERATOR
#undef PINION_ADD_OTHER
#undef PINION_ADD_NUMBERS
#undef PINION_ADD_PAIRS
  dlerror();  // Failed look-ups are not the program's to hear of.
  for (const Row& row : rows_) rows_by_type_.insert(key_of(row.type), &row);
}

Reductions::Row& Reductions::add_row(Datatype type) {
  Row& row = rows_.emplace_back();
  row.type = type;
  return row;
}

void Reductions::add_numbers(Datatypes& datatypes, Datatype type, NumberKind kind) {
  auto reducer = elements_of(datatypes, type);
  if (!reducer) return;
  Row& row = add_row(type);
  for (size_t i = 0; i < kOperators; ++i) {
    reducer->vectorized = find_reduction(static_cast<Operator>(i), kind, reducer->width);
    reducer->arithmetic = Arithmetic::of(static_cast<Operator>(i), kind, reducer->width);
    if (reducer->vectorized) row.reducers[i] = *reducer;
  }
}

// Fortran's default kinds may have other sizes than usual. Those pairs stay with the native MPI.
template <class Value, class Index>
void Reductions::add_pairs(Datatypes& datatypes, Datatype type) {
  auto reducer = elements_of(datatypes, type);
  if (!reducer || reducer->extent != sizeof(ValueAndIndex<Value, Index>)) return;
  Row& row = add_row(type);
  reducer->apply = reduce_pairs<Value, Index, false>;
  row.reducers[kMinLoc] = *reducer;
  reducer->apply = reduce_pairs<Value, Index, true>;
  row.reducers[kMaxLoc] = *reducer;
}

std::optional<Reductions::Reducer> users_reducer(Datatypes& datatypes, Datatype type,
                                                 Op operation) {
  auto reducer = elements_of(datatypes, type);
  int commutes = 0;
  if (!reducer || native.Op_commutative(operation, &commutes) != kSuccess) return std::nullopt;
  reducer->commutes = commutes != 0;
  reducer->apply = [type, operation](uintptr_t left, uintptr_t right, size_t count) {
    native.ask<Call::Reduce_local>(left, right, static_cast<int>(count), type, operation);
  };
  return reducer;
}

const char* name_of_operation(Op operation) {
  static const std::map<uint64_t, const char*> names = {
#define PINION_NAMED(name, kind, ...) \
  {key_of(predefined<Op>(*native.library, __VA_ARGS__)), "MPI_" #name},
      PINION_OPERATORS(PINION_NAMED) PINION_OTHER_OPERATORS(PINION_NAMED)
#undef PINION_NAMED
  };
  const auto found = names.find(key_of(operation));
  return found == names.end() ? "a user's operation" : found->second;
}

}  // namespace pinion::mpi::PINION_ABI
