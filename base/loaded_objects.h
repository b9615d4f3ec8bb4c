// Finds definitions among the shared objects of the process, including those that were opened with
// RTLD_LOCAL, as Python opens its modules. None of these returns a definition of Pinion's own.
#pragma once

#include <string>

namespace pinion {

// The path of the object that holds `symbol`, or nothing.
std::string object_of(const void* symbol);

// A handle of a loaded object, which then stays loaded. Null if there is none at `path`.
void* keep_loaded(const std::string& path);

// The first definition that was loaded after Pinion, and now stays loaded. Null if there is none.
void* next_definition(const char* name);

// The definition among the dependencies of the object that holds `caller`, or null.
void* definition_for(const void* caller, const char* name);

}  // namespace pinion
