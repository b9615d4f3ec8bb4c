// The lists of objects in which the loader looks for a symbol, which differ from caller to caller.
//
// glibc does not publish them, so they are worked out from the order of loading and DT_NEEDED. An
// object sees the global scope, which is the program with all that came with it and all that was
// opened with RTLD_GLOBAL; and its local scope, which is the object whose dlopen brought it in,
// with that one's dependencies.
#pragma once

#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "base/loader/dependencies.h"

namespace pinion {

using Scope = std::vector<const LoadedObject*>;

struct Definition {
  const LoadedObject* object = nullptr;
  void* address = nullptr;
};

Definition first_definition(const Scope& scope, const Symbol& symbol);

// What follows `object` in `scope`.
Scope after(const LoadedObject* object, const Scope& scope);

Scope operator+(Scope first, const Scope& second);

class Scopes {
 public:
  // Runs `work` as `with_objects_held` does. glibc does not tell which objects were opened with
  // RTLD_GLOBAL, so an object counts as global if Pinion's dlsym(RTLD_NEXT) finds one of `names` in
  // it.
  static void inspect(const std::vector<std::string>& names,
                      const std::function<void(const Scopes&)>& work);

  const LoadedObject* pinion() const { return pinion_; }
  const LoadedObject* holder_of(const void* address) const;  // Or null.
  // Whether the object was loaded with the program, and so is global, and never unloaded.
  bool is_initial(const LoadedObject* object) const { return index_of(object) < initial_count_; }

  Scope all() const;
  Scope initial() const;
  Scope global(std::string_view name) const;      // In the order that holds for `name`.
  Scope local(const LoadedObject* object) const;  // Empty for an initial object, and for null.
  Scope with_dependencies(const LoadedObject* object) const;  // What dlsym sees in its handle.

 private:
  using Probes = std::map<std::string_view, const void*>;

  explicit Scopes(const Probes& probes);
  void find_roots();
  size_t index_of(const LoadedObject* object) const { return object - objects_.data(); }

  std::vector<LoadedObject> objects_;
  std::shared_ptr<const Dependencies> dependencies_;
  Scope roots_;  // For each object, the one whose dlopen brought it in.
  size_t initial_count_ = 0;
  const LoadedObject* pinion_ = nullptr;
  std::map<std::string_view, const LoadedObject*> later_global_by_name_;
  Scope later_global_;
};

}  // namespace pinion
