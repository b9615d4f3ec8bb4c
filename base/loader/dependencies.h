// Which loaded object the loader took for each DT_NEEDED entry. glibc does not publish that.
#pragma once

#include <memory>
#include <vector>

#include "base/loader/loaded_objects.h"

namespace pinion {

// For each object, the indices of those that it needs.
using Dependencies = std::vector<std::vector<size_t>>;

// `objects` are all that are loaded, in their order. Call it inside `with_objects_held`.
std::shared_ptr<const Dependencies> dependencies_among(const std::vector<LoadedObject>& objects);

}  // namespace pinion
