// Calls that are the host's alone, and may wait for another rank. They pass through Pinion only so
// that it knows that the program is waiting: see transport/pace.h.

#include "interpose/mpi/logic/implement.h"
#include "interpose/mpi/logic/invocation.h"

namespace pinion::mpi::PINION_ABI {
namespace {

template <Call... calls>
void set_all(CallTable& table) {
  (set_shape<calls, no_buffers>(table), ...);
}

}  // namespace

void implement_blocking_calls(CallTable& table) {
  using enum Call;
  set_all<Intercomm_create, Intercomm_merge, Win_allocate, Win_allocate_shared, Win_create_dynamic,
          Win_free, Win_lock, Win_start, Win_wait, File_open, File_close, File_sync, File_set_size,
          File_set_view>(table);
}

}  // namespace pinion::mpi::PINION_ABI
