// A library for ways.h to load: memory that goes with it, and a munmap that its loader binds.

#include <sys/mman.h>

char plugin_memory[1 << 20];

int plugin_munmap(void* start, size_t size) { return munmap(start, size); }
