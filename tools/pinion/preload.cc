#include "tools/pinion/preload.h"

#include <algorithm>
#include <cstdlib>

#include "base/log.h"
#include "tools/pinion/paths.h"

namespace pinion {
namespace {

constexpr const char* kLibraryName = "libpinion.so";

}  // namespace

Result<Preload> Preload::find() {
  const auto self = real_path("/proc/self/exe");
  if (!self) return Failure::from_errno("/proc/self/exe");
  const std::string prefix = folder_of(folder_of(*self));
  for (const std::string& folder : {prefix + "/lib", folder_of(prefix) /* bazel-bin */}) {
    const Preload preload(folder + "/" + kLibraryName);
    if (!real_path(preload.library_)) continue;
    if (folder.find_first_of(preload.needs_search_path() ? ":;" : ":") == std::string::npos) {
      return preload;
    }
    return Failure{"the loader cannot preload from " + printable(folder) +
                   "; move Pinion to a path without a colon or semicolon"};
  }
  return Failure{"there is no " + printable(prefix) + "/lib/" + kLibraryName +
                 "; keep the installed tree together, and link to the command in place of a copy"};
}

Words Preload::variables() const {
  return needs_search_path() ? Words{"LD_PRELOAD", "LD_LIBRARY_PATH"} : Words{"LD_PRELOAD"};
}

std::string Preload::merged(std::string_view name, const std::string& value) const {
  if (name == "LD_LIBRARY_PATH" && needs_search_path()) {
    std::string folder = folder_of(library_);
    if (value.empty()) return folder;
    return (value + ":").starts_with(folder + ":") ? value : folder + ":" + value;
  }
  if (name != "LD_PRELOAD") return value;
  // It comes first, where its hooks see most. But a process must not get two, so it takes the
  // place of one that the user has named.
  Words libraries = split(value, ": ");
  const auto is_pinion = [](const std::string& path) { return file_name(path) == kLibraryName; };
  const size_t named = std::ranges::find_if(libraries, is_pinion) - libraries.begin();
  const size_t place = named < libraries.size() ? named : 0;
  std::erase_if(libraries, is_pinion);
  libraries.insert(libraries.begin() + place, needs_search_path() ? kLibraryName : library_);
  return joined(libraries, ":");
}

void Preload::apply() const {
  for (const std::string& name : variables()) {
    setenv(name.c_str(), merged(name, variable(name.c_str())).c_str(), 1);
  }
}

}  // namespace pinion
