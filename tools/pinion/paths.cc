#include "tools/pinion/paths.h"

#include <glob.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <climits>
#include <cstdlib>

namespace pinion {
namespace {

bool is_executable_file(const std::string& path) {
  struct stat status {};
  return stat(path.c_str(), &status) == 0 && S_ISREG(status.st_mode) &&
         access(path.c_str(), X_OK) == 0;
}

}  // namespace

Words split(std::string_view list, std::string_view separators) {
  Words pieces;
  while (!list.empty()) {
    const size_t length = std::min(list.find_first_of(separators), list.size());
    if (length > 0) pieces.emplace_back(list.substr(0, length));
    list.remove_prefix(std::min(length + 1, list.size()));
  }
  return pieces;
}

std::string joined(const Words& words, std::string_view separator) {
  std::string list;
  for (const std::string& word : words) list.append(&word == words.data() ? "" : separator) += word;
  return list;
}

std::string variable(const char* name) {
  const char* value = std::getenv(name);
  return value ? value : "";
}

std::string_view file_name(std::string_view path) { return path.substr(path.rfind('/') + 1); }

std::string folder_of(const std::string& path) {
  const size_t slash = path.rfind('/');
  return slash == std::string::npos ? "." : path.substr(0, std::max<size_t>(slash, 1));
}

std::optional<std::string> real_path(const std::string& path) {
  std::array<char, PATH_MAX> resolved{};
  if (realpath(path.c_str(), resolved.data()) == nullptr) return std::nullopt;
  return resolved.data();
}

Words matching_paths(const std::string& pattern) {
  glob_t found{};
  glob(pattern.c_str(), 0, nullptr, &found);
  Words paths(found.gl_pathv, found.gl_pathv + found.gl_pathc);
  globfree(&found);
  return paths;
}

std::optional<std::string> find_executable(const std::string& word) {
  if (word.find('/') != std::string::npos) {
    return is_executable_file(word) ? std::optional(word) : std::nullopt;
  }
  for (std::string path : split(variable("PATH"), ":")) {
    if (is_executable_file(path.append("/").append(word))) return path;
  }
  return std::nullopt;
}

}  // namespace pinion
