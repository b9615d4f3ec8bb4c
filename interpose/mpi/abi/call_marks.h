// What a call leaves behind on its thread, for the profile.
#pragma once

namespace pinion::mpi {

// Set whenever Pinion passes a call of the program's on to the native MPI.
inline constinit thread_local bool entered_native = false;

}  // namespace pinion::mpi
