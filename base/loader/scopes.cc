#include "base/loader/scopes.h"

#include <dlfcn.h>

#include <algorithm>

namespace pinion {
namespace {

void add_once(Scope& scope, const LoadedObject* object) {
  if (std::find(scope.begin(), scope.end(), object) == scope.end()) scope.push_back(object);
}

}  // namespace

Definition first_definition(const Scope& scope, const Symbol& symbol) {
  for (const LoadedObject* object : scope) {
    if (void* address = object->find(symbol)) return {object, address};
  }
  return {};
}

Scope after(const LoadedObject* object, const Scope& scope) {
  const auto place = std::find(scope.begin(), scope.end(), object);
  return place == scope.end() ? Scope() : Scope(place + 1, scope.end());
}

Scope operator+(Scope first, const Scope& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

void Scopes::inspect(const std::vector<std::string>& names,
                     const std::function<void(const Scopes&)>& work) {
  Probes probes;
  for (const std::string& name : names) {
    if (void* next = real_dlsym(RTLD_NEXT, name.c_str())) {
      probes[name] = next;
    } else {
      dlerror();  // Clears the error, so that the program's dlerror does not report it.
    }
  }
  with_objects_held([&] { work(Scopes(probes)); });
}

Scopes::Scopes(const Probes& probes) {
  for_each_object([this](const LoadedObject& object) { objects_.push_back(object); });
  dependencies_ = dependencies_among(objects_);
  find_roots();
  pinion_ = holder_of(_DYNAMIC);
  for (const auto& [name, address] : probes) {
    const LoadedObject* object = holder_of(address);
    if (object == nullptr || is_initial(object)) continue;
    later_global_by_name_[name] = object;
    add_once(later_global_, object);
  }
  std::sort(later_global_.begin(), later_global_.end());
}

// A dlopen appends its object, and then the dependencies that were missing. So if no earlier object
// needs this object or a later one, this object is the one that a dlopen named.
void Scopes::find_roots() {
  size_t reach = 0;
  for (size_t index = 0; index < objects_.size(); ++index) {
    roots_.push_back(index == 0 || index > reach ? &objects_[index] : roots_.back());
    if (roots_.back() == objects_.data()) ++initial_count_;
    for (const size_t needed : (*dependencies_)[index]) reach = std::max(reach, needed);
  }
}

const LoadedObject* Scopes::holder_of(const void* address) const {
  for (const LoadedObject& object : objects_) {
    if (object.contains(address)) return &object;
  }
  return nullptr;
}

Scope Scopes::all() const {
  Scope scope;
  scope.reserve(objects_.size());
  for (const LoadedObject& object : objects_) scope.push_back(&object);
  return scope;
}

Scope Scopes::initial() const {
  Scope scope = all();
  scope.resize(initial_count_);
  return scope;
}

// An object can be made global long after it was loaded, so the order of loading is only a guess.
Scope Scopes::global(std::string_view name) const {
  Scope scope = initial();
  const auto first = later_global_by_name_.find(name);
  if (first != later_global_by_name_.end()) scope.push_back(first->second);
  for (const LoadedObject* object : later_global_) add_once(scope, object);
  return scope;
}

Scope Scopes::local(const LoadedObject* object) const {
  if (object == nullptr || is_initial(object)) return {};
  return with_dependencies(roots_[index_of(object)]);
}

Scope Scopes::with_dependencies(const LoadedObject* object) const {
  Scope scope{object};
  for (size_t done = 0; done < scope.size(); ++done) {
    for (const size_t needed : (*dependencies_)[index_of(scope[done])]) {
      add_once(scope, &objects_[needed]);
    }
  }
  return scope;
}

}  // namespace pinion
