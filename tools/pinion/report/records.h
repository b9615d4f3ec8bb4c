// Cuts a trace file into records, in constant memory. It trusts no size that the file gives.
#pragma once

#include <cstring>
#include <functional>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "base/result.h"
#include "trace/format.h"

namespace pinion::report {

// Fills the space with the file's next bytes, unless it ends first, and says how many those are.
using Source = std::function<Result<size_t>(std::span<char> space)>;

// From a file's first bytes.
Result<trace::FileHeader> parse_header(std::string_view start);

// Takes a T off the front of `bytes`, if they are enough.
template <class T>
std::optional<T> take(std::string_view& bytes) {
  if (bytes.size() < sizeof(T)) return std::nullopt;
  T value;
  std::memcpy(&value, bytes.data(), sizeof(T));
  bytes.remove_prefix(sizeof(T));
  return value;
}

class Records {
 public:
  explicit Records(Source source);

  // Comes first.
  Result<trace::FileHeader> header();

  struct Record {
    trace::Kind kind;
    std::string_view bytes;  // All of it. Valid until the next call.
    uint64_t offset;
  };
  // None at the end of the data, or where `failure` says why no more can be read.
  std::optional<Record> next();
  const std::optional<Failure>& failure() const { return failure_; }

 private:
  // Whether so many bytes are at hand.
  bool fetch(size_t size);
  void skip(size_t size);

  Source source_;
  std::vector<char> buffer_;
  std::string_view unread_;
  uint64_t offset_ = 0;
  std::optional<Failure> failure_;
};

}  // namespace pinion::report
