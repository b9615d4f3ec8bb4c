// A preload that makes Pinion take the ranks of one machine for those of several nodes: it gives
// Pinion, and only Pinion, the boot id that NODE names. NODES has a digit for each rank instead,
// and with RANKS_PER_NODE the ranks fill the nodes in their order.

#define _GNU_SOURCE

#include <dlfcn.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

static int own_node(void) {
  const char* node = getenv("NODE");
  const char* each = getenv("RANKS_PER_NODE");
  const char* rank = getenv("OMPI_COMM_WORLD_RANK");
  if (!rank) rank = getenv("PMI_RANK");
  const char* digits = getenv("NODES");
  if (node || !rank) return node ? atoi(node) : 0;
  return digits ? digits[atoi(rank)] - '0' : each ? atoi(rank) / atoi(each) : 0;
}

// The library, or the command.
static int is_pinions(const char* path) {
  return strcmp(basename(path), "libpinion.so") == 0 || strcmp(basename(path), "pinion") == 0;
}

// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name)
int open(const char* path, int flags, ...) {
  Dl_info caller;
  if (strcmp(path, "/proc/sys/kernel/random/boot_id") == 0 &&
      dladdr(__builtin_return_address(0), &caller) && is_pinions(caller.dli_fname)) {
    const int file = memfd_create("boot_id", MFD_CLOEXEC);
    dprintf(file, "node %d\n", own_node());
    lseek(file, 0, SEEK_SET);
    return file;
  }
  va_list rest;
  va_start(rest, flags);
  const int has_mode = (flags & O_CREAT) != 0 || (flags & O_TMPFILE) == O_TMPFILE;
  const mode_t mode = has_mode ? va_arg(rest, mode_t) : 0;
  va_end(rest);
  return (int)syscall(SYS_openat, AT_FDCWD, path, flags, mode);
}
