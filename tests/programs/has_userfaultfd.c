// Succeeds if this machine allows the system call, whatever Pinion's own proof says.

#include <linux/userfaultfd.h>
#include <sys/syscall.h>
#include <unistd.h>

int main(void) { return syscall(SYS_userfaultfd, UFFD_USER_MODE_ONLY) < 0; }
