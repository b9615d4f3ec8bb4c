// How one datatype was made, and the layout that follows from that and its members' layouts.
#pragma once

#include <vector>

#include "interpose/mpi/native/native.h"
#include "interpose/mpi/runtime/flatten.h"

namespace pinion::mpi::PINION_ABI {

// What MPI_Type_get_envelope says.
struct TypeEnvelope {
  explicit TypeEnvelope(Datatype type) {
    int kind = 0;
    if (native.Type_get_envelope_c) {
      native.Type_get_envelope_c(type, &integers, &addresses, &large_counts, &types, &kind);
    } else {
      std::array<int, 3> counts{};
      native.Type_get_envelope(type, &counts[0], &counts[1], &counts[2], &kind);
      integers = counts[0];
      addresses = counts[1];
      types = counts[2];
    }
    combiner = combiner_of(kind);
  }

  bool predefined() const {
    return combiner == Combiner::kNamed || combiner == Combiner::kF90Real ||
           combiner == Combiner::kF90Complex || combiner == Combiner::kF90Integer ||
           combiner == Combiner::kValueIndex;
  }

  Combiner combiner;
  long long integers = 0;
  long long addresses = 0;
  long long large_counts = 0;
  long long types = 0;
};

// The arguments of a derived type's constructor, to be read in the order of its parameters. A
// large-count constructor keeps its counts and addresses in a third array.
class TypeContents {
 public:
  using Integers = std::vector<long long>;

  TypeContents(Datatype type, const TypeEnvelope& sizes);

  long long integer() { return integers_[next_integer_++]; }
  long long count() { return large_.empty() ? integer() : large_[next_large_++]; }
  long long address() {
    return large_.empty() ? addresses_[next_address_++] : large_[next_large_++];
  }

  Integers several(long long (TypeContents::*next)(), size_t how_many) {
    Integers numbers(how_many);
    for (long long& number : numbers) number = (this->*next)();
    return numbers;
  }

  Combiner combiner;
  std::vector<Datatype> member_handles;  // The caller must free those that are not predefined.
  std::vector<FlatType> members;         // The caller adds one for each handle.

 private:
  std::vector<int> integers_;
  std::vector<Aint> addresses_;
  Integers large_;
  size_t next_integer_ = 0;
  size_t next_address_ = 0;
  size_t next_large_ = 0;
};

// Null if Pinion does not know the constructor.
Layout::Ref layout_of(TypeContents& contents);

}  // namespace pinion::mpi::PINION_ABI
