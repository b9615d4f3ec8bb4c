#include "check/signature.h"

#include <algorithm>

#include "base/range.h"

namespace pinion::check {
namespace {

// A polynomial hash of a sequence, so that one of any length takes a few steps to repeat.
struct Polynomial {
  static Polynomial of(BasicType type) {
    constexpr uint64_t kBase = 0x9e3779b97f4a7c15;
    return {scramble(type.kind << 8 | type.size), kBase};
  }

  Polynomial then(Polynomial next) const {
    return {sum * next.scale + next.sum, scale * next.scale};
  }

  Polynomial times(uint64_t count) const {
    Polynomial result;
    for (Polynomial power = *this; count > 0; count /= 2, power = power.then(power)) {
      if (count % 2 != 0) result = result.then(power);
    }
    return result;
  }

  uint64_t sum = 0;
  uint64_t scale = 1;
};

std::optional<BasicType::Kind> kind_of(std::string_view name) {
  const auto has = [name](auto... words) { return ((name.find(words) != name.npos) || ...); };
  if (has("CHAR", "INT8_T", "INTEGER1") && !has("INTEGER16")) return BasicType::kCharacter;
  if (has("BOOL", "LOGICAL")) return BasicType::kLogical;
  if (has("FLOAT", "DOUBLE", "REAL", "COMPLEX")) return BasicType::kReal;
  if (has("UNSIGNED", "UINT")) return BasicType::kUnsigned;
  if (has("INT", "SHORT", "LONG", "COUNT", "OFFSET")) return BasicType::kSigned;
  return std::nullopt;
}

}  // namespace

std::string BasicType::describe() const {
  constexpr std::array kNames = {"",
                                 "characters",
                                 "integers",
                                 "unsigned integers",
                                 "floating-point numbers",
                                 "logical values"};
  return std::to_string(size) + "-byte " + kNames[kind];
}

std::string Fingerprint::describe() const {
  return (is_mixed ? "a mix of types that starts with " : "") + first.describe();
}

std::optional<Signature> Signature::of(std::string_view name, size_t size) {
  const bool has_index = name.ends_with("_INT") && name != "MPI_INT" && name != "MPI_LONG_LONG_INT";
  const auto kind = kind_of(name);
  if (!name.starts_with("MPI_") || !kind || size == 0 || size > UINT8_MAX) return std::nullopt;
  const size_t parts =
      (name.starts_with("MPI_2") ? size_t{2} : 1) * (name.find("COMPLEX") != name.npos ? 2 : 1);
  Signature made;
  made.append(
      {{*kind, static_cast<uint8_t>((size - (has_index ? sizeof(int) : 0)) / parts)}, parts});
  if (has_index) made.append({{BasicType::kSigned, sizeof(int)}, 1});
  return made;
}

void Signature::append(Run run) {
  period_ += run.count * run.type.size;
  if (!runs_.empty() && runs_.back().type == run.type) {
    runs_.back().count += run.count;
  } else {
    runs_.push_back(run);
  }
}

bool Signature::append(const Signature& member, uint64_t bytes) {
  constexpr size_t kMostRuns = 1024;
  if (bytes == 0) return true;
  if (member.runs_.size() == 1) {
    append({member.runs_[0].type, bytes / member.runs_[0].type.size});
    return runs_.size() <= kMostRuns;
  }
  for (uint64_t left = bytes / member.period_; left > 0 && runs_.size() <= kMostRuns; --left) {
    for (const Run run : member.runs_) append(run);
  }
  return runs_.size() <= kMostRuns;
}

Fingerprint Signature::of_first(uint64_t bytes) const {
  if (bytes == 0 || period_ == 0) return {};
  Polynomial period;
  Polynomial rest;
  uint64_t left = bytes % period_;
  bool has_ended = false;
  for (const Run run : runs_) {
    period = period.then(Polynomial::of(run.type).times(run.count));
    const uint64_t count = has_ended ? 0 : std::min(run.count, left / run.type.size);
    rest = rest.then(Polynomial::of(run.type).times(count));
    left -= count * run.type.size;
    has_ended |= count < run.count;
  }
  const Run first = runs_.front();
  return {period.times(bytes / period_).then(rest).sum + left, first.type,
          runs_.size() > 1 && bytes > first.count * first.type.size};
}

}  // namespace pinion::check
