// Makes each command pass the preload and the PINION_ variables on, by its own options.
//
// What the user sets for the ranks in those options wins, with the preload merged in.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "tools/pinion/preload.h"
#include "tools/pinion/run/command_line.h"

namespace pinion::run {

// The variables that a command starts with.
class Environment {
 public:
  // This process's, which must have the preload.
  explicit Environment(const Preload& preload);

  // Follows `env` with these options, and mends them where they would lose the preload.
  void pass_env(std::vector<Option>& options);

  void pass_open_mpi(const std::string& launcher, std::vector<Group>& groups) const;
  void pass_hydra(std::vector<Group>& groups) const;
  void pass_slurm(std::vector<Group>& groups) const;

 private:
  using Values = std::map<std::string, std::string>;

  // Those that the ranks must get.
  Values wanted() const;
  std::string value_of(const std::string& name) const;

  // Merges the preload into NAME=VALUE. A bare NAME stays.
  void merge(std::string& setting) const;
  // The same for each setting of a list, which then names all that is wanted.
  std::string completed(const std::string& list, const std::string& separator) const;
  bool pass_open_mpi_list(const std::string& launcher, std::vector<Group>& groups) const;

  const Preload& preload_;
  Values values_;
};

}  // namespace pinion::run
