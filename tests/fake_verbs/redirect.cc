// Makes Pinion find a device, and load the double that lies beside it in place of libibverbs.

#include <dlfcn.h>

#include <cstring>
#include <string>

// NOLINTBEGIN(bugprone-reserved-identifier)
extern "C" {

int __real_access(const char* path, int mode);
void* __real_dlopen(const char* path, int flags);

int __wrap_access(const char* path, int mode) {
  return std::strcmp(path, "/dev/infiniband") == 0 ? 0 : __real_access(path, mode);
}

void* __wrap_dlopen(const char* path, int flags) {
  Dl_info self{};
  if (path == nullptr || std::strcmp(path, "libibverbs.so.1") != 0 ||
      dladdr(reinterpret_cast<void*>(&__wrap_dlopen), &self) == 0) {
    return __real_dlopen(path, flags);
  }
  std::string beside = self.dli_fname;
  beside.erase(beside.rfind('/') + 1);
  return __real_dlopen((beside + "libfake_verbs.so").c_str(), flags);
}
}
// NOLINTEND(bugprone-reserved-identifier)
