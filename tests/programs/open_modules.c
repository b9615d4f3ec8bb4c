// Opens the builds of mock_mpi_user.c that its arguments name, each followed by the flags for
// dlopen, and has each report at once. At the end all report again. Flags of 0 close the last one.

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

static void ask(void* module) {
  printf("call %d, ", ((int (*)(void))dlsym(module, "tail_call"))());
  ((void (*)(void*))dlsym(module, "report"))(module);
}

int main(int argc, char** argv) {
  void* modules[argc];
  int count = 0;
  for (int word = 1; word + 1 < argc; word += 2) {
    const int flags = atoi(argv[word + 1]);
    if (flags == 0 && count > 0) {
      dlclose(modules[--count]);
    } else if ((modules[count] = dlopen(argv[word], flags)) != NULL) {
      ask(modules[count++]);
    } else {
      return puts(dlerror()), 1;
    }
  }
  for (int i = 0; i < count; ++i) ask(modules[i]);
  return 0;
}
