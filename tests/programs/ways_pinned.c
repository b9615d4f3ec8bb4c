// One of the ways, against io_uring's pins.

#define _GNU_SOURCE
#include "pinned.h"
#include "ways.h"

static void use(char* buffer) {
  static char plain[kSize];
  use_with(buffer, plain, kSize);
}

int main(int argc, char** argv) {
  const struct Case cases[] = {WAYS(CASE){NULL, NULL}};
  return run_case(argv[1], cases);
}
