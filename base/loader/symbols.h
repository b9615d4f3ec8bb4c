// Looks functions up in a library that was opened at run time.
#pragma once

#include <dlfcn.h>

namespace pinion {

// The base of a table of functions, whose members are declared with the macros below.
struct Symbols {
  template <class Function>
  Function* find(const char* name) const {
    return reinterpret_cast<Function*>(dlsym(library, name));
  }

  template <class Function>
  Function* require(const char* name) {
    auto* function = find<Function>(name);
    if (function == nullptr) missing = name;
    return function;
  }

  void* library;
  const char* missing = nullptr;  // The name of a required function that the library lacks.
};

// NOLINTBEGIN(bugprone-macro-parentheses)
#define PINION_REQUIRED(member, name) decltype(&name) member = require<decltype(name)>(#name)
#define PINION_OPTIONAL(member, name) decltype(&name) member = find<decltype(name)>(#name)
// NOLINTEND(bugprone-macro-parentheses)

}  // namespace pinion
