// The life of the tables that the folders below keep. They belong to the process, since a session's
// requests may outlast the runtime that they began under.
#pragma once

#include "interpose/mpi/runtime/runtime.h"

namespace pinion::mpi::PINION_ABI {

// Before the first call.
void make_tables();

// Once the runtime that has lanes is the current one.
void start_world_tables();

// As Runtime::release_native_objects, and for the tables too.
void release_native_objects(Runtime& ending, Comm successor = native.world);

// After `ending` has been released and replaced. If it was the last, the tables are emptied.
void delete_runtime(Runtime* ending, bool is_last);

}  // namespace pinion::mpi::PINION_ABI
