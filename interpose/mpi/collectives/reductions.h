// The pairs of a datatype and an operation that Pinion reduces.
//
// MPI requires the same pair on all ranks, so they agree on who reduces. Read-only once made.
#pragma once

#include <array>
#include <vector>

#include "base/pointer_map.h"
#include "interpose/mpi/runtime/datatypes.h"
#include "transport/collectives/reducer.h"

namespace pinion::mpi::PINION_ABI {

class Reductions {
 public:
  using Reducer = transport::collectives::Reducer;

  // Calls the native MPI.
  explicit Reductions(Datatypes& datatypes);
  Reductions(const Reductions&) = delete;
  Reductions& operator=(const Reductions&) = delete;

  // For a predefined operation. Null if the native MPI must reduce.
  const Reducer* find(Datatype type, Op operation) const {
    const Row* row = rows_by_type_.find(key_of(type));
    for (size_t i = 0; row != nullptr && i < row->reducers.size(); ++i) {
      if (operations_[i] == operation)
        return row->reducers[i].width > 0 ? &row->reducers[i] : nullptr;
    }
    return nullptr;
  }

  bool is_users(Op operation) const {
    return operation != Op{} && std::ranges::count(operations_, operation) == 0;
  }

 private:
  // Places in `operations_`, after those of Operator.
  enum Place : size_t { kMinLoc = kOperators, kMaxLoc, kNone };

  struct Row {
    Datatype type;
    std::array<Reducer, kNone> reducers;  // The width of one that is not defined is 0.
  };

  Row& add_row(Datatype type);
  void add_numbers(Datatypes& datatypes, Datatype type, NumberKind kind);
  template <class Value, class Index>
  void add_pairs(Datatypes& datatypes, Datatype type);

  std::vector<Op> operations_;
  std::vector<Row> rows_;
  PointerMap<const Row> rows_by_type_;
};

// Null until MPI_Init has started the lanes. Never destroyed.
inline constinit const Reductions* reductions = nullptr;

// For a user's operation, which the native MPI applies. Nothing for a bad datatype.
std::optional<Reductions::Reducer> users_reducer(Datatypes& datatypes, Datatype type, Op operation);

// As in "MPI_SUM". All of the program's own have one name.
const char* name_of_operation(Op operation);

}  // namespace pinion::mpi::PINION_ABI
