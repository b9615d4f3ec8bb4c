// One call that takes buffers and that the native MPI or a Performer performs.
//
// Two things can stand between such a call and the native MPI: a buffer in device memory, which
// gets a shadow, and a large-count form that the native MPI lacks, whose counts are narrowed. Both
// need to know what the arguments mean. The call's `Shape` tells, by reading the counts and naming
// the buffers that are significant on this rank.
#pragma once

#include <cstring>
#include <list>
#include <span>

#include "interpose/mpi/native/arguments.h"
#include "interpose/mpi/runtime/runtime.h"
#include "interpose/mpi/staging/bounce_buffers.h"

namespace pinion::mpi::PINION_ABI {

class Invocation;
using Shape = void(Invocation&);

// When the native MPI is done with the buffers.
enum class Completion {
  kReturn,
  kRequest,     // Its last argument.
  kPersistent,  // Likewise, each time that it is started.
  kEpoch,       // At a later call on the window or file.
  kRequestOrEpoch,
};

struct Recipe {
  Call call;
  Shape* shape;
  Completion ending;
  Performer* performer;
};

// By call, for those that have a shape.
inline constinit std::array<Recipe, kCalls.size()> recipes{};

class Invocation {
 public:
  // A buffer with a block for each peer. After the counts come the displacements and the datatype;
  // equal blocks have one count and the datatype.
  struct Blocks {
    enum Form { kEqual, kOneType, kOwnTypes, kOwnTypesAndAddresses };

    int number;
    size_t counts_at;
    Form form = kOneType;
    const int* peers = nullptr;  // If some may be MPI_PROC_NULL, whose blocks are left alone.
  };

  static int run(const Recipe& recipe, std::span<const Word> words);

  // The call's buffers, wherever they are. It does not perform the call.
  using Listing = std::vector<std::pair<Flow, Buffer>>;
  static Listing list(const Recipe& recipe, std::span<const Word> words);

  template <class T>
  T get(size_t at) const {
    return word_as<T>(words_[at]);
  }
  bool is_in_place(size_t at) const { return words_[at] == kInPlace; }

  // These must read every argument that is wider in the large-count form.
  long long count(size_t at);
  Numbers numbers(size_t at, size_t how_many);
  long long position(size_t at);  // Through a pointer, which the call updates.

  // Returns its bytes of data, where staging is in question.
  long long buffer(Flow flow, size_t at, long long count, Datatype type, ptrdiff_t offset = 0);
  // For a buffer that is followed by its count, of which it holds `times` as many, and its type.
  void buffer(Flow flow, size_t at, int times = 1) {
    buffer(flow, at, count(at + 1) * times, get<Datatype>(at + 2));
  }
  void buffer(Flow flow, size_t at, const Blocks& blocks);

  void divide(int partitions) {
    if (bounce_buffers_) bounce_buffers_->divide(partitions);
  }

  // Whose handler gets an error, and whose epoch it is.
  void belongs_to(Comm comm) { comm_ = comm; }
  void belongs_to(File file) { file_ = file; }
  void belongs_to(Win window, int target) {
    window_ = window;
    target_ = target;
  }

 private:
  Invocation(const Recipe& recipe, std::span<const Word> words);
  bool describe(Buffer& buffer, uintptr_t data, long long count, Datatype type) const;
  void stage(Flow flow, size_t at, Buffer buffer, const cache::MemoryType& type);
  int perform(Performer* performer);
  int end(Completion ending);
  int raise(int error) const;

  Words words_{};
  const size_t last_;
  const bool large_;
  const bool narrowing_;
  bool staging_;
  Listing* listing_ = nullptr;  // Gets the buffers, which are then not staged.
  const Call given_call_;
  const Call target_call_;
  int error_ = kSuccess;
  std::shared_ptr<BounceBuffers> bounce_buffers_;

  std::list<std::vector<int>> narrowed_;
  long long* wide_position_ = nullptr;
  int position_ = 0;

  Comm comm_ = native.world;
  std::optional<Win> window_;
  int target_ = 0;
  File file_ = nullptr;
};

inline void no_buffers(Invocation&) {}

inline bool has_freed_receives() { return runtime && runtime->requests.has_freed_receives(); }
[[gnu::always_inline]] inline bool may_need_staging() {
  return runtime != nullptr && !runtime->driver.absent() && runtime->driver.gpu() != nullptr;
}

// Runs a call of the native MPI's that completes the operations of a window or a file, on `target`
// or on all targets.
template <class Object, class Synchronize>
int end_epoch(Call call, Object object, std::optional<int> target, Synchronize synchronize) {
  if (runtime == nullptr || runtime->epochs.empty()) return synchronize();
  int error = kSuccess;
  const auto failure = runtime->epochs.complete(
      key_of(object), target, [&] { return (error = synchronize()) == kSuccess; });
  return failure ? raise_error(call, object, error_for(*failure)) : error;
}

template <Call call, Shape* shape, Completion ending, Performer* performer,
          class = std::make_index_sequence<kCalls[index_of(call)].arguments>>
struct Entry;

template <Call call, Shape* shape, Completion ending, Performer* performer, size_t... each>
struct Entry<call, shape, ending, performer, std::index_sequence<each...>> {
  static int run(WordAt<each>... words) {
    if (!native.has(call) || may_need_staging() || has_freed_receives()) {
      return Invocation::run({call, shape, ending, performer}, std::array{words...});
    }
    if constexpr (performer != kByNative) {
      constexpr bool kLarge = is_large_form(call);
      if (const auto error = performer(call, kLarge, {words...})) return *error;
    }
    return native.run<call>(words...);
  }
};

// Enters a call into the table, with its large-count form if it has one.
template <Call call, Shape* shape, Completion ending = Completion::kReturn,
          Performer* performer = kByNative>
void set_shape(CallTable& table) {
  set<call>(table, Entry<call, shape, ending, performer>::run);
  recipes[index_of(call)] = {call, shape, ending, performer};
  if constexpr (has_large_form(call)) set_shape<large_form(call), shape, ending, performer>(table);
}

}  // namespace pinion::mpi::PINION_ABI
