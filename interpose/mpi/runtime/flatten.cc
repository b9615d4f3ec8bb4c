#include "interpose/mpi/runtime/flatten.h"

#include <vector>

#include "interpose/mpi/native/native.h"

namespace pinion::mpi::PINION_ABI {
namespace {

using Integers = std::vector<long long>;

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
    combiner = static_cast<Combiner>(kind);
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

// The arguments of a type's constructor, to be read in the order of its parameters. A large-count
// constructor keeps its counts and addresses in a third array.
class Contents {
 public:
  Contents(Datatype type, const TypeEnvelope& sizes)
      : integers_(sizes.integers), addresses_(sizes.addresses), large_(sizes.large_counts) {
    std::vector<Datatype> types(sizes.types);
    if (large_.empty()) {
      native.Type_get_contents(type, integers_.size(), addresses_.size(), types.size(),
                               integers_.data(), addresses_.data(), types.data());
    } else {
      native.Type_get_contents_c(type, integers_.size(), addresses_.size(), large_.size(),
                                 types.size(), integers_.data(), addresses_.data(), large_.data(),
                                 types.data());
    }
    for (size_t i = 0; i < types.size(); ++i) {
      const bool repeated = i > 0 && types[i] == types[i - 1];
      auto element = repeated ? std::optional(elements.back()) : flatten(types[i]);
      if (!element) break;
      elements.push_back(*element);
    }
    complete = elements.size() == types.size();
    for (size_t i = 0; i < types.size(); ++i) {
      const bool predefined =
          complete ? elements[i].predefined : TypeEnvelope(types[i]).predefined();
      if (!predefined) native.Type_free(&types[i]);
    }
  }

  long long integer() { return integers_[next_integer_++]; }
  long long count() { return large_.empty() ? integer() : large_[next_large_++]; }
  long long address() {
    return large_.empty() ? addresses_[next_address_++] : large_[next_large_++];
  }

  Integers several(long long (Contents::*next)(), size_t how_many) {
    Integers numbers(how_many);
    for (long long& number : numbers) number = (this->*next)();
    return numbers;
  }

  std::vector<FlatType> elements;
  bool complete = false;

