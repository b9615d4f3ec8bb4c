// A value, or the reason why there is none, in words fit for the user.
#pragma once

#include <cerrno>
#include <cstring>
#include <optional>
#include <string>
#include <utility>

namespace pinion {

struct Failure {
  std::string reason;

  bool operator==(const Failure&) const = default;

  // "what: the text of errno".
  static Failure from_errno(const char* what) {
    const int error = errno;
    return {std::string(what) + ": " + std::strerror(error)};
  }
};

template <class T>
class [[nodiscard]] Result {
 public:
  Result(T value) : value_(std::move(value)) {}
  Result(Failure failure) : failure_(std::move(failure)) {}

  explicit operator bool() const { return value_.has_value(); }
  T& operator*() { return *value_; }
  const T& operator*() const { return *value_; }
  T* operator->() { return &*value_; }
  const Failure& failure() const { return failure_; }

 private:
  std::optional<T> value_;
  Failure failure_;
};

}  // namespace pinion
