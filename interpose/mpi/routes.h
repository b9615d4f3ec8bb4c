// Which function a caller gets for an MPI symbol that Pinion exports. There is one rule: the
// definition that the loader would have given it without Pinion, but Pinion's in place of the
// native MPI's. So all calls of the native MPI pass through Pinion, and no call of another
// definition does.
//
// The exported stubs alone keep that rule for a program that is linked to one MPI. imports.cc keeps
// it for objects with other scopes, and dlsym.cc for look-ups at run time.
#pragma once

#include <functional>
#include <set>
#include <string>
#include <vector>

#include "base/loader/scopes.h"

namespace pinion::mpi {

// Calls no function of libc's.
bool is_exported_mpi_name(const char* name);

class Routes {
 public:
  explicit Routes(const Scopes& scopes);

  // Runs `work` as Scopes::inspect does, and then keeps loaded what its routes depend on.
  static void decide(std::vector<std::string> names,
                     const std::function<void(const Scopes&, Routes&)>& work);

  // The function that the exported stub jumps to; null where that is Pinion's own.
  void* behind_export(const char* name) const;

  bool is_native(const Definition& definition) const;

  // What takes the place of the native MPI's definition: the exported stub if that leads to Pinion,
  // so that pointers compare equal, or else `own_entry`.
  void* in_place_of_native(const char* name) const;

  // The function for a caller whose search of `global` has ended at Pinion's exported stub. Null if
  // the caller would have found no definition without Pinion, unless it sees the native MPI: Pinion
  // supplies the calls that the native MPI lacks.
  void* in_place_of_export(const Symbol& symbol, const Scope& global, const Scope& local);

 private:
  void keep(const LoadedObject* object);

  const Scopes& scopes_;
  const LoadedObject* native_;
  Scope native_objects_;  // With its dependencies.
  Scope initial_after_pinion_;
  std::set<std::string> to_keep_;
  // The path of an MPI of unknown ABI to which a caller has been bound directly.
  std::string unknown_mpi_;
};

// Pinion's function for `name`, whatever else the process defines.
void* own_entry_named(const char* name);

}  // namespace pinion::mpi
