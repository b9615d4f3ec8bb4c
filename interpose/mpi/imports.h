// Corrects the loader's binding of an object's MPI symbols where it breaks the rule of routes.h:
//
// - A module with a serial stand-in for MPI, or with a second MPI, finds Pinion's stubs first,
//   since a preload is global. Its imports are bound to its own definitions again.
// - A module that was opened with RTLD_DEEPBIND finds the native MPI first. Its imports are bound
//   to Pinion, and so are dlsym and dlvsym, which it would take from glibc.
//
// Only addresses that the loader has written are replaced, and no code. In a process that has
// neither kind of module nothing is written.
#pragma once

#include <link.h>

#include "base/loader/loaded_objects.h"

namespace pinion::mpi {

// Corrects the imports of the object that holds `address`. This happens by itself before an
// object's constructors run.
void route_imports_of(const void* address);

// Call it before a look-up in a handle from dlopen. It corrects the imports of that object if it
// did not call Pinion's __gmon_start__ when it was loaded.
void route_imports_behind(const link_map* handle);

// Whether the object searches its local scope before the global one, as under RTLD_DEEPBIND.
bool binds_deeply(const ElfImage& object);

}  // namespace pinion::mpi
