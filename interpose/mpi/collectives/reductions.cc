#include "interpose/mpi/collectives/reductions.h"

#include <dlfcn.h>

#include "interpose/mpi/abi/predefined.h"

namespace pinion::mpi::PINION_ABI {

Reductions::Reductions(Datatypes& datatypes) {
  const NativeLibrary library = *NativeLibrary::find();
#define PINION_ADD_OPERATOR(name, which, symbol, value) \
  operations_[static_cast<size_t>(Operator::which)] = predefined<Op>(library, symbol, value);
#define PINION_ADD_TYPE(name, kind, symbol, value) \
  add(datatypes, predefined<Datatype>(library, symbol, value), NumberKind::kind);
  PINION_OPERATORS(PINION_ADD_OPERATOR)
  PINION_NUMBER_TYPES(PINION_ADD_TYPE)
#undef PINION_ADD_OPERATOR
#undef PINION_ADD_TYPE
  dlerror();  // Failed look-ups are not the program's to hear of.
  for (const Row& row : rows_) rows_by_type_.insert(key_of(row.type), &row);
}

// A native MPI that was built without Fortran refuses some of the types.
void Reductions::add(Datatypes& datatypes, Datatype type, NumberKind kind) {
  Buffer one;
  if (type == Datatype{} || datatypes.describe(&one, 1, type, one) != Datatypes::Verdict::kGood) {
    return;
  }
  Row& row = rows_.emplace_back(Row{type, one.size, {}});
  for (size_t i = 0; i < kOperators; ++i) {
    row.combines[i] = find_reduction(static_cast<Operator>(i), kind, row.width);
  }
}

}  // namespace pinion::mpi::PINION_ABI
