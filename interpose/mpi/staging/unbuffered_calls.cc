// Calls that are the native MPI's alone, and in which it may advance or wait for another rank. They
// pass through Pinion only for the sake of progress: see native_call.h.

#include "interpose/mpi/setup/implement.h"
#include "interpose/mpi/staging/staged_call.h"

namespace pinion::mpi::PINION_ABI {
namespace {

template <Call... calls>
void set_all(CallTable& table) {
  (set_shape<calls, no_buffers>(table), ...);
}

void displacement_unit(Invocation& call) { call.count(1); }

}  // namespace

void implement_blocking_calls(CallTable& table) {
  using enum Call;
  set_all<Ibarrier, Intercomm_create, Intercomm_create_from_groups, Intercomm_merge,
          Comm_create_from_group, Comm_set_info, Comm_accept, Comm_connect, Comm_join, Comm_spawn,
          Comm_spawn_multiple>(table);
  set_shape<Win_allocate, displacement_unit>(table);
  set_shape<Win_allocate_shared, displacement_unit>(table);
  set_all<Win_create_dynamic, Win_free, Win_set_info, Win_lock, Win_lock_all, Win_post, Win_start,
          Win_wait, Win_test, Win_sync>(table);
  set_all<File_open, File_close, File_sync, File_set_size, File_preallocate, File_set_view,
          File_set_info, File_set_atomicity, File_seek_shared>(table);
}

}  // namespace pinion::mpi::PINION_ABI