 private:
  std::vector<int> integers_;
  std::vector<Aint> addresses_;
  Integers large_;
  size_t next_integer_ = 0;
  size_t next_address_ = 0;
  size_t next_large_ = 0;
};

// Only MPI_SHORT_INT has a hole, before the int that ends it.
Layout::Ref predefined_layout(Datatype type) {
  long long size = 0;
  long long start = 0;
  long long span = 0;
  native.Type_size_x(type, &size);
  native.Type_get_true_extent_x(type, &start, &span);
  if (size == 0 || span <= size) return Layout::bytes(size);
  auto layout = std::make_shared<Layout>();
  layout->append(0, Layout::bytes(size - sizeof(int)));
  layout->append(span - sizeof(int), Layout::bytes(sizeof(int)));
  return layout;
}

Layout::Ref vector_layout(Contents& contents, bool stride_in_bytes) {
  const FlatType& element = contents.elements[0];
  const long long blocks = contents.count();
  const long long length = contents.count();
  const long long stride = stride_in_bytes ? contents.address() : contents.count() * element.extent;
  return Layout::repeat(Layout::repeat(element.layout, length, element.extent), blocks, stride);
}

// The indexed constructors and MPI_Type_create_struct.
Layout::Ref list_layout(Contents& contents, bool one_length, bool offsets_in_bytes) {
  const size_t blocks = contents.count();
  const Integers lengths = contents.several(&Contents::count, one_length ? 1 : blocks);
  auto layout = std::make_shared<Layout>();
  for (size_t i = 0; i < blocks; ++i) {
    const FlatType& element = contents.elements[contents.elements.size() > 1 ? i : 0];
    const long long offset =
        offsets_in_bytes ? contents.address() : contents.count() * element.extent;
    layout->append(offset, element.layout, lengths[one_length ? 0 : i], element.extent);
  }
  return layout;
}

// The indices that a rank has of one dimension: runs of `length` from `start`, `period` apart.
struct Dimension {
  long long size;
  long long start;
  long long length;
  long long period;
};

Layout::Ref array_layout(std::vector<Dimension> dimensions, bool c_order, const FlatType& element) {
  if (c_order) std::reverse(dimensions.begin(), dimensions.end());
  Layout::Ref inner = element.layout;
  ptrdiff_t stride = element.extent;
  for (const auto& [size, start, length, period] : dimensions) {
    const long long whole = start + length <= size ? (size - start - length) / period + 1 : 0;
    const long long rest = start + whole * period;
    auto layout = std::make_shared<Layout>();
    layout->append(start * stride, Layout::repeat(inner, length, stride), whole, period * stride);
    if (rest < size) layout->append(rest * stride, inner, size - rest, stride);
    inner = layout;
    stride *= size;
  }
  return inner;
}

Layout::Ref subarray_layout(Contents& contents) {
  const size_t rank = contents.integer();
  const Integers sizes = contents.several(&Contents::count, rank);
  const Integers lengths = contents.several(&Contents::count, rank);
  const Integers starts = contents.several(&Contents::count, rank);
  std::vector<Dimension> dimensions(rank);
  for (size_t d = 0; d < rank; ++d) {
    dimensions[d] = {sizes[d], starts[d], lengths[d], sizes[d] + 1};
  }
  return array_layout(dimensions, contents.integer() == kOrderC, contents.elements[0]);
}

Layout::Ref darray_layout(Contents& contents) {
  contents.integer();  // The number of processes follows from the grid.
  long long process = contents.integer();
  const size_t rank = contents.integer();
  const Integers sizes = contents.several(&Contents::count, rank);
  const Integers distributions = contents.several(&Contents::integer, rank);
  const Integers lengths = contents.several(&Contents::integer, rank);
  const Integers grid = contents.several(&Contents::integer, rank);
  std::vector<Dimension> dimensions(rank);
  for (size_t d = rank; d-- > 0; process /= grid[d]) {  // The grid is in C order, always.
    long long length = lengths[d];
    if (distributions[d] == kDistributeNone || length == kDefaultDistribution) {
      const bool one_block =
          distributions[d] == kDistributeBlock || distributions[d] == kDistributeNone;
      length = one_block ? std::max((sizes[d] + grid[d] - 1) / grid[d], 1LL) : 1;
    }
    dimensions[d] = {sizes[d], process % grid[d] * length, length, grid[d] * length};
  }
  return array_layout(dimensions, contents.integer() == kOrderC, contents.elements[0]);
}

Layout::Ref derived_layout(Contents& contents, Combiner combiner) {
  if (!contents.complete) return nullptr;
  switch (combiner) {
    case Combiner::kDup:
    case Combiner::kResized: return contents.elements[0].layout;
    case Combiner::kContiguous:
      return Layout::repeat(contents.elements[0].layout, contents.count(),
                            contents.elements[0].extent);
    case Combiner::kVector: return vector_layout(contents, false);
    case Combiner::kHvectorInteger:
    case Combiner::kHvector: return vector_layout(contents, true);
    case Combiner::kIndexed: return list_layout(contents, false, false);
    case Combiner::kIndexedBlock: return list_layout(contents, true, false);
    case Combiner::kHindexedBlock: return list_layout(contents, true, true);
    case Combiner::kHindexedInteger:
    case Combiner::kHindexed:
    case Combiner::kStructInteger:
    case Combiner::kStruct: return list_layout(contents, false, true);
    case Combiner::kSubarray: return subarray_layout(contents);
    case Combiner::kDarray: return darray_layout(contents);
    default: return nullptr;
  }
}

}  // namespace

std::optional<FlatType> flatten(Datatype type) {
  const TypeEnvelope envelope(type);
  long long size = 0;
  long long lower_bound = 0;
  long long extent = 0;
  native.Type_size_x(type, &size);
  native.Type_get_extent_x(type, &lower_bound, &extent);
  Layout::Ref layout;
  if (size == 0 || envelope.predefined()) {
    layout = size == 0 ? Layout::bytes(0) : predefined_layout(type);
  } else {
    Contents contents(type, envelope);
    layout = derived_layout(contents, envelope.combiner);
  }
  if (!layout || layout->size() != static_cast<size_t>(size)) return std::nullopt;
  return FlatType{std::move(layout), extent, envelope.predefined()};
}

}  // namespace pinion::mpi::PINION_ABI
