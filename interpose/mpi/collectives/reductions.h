// The pairs of a predefined datatype and a predefined operation that Pinion reduces.
//
// MPI requires the same pair on all ranks, so they agree on who reduces. Read-only once made.
#pragma once

#include <array>
#include <vector>

#include "base/data/reduction.h"
#include "base/pointer_map.h"
#include "interpose/mpi/runtime/datatypes.h"

namespace pinion::mpi::PINION_ABI {

class Reductions {
 public:
  struct Found {
    ReduceFunction* combine = nullptr;  // Null if the native MPI must reduce.
    size_t width = 0;
  };

  // Calls the native MPI.
  explicit Reductions(Datatypes& datatypes);
  Reductions(const Reductions&) = delete;
  Reductions& operator=(const Reductions&) = delete;

  Found find(Datatype type, Op operation) const {
    const Row* row = rows_by_type_.find(key_of(type));
    for (size_t i = 0; row != nullptr && i < kOperators; ++i) {
      if (operations_[i] == operation) return {row->combines[i], row->width};
    }
    return {};
  }

 private:
  struct Row {
    Datatype type;
    size_t width;
    std::array<ReduceFunction*, kOperators> combines;
  };

  void add(Datatypes& datatypes, Datatype type, NumberKind kind);

  std::array<Op, kOperators> operations_{};  // By Operator.
  std::vector<Row> rows_;
  PointerMap<const Row> rows_by_type_;
};

// Null until MPI_Init has started the lanes. Never destroyed.
inline constinit const Reductions* reductions = nullptr;

}  // namespace pinion::mpi::PINION_ABI
