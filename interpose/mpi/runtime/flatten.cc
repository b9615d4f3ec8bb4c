#include "interpose/mpi/runtime/flatten.h"

#include <map>
#include <span>

#include "interpose/mpi/runtime/type_contents.h"

namespace pinion::mpi::PINION_ABI {
namespace {

struct TypeSizes {
  explicit TypeSizes(Datatype type) {
    long long lower_bound = 0;
    native.Type_size_x(type, &size);
    native.Type_get_extent_x(type, &lower_bound, &extent);
  }

  // Nothing unless the layout has the size that the native MPI gives the type.
  std::optional<FlatType> with(Layout::Ref layout, bool predefined = false) const {
    if (!layout || layout->size() != static_cast<size_t>(size)) return std::nullopt;
    return FlatType{std::move(layout), extent, predefined};
  }

  long long size = 0;
  long long extent = 0;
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

void free_member(Datatype& member) {
  if (!TypeEnvelope(member).predefined()) native.ask<Call::Type_free>(&member);
}

// Walks the tree of a type's constructors, members first.
class Flattener {
 public:
  explicit Flattener(const FindFlatType& find) : find_(find) {}
  Flattener(const Flattener&) = delete;
  Flattener& operator=(const Flattener&) = delete;

  ~Flattener() {
    for (Open& open : path_) {  // After a failure.
      for (Datatype& member : std::span(open.contents.member_handles).subspan(open.visited)) {
        free_member(member);
      }
    }
    for (Datatype& member : held_) native.ask<Call::Type_free>(&member);
  }

  std::optional<FlatType> run(Datatype type) {
    std::optional<FlatType> flat = visit(type);
    while (!path_.empty() && !failed_) {
      Open& open = path_.back();
      if (flat) open.contents.members.push_back(std::move(*flat));
      const bool has_more = open.visited < open.contents.member_handles.size();
      flat = has_more ? visit_member(open.contents.member_handles[open.visited++]) : close();
    }
    return flat;
  }

 private:
  // A derived type whose members are being flattened.
  struct Open {
    Datatype handle;
    TypeSizes sizes;
    TypeContents contents;
    size_t visited = 0;
  };

  // A long layout is kept only while another type needs it. One that has been copied into its
  // parent would otherwise stay until the end, at each level of a deep type.
  struct Seen {
    static constexpr size_t kMostPiecesToKeep = 8;

    FlatType flat;  // Without a layout that is long.
    std::weak_ptr<const Layout> layout;
  };

  std::optional<FlatType> find_seen(Datatype type) const {
    const auto seen = seen_.find(key_of(type));
    if (seen == seen_.end()) return std::nullopt;
    FlatType flat = seen->second.flat;
    flat.layout = seen->second.layout.lock();
    return flat.layout ? std::optional(std::move(flat)) : std::nullopt;
  }

  // Nothing if the type has members, and is now at the end of the path.
  std::optional<FlatType> visit(Datatype type) {
    const TypeEnvelope envelope(type);
    const TypeSizes sizes(type);
    if (sizes.size > 0 && !envelope.predefined()) {
      path_.push_back({type, sizes, TypeContents(type, envelope)});
      return std::nullopt;
    }
    return remember(type, sizes.with(sizes.size == 0 ? Layout::bytes(0) : predefined_layout(type),
                                     envelope.predefined()));
  }

  std::optional<FlatType> visit_member(Datatype member) {
    std::optional<FlatType> flat = find_seen(member);
    if (!flat) flat = find_(member);
    if (!flat) flat = visit(member);
    if (flat ? flat->predefined : failed_) return flat;
    // A copy may be large, and its handle never comes again. Any other handle stays valid until the
    // end, so that `seen_` cannot meet it as another type's.
    kCopiesMemberTypes ? void(native.ask<Call::Type_free>(&member)) : held_.push_back(member);
    return flat;
  }

  std::optional<FlatType> close() {
    Open open = std::move(path_.back());
    path_.pop_back();
    return remember(open.handle, open.sizes.with(layout_of(open.contents)));
  }

  std::optional<FlatType> remember(Datatype type, std::optional<FlatType> flat) {
    failed_ = !flat;
    if (flat && !path_.empty() && (flat->predefined || !kCopiesMemberTypes)) {
      Seen& seen = seen_[key_of(type)] = {*flat, flat->layout};
      if (flat->layout->pieces() > Seen::kMostPiecesToKeep) seen.flat.layout.reset();
    }
    return flat;
  }

  const FindFlatType& find_;
  std::vector<Open> path_;
  std::map<uint64_t, Seen> seen_;  // By handle.
  std::vector<Datatype> held_;
  bool failed_ = false;
};

}  // namespace

std::optional<FlatType> flatten(Datatype type, const FindFlatType& find) {
  if (auto known = find(type)) return known;
  return Flattener(find).run(type);
}

std::optional<FlatType> flatten_around(Datatype type, const FlatType& member) {
  const TypeSizes sizes(type);
  if (sizes.size == 0) return sizes.with(Layout::bytes(0));
  TypeContents contents(type, TypeEnvelope(type));
  for (Datatype& handle : contents.member_handles) free_member(handle);
  contents.members = {member};
  return sizes.with(layout_of(contents));
}

std::optional<FlatType> with_layout(Datatype type, Layout::Ref layout) {
  return TypeSizes(type).with(std::move(layout));
}

}  // namespace pinion::mpi::PINION_ABI
