// Prints the library in which dlsym finds munmap, as a patcher that is linked into the program
// does.

#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

int main(void) {
  void* const handles[] = {RTLD_NEXT, RTLD_DEFAULT};
  for (int i = 0; i < 2; ++i) {
    Dl_info object;
    if (dladdr(dlsym(handles[i], "munmap"), &object) == 0) return 1;
    puts(strrchr(object.dli_fname, '/') + 1);
  }
  return 0;
}
