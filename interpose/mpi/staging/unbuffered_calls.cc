// Calls that are the native MPI's alone, and in which it may advance or wait for another rank. They
// pass through Pinion only for the sake of progress: see native_call.h.

#include "interpose/mpi/abi/implement.h"
#include "interpose/mpi/staging/staged_call.h"

namespace pinion::mpi::PINION_ABI {
namespace {

template <Call... calls>
void set_all(CallTable& table) {
  (set_forwarded<calls, NoBuffers>(table), ...);
}

struct WinAllocate {
  Aint size;
  Count displacement_unit;
  Info hints;
  Comm comm;
  void* base;
  Win* window;

  void describe(CallBuffers& buffers) const { buffers.use(displacement_unit); }
};

}  // namespace

void implement_unbuffered_calls(CallTable& table) {
  using enum Call;
  set_all<Intercomm_create, Intercomm_create_from_groups, Intercomm_merge, Comm_create_from_group,
          Comm_set_info, Comm_accept, Comm_connect, Comm_join, Comm_spawn, Comm_spawn_multiple>(
      table);
  set_forwarded<Win_allocate, WinAllocate>(table);
  set_forwarded<Win_allocate_shared, WinAllocate>(table);
  set_all<Win_create_dynamic, Win_free, Win_set_info, Win_lock, Win_lock_all, Win_post, Win_start,
          Win_wait, Win_test, Win_sync>(table);
  set_all<File_open, File_close, File_sync, File_set_size, File_preallocate, File_set_view,
          File_set_info, File_set_atomicity, File_seek_shared>(table);
}

}  // namespace pinion::mpi::PINION_ABI
