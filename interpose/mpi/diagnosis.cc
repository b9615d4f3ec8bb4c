// For `pinion doctor`, since the hooks can be proved only from inside the preloaded library.

#include <unistd.h>

#include <cstdio>

#include "cache/host_watcher.h"
#include "interpose/export.h"

// Writes what the statistics would say of the witnesses. Not for a process that uses MPI.
PINION_EXPORT void pinion_prove_witnesses(char* sentence, size_t size) {
  pinion::cache::Pool pool;
  const pinion::Options options = pinion::parse_options(environ).options;
  const pinion::cache::HostWatcher watcher(pool, options.dereg, options.userfaultfd);
  snprintf(sentence, size, "%s", watcher.describe().c_str());
}
