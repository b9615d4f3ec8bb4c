// Numbers of Linux's interface that the headers of RHEL 8 and 9 lack. They are the same on every
// processor that Pinion supports. An older kernel refuses them, with EINVAL or ENOSYS.
#pragma once

#include <sys/mman.h>
#include <sys/syscall.h>

#ifndef SYS_pidfd_open  // Linux 5.3.
#define SYS_pidfd_open 434
#endif

#ifndef MADV_POPULATE_READ  // Linux 5.14.
#define MADV_POPULATE_READ 22
#define MADV_POPULATE_WRITE 23
#endif

#ifndef MADV_COLLAPSE  // Linux 6.1.
#define MADV_COLLAPSE 25
#endif
