// Numbers the modules, stacks and names of all ranks, so that equal ones merge wherever they were
// loaded.
#pragma once

#include <compare>
#include <cstdint>
#include <map>
#include <string>
#include <vector>

namespace pinion::report {

using ModuleId = uint32_t;
using StackId = uint32_t;
using NameId = uint32_t;
constexpr uint32_t kNone = 0;  // The number of the empty module, stack and name.

template <class T>
class Numbered {
 public:
  Numbered() { add({}); }
  Numbered(const Numbered&) = delete;
  Numbered& operator=(const Numbered&) = delete;

  uint32_t add(const T& value) {
    const auto [at, is_new] = numbers_.try_emplace(value, values_.size());
    if (is_new) values_.push_back(&at->first);
    return at->second;
  }
  const T& operator[](uint32_t number) const { return *values_[number]; }

 private:
  std::map<T, uint32_t> numbers_;
  std::vector<const T*> values_;
};

struct Module {
  std::string path;
  std::string build_id;
  bool is_pinion = false;

  auto operator<=>(const Module&) const = default;  // NOLINT(modernize-use-nullptr)
};

struct ReturnAddress {
  ModuleId module;
  uint64_t offset;

  auto operator<=>(const ReturnAddress&) const = default;  // NOLINT(modernize-use-nullptr)
};

struct Catalogue {
  Numbered<Module> modules;
  Numbered<std::vector<ReturnAddress>> stacks;
  Numbered<std::string> names;
};

}  // namespace pinion::report
