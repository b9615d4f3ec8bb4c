// Prints how many GPUs there are and the name of the first, or fails and prints why there is none.
// It needs no toolkit.

#include <dlfcn.h>
#include <stdio.h>

int main(void) {
  void* driver = dlopen("libcuda.so.1", RTLD_NOW);
  if (driver == NULL) {
    printf("no CUDA driver: %s\n", dlerror());
    return 1;
  }
  int (*start)(unsigned) = dlsym(driver, "cuInit");
  int (*get_version)(int*) = dlsym(driver, "cuDriverGetVersion");
  int (*get_device)(int*, int) = dlsym(driver, "cuDeviceGet");
  int (*get_name)(char*, int, int) = dlsym(driver, "cuDeviceGetName");
  int (*get_count)(int*) = dlsym(driver, "cuDeviceGetCount");
  int (*get_attribute)(int*, int, int) = dlsym(driver, "cuDeviceGetAttribute");
  if (!get_count || !get_attribute || !start || !get_version || !get_device || !get_name) {
    printf("libcuda.so.1 is not a CUDA driver\n");
    return 1;
  }
  char name[256] = "";
  enum { kPageableMemoryAccess = 88 };
  int device = 0, version = 0, count = 0, pageable = 0;
  int error = start(0);
  if (!error) error = get_version(&version);
  if (!error) error = get_device(&device, 0);
  if (!error) error = get_name(name, sizeof name, device);
  if (!error) error = get_count(&count);
  if (!error) error = get_attribute(&pageable, kPageableMemoryAccess, device);
  if (error) {
    printf("the CUDA driver answers with error %d\n", error);
    return 1;
  }
  printf("%d x %s, with a driver for CUDA %d.%d%s\n", count, name, version / 1000,
         version % 1000 / 10, pageable ? ", and HMM or ATS" : "");
  return 0;
}
