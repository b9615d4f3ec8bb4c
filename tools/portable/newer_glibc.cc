// What the portable binaries use of glibc after 2.28. BUILD.bazel has the linker send each use of
// NAME to __wrap_NAME. That calls glibc's own function where the running glibc has one, through the
// weak reference __real_NAME, and otherwise does the work in the way of 2.28.

#include <dlfcn.h>
#include <fcntl.h>
#include <link.h>
#include <pthread.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <cstdarg>
#include <cstdint>
#include <cstdio>
#include <span>

// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are types and lists.
#define PINION_NEWER(Result, name, parameters, arguments, otherwise) \
  [[gnu::weak]] Result real_##name parameters asm("__real_" #name);  \
  Result wrap_##name parameters asm("__wrap_" #name);                \
  Result wrap_##name parameters { return real_##name ? real_##name arguments : (otherwise); }

// From 2.38 the headers rename the functions that read integers, which then also accept "0b".
#define PINION_C23_STRTO(Result, name)                                            \
  Result plain_##name(const char*, char**, int) asm(#name);                       \
  PINION_NEWER(Result, __isoc23_##name, (const char* text, char** end, int base), \
               (text, end, base), plain_##name(text, end, base))

#define PINION_C23_SCANF(Source, name)                                     \
  int plain_v##name(Source, const char*, va_list) asm("__isoc99_v" #name); \
  int wrap_##name(Source, const char*, ...) asm("__wrap___isoc23_" #name); \
  int wrap_##name(Source source, const char* format, ...) {                \
    va_list rest;                                                          \
    va_start(rest, format);                                                \
    const int count = plain_v##name(source, format, rest);                 \
    va_end(rest);                                                          \
    return count;                                                          \
  }
// NOLINTEND(bugprone-macro-parentheses)

namespace pinion::portable {
namespace {

// On the 64-bit processors, the kernel's `struct stat` is glibc's.
int stat_at(int folder, const char* path, void* status, int flags) {
  return static_cast<int>(syscall(SYS_newfstatat, folder, path, status, flags));
}

int stat_of(int file, void* status) { return static_cast<int>(syscall(SYS_fstat, file, status)); }

// A condition variable waits by the wall clock, so setting that clock back prolongs the wait.
int wait_by_wall_clock(pthread_cond_t* condition, pthread_mutex_t* mutex, clockid_t clock,
                       const timespec& end) {
  constexpr long kSecond = 1'000'000'000;
  timespec now{};
  timespec wall{};
  if (clock_gettime(clock, &now) != 0) return EINVAL;
  clock_gettime(CLOCK_REALTIME, &wall);
  const long nanoseconds = kSecond + wall.tv_nsec + end.tv_nsec - now.tv_nsec;  // Positive.
  wall.tv_sec += end.tv_sec - now.tv_sec + nanoseconds / kSecond - 1;
  wall.tv_nsec = nanoseconds % kSecond;
  return pthread_cond_timedwait(condition, mutex, &wall);
}

uint32_t random_word() {
  uint32_t word = 0;
  while (getrandom(&word, sizeof word, 0) < 0 && errno == EINTR) continue;
  return word;
}

#ifdef DLFO_EH_SEGMENT_TYPE
// Gives what libgcc's unwinder reads: the unwinding tables of the object that holds the address.
int find_unwinding_tables(void* address, dl_find_object* result) {
  *result = {};
  result->dlfo_map_start = address;
  const auto examine = [](dl_phdr_info* object, size_t, void* state) {
    auto& found = *static_cast<dl_find_object*>(state);
    const uintptr_t offset = reinterpret_cast<uintptr_t>(found.dlfo_map_start) - object->dlpi_addr;
    bool holds_address = false;
    found.dlfo_eh_frame = nullptr;
    for (const auto& segment : std::span(object->dlpi_phdr, object->dlpi_phnum)) {
      if (segment.p_type == PT_LOAD && offset - segment.p_vaddr < segment.p_memsz)
        holds_address = true;
      if (segment.p_type == DLFO_EH_SEGMENT_TYPE)
        found.dlfo_eh_frame = reinterpret_cast<void*>(object->dlpi_addr + segment.p_vaddr);
    }
    return holds_address ? 1 : 0;
  };
  return dl_iterate_phdr(examine, result) != 0 ? 0 : -1;
}
#endif

}  // namespace

// NOLINTBEGIN(bugprone-reserved-identifier)
// clang-format off
PINION_NEWER(int, stat, (const char* path, void* status), (path, status),
             stat_at(AT_FDCWD, path, status, 0))
PINION_NEWER(int, stat64, (const char* path, void* status), (path, status),
             stat_at(AT_FDCWD, path, status, 0))
PINION_NEWER(int, lstat, (const char* path, void* status), (path, status),
             stat_at(AT_FDCWD, path, status, AT_SYMLINK_NOFOLLOW))
PINION_NEWER(int, fstat, (int file, void* status), (file, status), stat_of(file, status))
PINION_NEWER(int, fstat64, (int file, void* status), (file, status), stat_of(file, status))
PINION_NEWER(int, fstatat, (int folder, const char* path, void* status, int flags),
             (folder, path, status, flags), stat_at(folder, path, status, flags))
PINION_NEWER(pid_t, gettid, (), (), static_cast<pid_t>(syscall(SYS_gettid)))
PINION_NEWER(uint32_t, arc4random, (), (), random_word())
PINION_NEWER(int, pthread_cond_clockwait,
             (pthread_cond_t* condition, pthread_mutex_t* mutex, clockid_t clock,
              const timespec* end),
             (condition, mutex, clock, end), wait_by_wall_clock(condition, mutex, clock, *end))
#ifdef DLFO_EH_SEGMENT_TYPE
PINION_NEWER(int, _dl_find_object, (void* address, dl_find_object* result), (address, result),
             find_unwinding_tables(address, result))
#endif
PINION_C23_STRTO(long, strtol)
PINION_C23_STRTO(long long, strtoll)
PINION_C23_STRTO(unsigned long, strtoul)
PINION_C23_STRTO(unsigned long long, strtoull)
PINION_C23_SCANF(const char*, sscanf)
PINION_C23_SCANF(FILE*, fscanf)
// clang-format on
// NOLINTEND(bugprone-reserved-identifier)

// A variable cannot be passed on. Zero is always right: std::shared_ptr then counts atomically, as
// it does anyway once the MPI library or Pinion has started a thread.
char is_single_threaded asm("__libc_single_threaded") = 0;

}  // namespace pinion::portable
