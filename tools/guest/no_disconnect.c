// A preload that keeps MPICH 4.0 from hanging in MPI_Finalize on UCX's TCP transport. There a
// disconnect waits for an answer from the peer, which gives none once it has gone on to the
// launcher's barrier. The endpoints are still closed, with their worker, after that barrier.

#include <stddef.h>

void* ucp_disconnect_nb(void* endpoint) {
  (void)endpoint;
  return NULL;  // Done at once.
}
