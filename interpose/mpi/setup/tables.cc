#include "interpose/mpi/setup/tables.h"

#include "check/checking.h"
#include "interpose/mpi/collectives/reductions.h"
#include "interpose/mpi/p2p/attached_buffers.h"
#include "interpose/mpi/p2p/matched_messages.h"
#include "interpose/mpi/requests/request_table.h"
#include "interpose/mpi/staging/epochs.h"

namespace pinion::mpi::PINION_ABI {

void make_tables() {
  requests.renew();
  matched_messages.renew();
  attached_buffers.renew();
  epochs.renew();
}

void start_world_tables() {
  requests->free_spare_handles();  // They are a session's, which may end first.
  if (!check::is_running()) requests->make_completed_send();  // The checks tell sends by handle.
  reductions = new Reductions(runtime->datatypes);
}

void release_native_objects(Runtime& ending, Comm successor) {
  requests->free_spare_handles();
  if (ending.model == Runtime::Model::kWorld) {
    requests->free_completed_send();
    matched_messages->free_spare_handles();
  }
  ending.release_native_objects(successor);
}

void delete_runtime(Runtime* ending, bool is_last) {
  if (ending) ending->progress_threads.reset();  // They may work on what the tables hold.
  if (ending && ending->model == Runtime::Model::kWorld) matched_messages.renew();
  if (is_last) {
    native.frees_requests = !native.finalized;
    make_tables();
    native.frees_requests = true;
  }
  delete ending;
}

}  // namespace pinion::mpi::PINION_ABI
