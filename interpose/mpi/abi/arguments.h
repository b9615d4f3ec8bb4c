// Typed arguments. A signature is a struct whose fields are a call's parameters, in their order:
//
//   struct Bcast { Data data; Count count; Datatype type; int root; Comm comm; };
//
// `read` fills one from the machine words that the call got. The same struct serves the call and
// its large-count form, and a field may be a struct of several parameters.
#pragma once

#include <utility>

#include "interpose/mpi/abi/calls.h"

namespace pinion::mpi {

using Words = std::array<Word, kMostArguments>;

// A buffer. Here and below, `at` is its place among the words, for those who replace it.
struct Data {
  uintptr_t address;
  size_t at;
};

// An int, or in a large-count form an MPI_Count.
struct Count {
  long long value;
};

// An array of those.
struct Counts {
  long long operator[](size_t i) const {
    return wide ? static_cast<const long long*>(start)[i] : static_cast<const int*>(start)[i];
  }

  const void* start;
  bool wide;
  size_t at;
};

// A pointer to one, which the call updates.
struct Position {
  long long value() const { return variable ? Counts{variable, wide, at}[0] : -1; }

  void* variable;
  bool wide;
  size_t at;
};

// A signature with one more parameter, such as the status or the request.
template <class Signature, class Result>
struct Returning : Signature {
  Result* result;
};

class ArgumentReader {
 public:
  constexpr ArgumentReader(const Words& words, bool large) : words_(words), large_(large) {}

  template <class T>
  [[gnu::always_inline]] constexpr T next() {
    const size_t at = at_;
    if constexpr (std::is_same_v<T, Data>) {
      return {next<uintptr_t>(), at};
    } else if constexpr (std::is_same_v<T, Count>) {
      return {large_ ? next<long long>() : next<int>()};
    } else if constexpr (std::is_same_v<T, Counts> || std::is_same_v<T, Position>) {
      return {next<void*>(), large_, at};
    } else if constexpr (std::is_class_v<T>) {
      return next_struct<T>();
    } else {
      ++at_;
      return std::is_constant_evaluated() ? T{} : word_as<T>(words_[at]);
    }
  }

  constexpr size_t words_read() const { return at_; }

 private:
  // Becomes the next argument, of whichever type the field has.
  struct Field {
    template <class T>
    [[gnu::always_inline]] constexpr operator T() const {  // NOLINT(google-explicit-constructor)
      return reader->next<T>();
    }
    ArgumentReader* reader;
  };

  // Adds one Field after another until `T` takes no more. Braces convert them from left to right.
  template <class T, class... Fields>
  [[gnu::always_inline]] constexpr T next_struct(Fields... fields) {
    if constexpr (requires { T{fields..., Field{}}; }) {
      return next_struct<T>(fields..., Field{this});
    } else {
      return T{fields...};
    }
  }

  const Words& words_;
  const bool large_;
  size_t at_ = 0;
};

template <class Signature>
constexpr size_t kParametersOf = [] {
  const Words words{};
  ArgumentReader reader(words, false);
  reader.next<Signature>();
  return reader.words_read();
}();

// For any form of a call that begins with these parameters.
template <class Signature>
Signature read(Call call, const Words& words) {
  return ArgumentReader(words, is_large_form(call)).next<Signature>();
}

// For a call that has just these.
template <class Signature, Call call>
[[gnu::always_inline]] inline Signature read(const Words& words) {
  static_assert(kParametersOf<Signature> == kCalls[index_of(call)].arguments);
  constexpr bool kLarge = is_large_form(call);
  return ArgumentReader(words, kLarge).next<Signature>();
}

// For a function that is not inlined. GCC would keep `words` itself in memory on every way through
// the caller, but builds such a copy only on this one.
template <Call call>
[[gnu::always_inline]] inline Words copy_of(const Words& words) {
  return [&]<size_t... each>(std::index_sequence<each...>) __attribute__((always_inline)) {
    return Words{words[each]...};
  }
  (std::make_index_sequence<kCalls[index_of(call)].arguments>());
}

// Enters `function` into the table. If it is inlined, the words stay in their registers.
template <Call call, int (*function)(const Words&)>
void set(CallTable& table) {
  [&]<size_t... each>(std::index_sequence<each...>) {
    struct Entry {
      static int run(WordAt<each>... words) { return function({words...}); }
    };
    set<call>(table, Entry::run);
  }
  (std::make_index_sequence<kCalls[index_of(call)].arguments>());
}

// The same, with all that `function` calls inlined too. For the calls that start a small message.
template <Call call, int (*function)(const Words&)>
void set_inlined(CallTable& table) {
  [&]<size_t... each>(std::index_sequence<each...>) {
    struct Entry {
      [[gnu::flatten]] static int run(WordAt<each>... words) { return function({words...}); }
    };
    set<call>(table, Entry::run);
  }
  (std::make_index_sequence<kCalls[index_of(call)].arguments>());
}

}  // namespace pinion::mpi
