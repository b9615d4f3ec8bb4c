// What the arguments of one call mean on this rank: which buffers it reads and writes, and which
// counts matter.
//
// A signature (abi/arguments.h) says so in its `describe(CallBuffers&)`. Staging, the narrowing of
// large counts, the trace and the checks all work from that.
#pragma once

#include <span>
#include <variant>

#include "interpose/mpi/native/native.h"
#include "interpose/mpi/staging/bounce_buffers.h"

namespace pinion::mpi::PINION_ABI {

inline bool is_in_place(Data data) { return data.address == kInPlace; }

// Runs of parameters that many signatures have.
struct Elements {
  Data data;
  Count count;
  Datatype type;
};

struct Blocks {
  Data data;
  Counts counts;
  Counts displacements;
  Datatype type;
};

// The displacements are in bytes. They are Counts, or in the neighbourhood calls `const Aint*`.
template <class Displacements>
struct TypedBlocks {
  Data data;
  Counts counts;
  Displacements displacements;
  const Datatype* types;
};

// Those that a buffer has a block for.
struct Peers {
  int number;
  std::vector<int> ranks{};  // If some may be MPI_PROC_NULL, whose blocks are left alone.
};

// Of a send or a receive.
struct MessageArguments {
  int rank;
  int tag;
  Comm comm;
};

struct BufferArgument {
  // The first that has bytes, and all of them. Nothing if there are none, or for a bad argument,
  // which the native MPI will report. Both need a runtime.
  std::optional<Buffer> first_block() const;
  std::optional<Buffer> all_blocks() const;

  Flow flow{};
  Data data{};
  long long count = 0;  // Of each block, unless there are `counts`.
  Datatype type{};      // Likewise, unless there are `types`.
  ptrdiff_t offset = 0;
  Peers peers{1};
  Counts counts{};
  Counts displacements{};
  const Datatype* types = nullptr;
  std::optional<MessageArguments> message{};

 private:
  std::optional<Buffer> block(int i) const;
};

class CallBuffers {
 public:
  struct Target {
    Win window;
    int rank;
  };

  // These pass over MPI_IN_PLACE.
  void add(Flow flow, Data data, long long count, Datatype type, ptrdiff_t offset = 0);
  void add(Flow flow, const Elements& elements, int times = 1) {
    add(flow, elements.data, use(elements.count) * times, elements.type);
  }
  void add_message(Flow flow, const Elements& elements, std::optional<MessageArguments> message);
  void add_blocks(Flow flow, const Elements& each, Peers peers);
  void add_blocks(Flow flow, const Blocks& blocks, Peers peers);
  void add_blocks(Flow flow, const TypedBlocks<Counts>& blocks, Peers peers);
  void add_blocks(Flow flow, const TypedBlocks<const Aint*>& blocks, Peers peers);

  // Every count that matters on this rank must pass through one of these, or of those above. The
  // others may hold anything.
  long long use(Count count) {
    counts_fit_int = counts_fit_int && std::in_range<int>(count.value);
    return count.value;
  }
  void use(const Counts& counts, size_t length) {
    if (counts.wide && counts.start) wide_arrays.emplace_back(counts, length);
  }
  long long use(const Position& place) {
    if (place.wide && place.variable) wide_position = place;
    return use(Count{place.value()});
  }

  std::span<const BufferArgument> all() const { return {buffers_.data(), size_}; }

  // Whose handler gets an error, and whose epoch it is.
  std::variant<Comm, File, Target> owner = native.world;
  int partitions = 0;

  bool counts_fit_int = true;
  std::vector<std::pair<Counts, size_t>> wide_arrays;  // With their lengths.
  std::optional<Position> wide_position;

 private:
  void add(BufferArgument buffer);
  void add_typed_blocks(Flow flow, const TypedBlocks<Counts>& blocks, Peers peers);

  std::array<BufferArgument, 3> buffers_;
  size_t size_ = 0;
};

// When a call is done with its buffers.
enum class Completion {
  kReturn,
  kRequest,     // That is its last argument.
  kPersistent,  // Likewise, each time that it is started.
  kEpoch,       // At a later call on the window or file.
  kRequestOrEpoch,
};

struct CallSpec {
  void (*describe)(Call call, const Words& words, CallBuffers& buffers);
  Completion completion;
  bool is_point_to_point;
};

// By call. `describe` is null for one that has no signature.
inline constinit std::array<CallSpec, kCalls.size()> call_specs{};

template <class Signature>
void describe_as(Call call, const Words& words, CallBuffers& buffers) {
  read<Signature>(call, words).describe(buffers);
}

}  // namespace pinion::mpi::PINION_ABI
