// Which memory a userfaultfd watches, by the kernel's own account.
#pragma once

#include <stdint.h>
#include <sys/mman.h>

#include "harness.h"

enum { kLarge = 1 << 20 };  // So large that verbs registers it.

// The mappings with the flag `uw` in smaps: all, or with an address only the one that holds it.
static inline int watched_mappings(const void* address) {
  FILE* smaps = fopen("/proc/self/smaps", "r");
  char line[1024];
  int wanted = 0;
  int count = 0;
  CHECK(smaps != NULL);
  while (fgets(line, sizeof line, smaps)) {
    char* dash = NULL;
    const uintptr_t begin = strtoul(line, &dash, 16);
    if (*dash == '-') {
      const uintptr_t end = strtoul(dash + 1, NULL, 16);
      wanted = !address || (begin <= (uintptr_t)address && (uintptr_t)address < end);
    }
    count += wanted && strncmp(line, "VmFlags:", 8) == 0 && strstr(line, " uw");
  }
  fclose(smaps);
  return count;
}

static inline char* mapped(size_t size) {
  return mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
}

static inline char* mapped_and_sent(void) {
  char* buffer = mapped(kLarge);
  there_and_back(buffer, kLarge);
  return buffer;
}
