#include "base/loaded_objects.h"

#include <dlfcn.h>
#include <link.h>

#include <algorithm>
#include <vector>

namespace pinion {
namespace {

std::string own_object() { return object_of(reinterpret_cast<void*>(&own_object)); }

void* definition_in(const std::string& path, const char* name) {
  void* handle = path.empty() ? nullptr : dlopen(path.c_str(), RTLD_LAZY | RTLD_NOLOAD);
  if (handle == nullptr) return nullptr;
  void* found = dlsym(handle, name);
  dlclose(handle);
  return found != nullptr && object_of(found) != own_object() ? found : nullptr;
}

void* search_loaded_objects(const char* name) {
  std::vector<std::string> paths;
  dl_iterate_phdr(
      [](dl_phdr_info* object, size_t, void* list) {
        static_cast<std::vector<std::string>*>(list)->emplace_back(object->dlpi_name);
        return 0;
      },
      &paths);
  for (auto path = std::find(paths.begin(), paths.end(), own_object()); path != paths.end();
       ++path) {
    if (void* found = definition_in(*path, name)) return found;
  }
  return nullptr;
}

}  // namespace

std::string object_of(const void* symbol) {
  Dl_info info{};
  return symbol != nullptr && dladdr(symbol, &info) != 0 ? info.dli_fname : "";
}

void* keep_loaded(const std::string& path) {
  return path.empty() ? nullptr : dlopen(path.c_str(), RTLD_LAZY | RTLD_NOLOAD);
}

void* next_definition(const char* name) {
  void* next = dlsym(RTLD_NEXT, name);
  if (next == nullptr) next = search_loaded_objects(name);
  keep_loaded(object_of(next));
  return next;
}

void* definition_for(const void* caller, const char* name) {
  return definition_in(object_of(caller), name);
}

}  // namespace pinion
