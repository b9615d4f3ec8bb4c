// The library that belongs to this command, and the variables that make the loader preload it.
#pragma once

#include <string>
#include <string_view>

#include "tools/pinion/children.h"

namespace pinion {

class Preload {
 public:
  // Looks beside the command's real file, so a tree may be moved or linked to.
  static Result<Preload> find();

  const std::string& library() const { return library_; }

  // LD_PRELOAD. As that cannot hold a path with a space, LD_LIBRARY_PATH may carry the folder.
  Words variables() const;

  // `value` with what the variable `name` needs for the preload. Nothing else in it is lost.
  std::string merged(std::string_view name, const std::string& value) const;

  // Merges it into this process's environment.
  void apply() const;

 private:
  explicit Preload(std::string library) : library_(std::move(library)) {}
  bool needs_search_path() const { return library_.find(' ') != std::string::npos; }

  std::string library_;
};

}  // namespace pinion
