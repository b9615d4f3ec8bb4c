#include "base/loader/dependencies.h"

#include <sys/stat.h>

#include <map>
#include <optional>

namespace pinion {
namespace {

using Objects = std::vector<LoadedObject>;

std::optional<std::pair<dev_t, ino_t>> identity_of(const std::string& path) {
  struct stat file {};
  if (stat(path.c_str(), &file) != 0) return std::nullopt;
  return std::pair(file.st_dev, file.st_ino);
}

// The folders in which the loader looks for what `object` needs.
std::vector<std::string> search_path_of(const LoadedObject& object) {
  link_map* handle = _r_debug.r_map;
  while (handle != nullptr && handle->l_ld != object.some_address()) handle = handle->l_next;
  Dl_serinfo sizes{};
  if (handle == nullptr || dlinfo(handle, RTLD_DI_SERINFOSIZE, &sizes) != 0) return {};
  std::vector<Dl_serinfo> room(sizes.dls_size / sizeof sizes + 1, sizes);
  if (dlinfo(handle, RTLD_DI_SERINFO, room.data()) != 0) return {};
  std::vector<std::string> folders;
  const Dl_serpath* entries = room.front().dls_serpath;
  for (unsigned i = 0; i < sizes.dls_cnt; ++i) folders.emplace_back(entries[i].dls_name);
  return folders;
}

// For a needed name that matches no loaded object. The loader has then followed a link to a file
// that it had loaded already, so this compares devices and inodes.
std::optional<size_t> find_by_file(const Objects& objects, const LoadedObject& needing,
                                   const std::string& name) {
  auto wanted = name.find('/') == std::string::npos ? std::nullopt : identity_of(name);
  for (const std::string& folder : search_path_of(needing)) {
    if (!wanted) wanted = identity_of(std::string(folder).append("/").append(name));
  }
  for (size_t index = 0; wanted && index < objects.size(); ++index) {
    if (identity_of(objects[index].path()) == wanted) return index;
  }
  return std::nullopt;
}

// The loader takes the first object that has the needed name as its soname or its path, or that it
// has found under that name before.
Dependencies work_out(const Objects& objects) {
  const auto file_name = [](const std::string& path) { return path.substr(path.rfind('/') + 1); };
  std::map<std::string, size_t> by_name;
  for (size_t index = 0; index < objects.size(); ++index) {
    if (const char* soname = objects[index].soname()) by_name.emplace(soname, index);
    by_name.emplace(objects[index].path(), index);
  }
  for (size_t index = 0; index < objects.size(); ++index) {
    by_name.emplace(file_name(objects[index].path()), index);
  }
  Dependencies all;
  for (const LoadedObject& object : objects) {
    std::vector<size_t>& needed = all.emplace_back();
    object.for_each_needed([&](const char* name) {
      auto found = by_name.find(name);
      if (found == by_name.end()) found = by_name.find(file_name(name));  // As after $ORIGIN/.
      if (found != by_name.end()) {
        needed.push_back(found->second);
      } else if (const auto index = find_by_file(objects, object, name)) {
        by_name.emplace(name, *index);
        needed.push_back(*index);
      }
    });
  }
  return all;
}

}  // namespace

// The result is cached in static variables, which the loader's lock (held by the caller) protects.
std::shared_ptr<const Dependencies> dependencies_among(const Objects& objects) {
  static constinit std::shared_ptr<const Dependencies>* known = nullptr;
  static constinit uint64_t added_then = 0;
  if (known == nullptr) known = new std::shared_ptr<const Dependencies>;
  const uint64_t added = objects_added();
  if (*known == nullptr || added != added_then || (*known)->size() != objects.size()) {
    *known = std::make_shared<const Dependencies>(work_out(objects));
    added_then = added;
  }
  return *known;
}

}  // namespace pinion
