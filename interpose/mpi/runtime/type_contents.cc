#include "interpose/mpi/runtime/type_contents.h"

namespace pinion::mpi::PINION_ABI {
namespace {

using Integers = TypeContents::Integers;

Layout::Ref vector_layout(TypeContents& contents, bool stride_in_bytes) {
  const FlatType& element = contents.members[0];
  const long long blocks = contents.count();
  const long long length = contents.count();
  const long long stride = stride_in_bytes ? contents.address() : contents.count() * element.extent;
  return Layout::repeat(Layout::repeat(element.layout, length, element.extent), blocks, stride);
}

// The indexed constructors and MPI_Type_create_struct.
Layout::Ref list_layout(TypeContents& contents, bool one_length, bool offsets_in_bytes) {
  const size_t blocks = contents.count();
  const Integers lengths = contents.several(&TypeContents::count, one_length ? 1 : blocks);
  auto layout = std::make_shared<Layout>();
  layout->reserve(blocks);
  for (size_t i = 0; i < blocks; ++i) {
    const FlatType& element = contents.members[contents.members.size() > 1 ? i : 0];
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

Layout::Ref subarray_layout(TypeContents& contents) {
  const size_t rank = contents.integer();
  const Integers sizes = contents.several(&TypeContents::count, rank);
  const Integers lengths = contents.several(&TypeContents::count, rank);
  const Integers starts = contents.several(&TypeContents::count, rank);
  std::vector<Dimension> dimensions(rank);
  for (size_t d = 0; d < rank; ++d) {
    dimensions[d] = {sizes[d], starts[d], lengths[d], sizes[d] + 1};
  }
  return array_layout(dimensions, contents.integer() == kOrderC, contents.members[0]);
}

Layout::Ref darray_layout(TypeContents& contents) {
  contents.integer();  // The number of processes follows from the grid.
  long long process = contents.integer();
  const size_t rank = contents.integer();
  const Integers sizes = contents.several(&TypeContents::count, rank);
  const Integers distributions = contents.several(&TypeContents::integer, rank);
  const Integers lengths = contents.several(&TypeContents::integer, rank);
  const Integers grid = contents.several(&TypeContents::integer, rank);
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
  return array_layout(dimensions, contents.integer() == kOrderC, contents.members[0]);
}

}  // namespace

TypeContents::TypeContents(Datatype type, const TypeEnvelope& sizes)
    : combiner(sizes.combiner),
      member_handles(sizes.types),
      integers_(sizes.integers),
      addresses_(sizes.addresses),
      large_(sizes.large_counts) {
  members.reserve(member_handles.size());
  if (large_.empty()) {
    native.Type_get_contents(type, integers_.size(), addresses_.size(), member_handles.size(),
                             integers_.data(), addresses_.data(), member_handles.data());
  } else {
    native.Type_get_contents_c(type, integers_.size(), addresses_.size(), large_.size(),
                               member_handles.size(), integers_.data(), addresses_.data(),
                               large_.data(), member_handles.data());
  }
}

Layout::Ref layout_of(TypeContents& contents) {
  switch (contents.combiner) {
    case Combiner::kDup:
    case Combiner::kResized: return contents.members[0].layout;
    case Combiner::kContiguous:
      return Layout::repeat(contents.members[0].layout, contents.count(),
                            contents.members[0].extent);
    case Combiner::kVector: return vector_layout(contents, false);
    case Combiner::kHvector: return vector_layout(contents, true);
    case Combiner::kIndexed: return list_layout(contents, false, false);
    case Combiner::kIndexedBlock: return list_layout(contents, true, false);
    case Combiner::kHindexedBlock: return list_layout(contents, true, true);
    case Combiner::kHindexed:
    case Combiner::kStruct: return list_layout(contents, false, true);
    case Combiner::kSubarray: return subarray_layout(contents);
    case Combiner::kDarray: return darray_layout(contents);
    default: return nullptr;
  }
}

}  // namespace pinion::mpi::PINION_ABI
