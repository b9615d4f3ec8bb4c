#include "base/system.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include <csignal>

namespace pinion {

uint64_t random_number() {
  uint64_t number = 0;
  if (getrandom(&number, sizeof number, GRND_NONBLOCK) == sizeof number) return number;
  return Clock::now().time_since_epoch().count() * getpid() ^ address_of(&number);
}

// The link count of /proc/self/task is 2, plus one for each thread.
bool has_one_thread() {
  struct stat status {};
  return stat("/proc/self/task", &status) == 0 && status.st_nlink == 3;
}

std::string read_short_file(const std::string& path) {
  const Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  std::string text(page_size(), '\0');
  text.resize(std::max<ssize_t>(read(file.get(), text.data(), text.size()), 0));
  return text;
}

std::byte* raw_map(size_t size) {
  const long start = syscall(SYS_mmap, nullptr, size, long{PROT_READ | PROT_WRITE},
                             long{MAP_PRIVATE | MAP_ANONYMOUS}, -1L, 0L);
  return start == -1 ? nullptr : pointer_to(start);
}

void raw_unmap(Range pages) { syscall(SYS_munmap, pages.begin, pages.size()); }

Mapping::Mapping(size_t size, int flags, int fd) {
  void* start = mmap(nullptr, size, PROT_READ | PROT_WRITE, flags, fd, 0);
  if (start != MAP_FAILED) memory_ = {static_cast<std::byte*>(start), Unmap{size}};
}

Mapping Mapping::anonymous(size_t size) { return {size, MAP_PRIVATE | MAP_ANONYMOUS, -1}; }

Mapping Mapping::sparse(size_t size) {
  return {size, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1};
}

Mapping Mapping::shared(const Descriptor& file, size_t size) {
  return {size, MAP_SHARED, file.get()};
}

void Mapping::Unmap::operator()(std::byte* start) const { munmap(start, size); }

Thread::Thread(const char* name, std::function<void()> body) : body_(std::move(body)) {
  sigset_t all;
  sigset_t before;
  pthread_sigmask(SIG_SETMASK, nullptr, &before);
  sigfillset(&all);
  // The kernel kills a process whose thread faults with the signal blocked. The program may have a
  // handler that opens protected pages, as garbage collectors and checkpointers do.
  for (const int fault : {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGTRAP, SIGSYS}) {
    if (sigismember(&before, fault) == 0) sigdelset(&all, fault);
  }
  pthread_sigmask(SIG_SETMASK, &all, nullptr);
  const auto run = [](void* self) -> void* {
    static_cast<Thread*>(self)->body_();
    return nullptr;
  };
  started_ = pthread_create(&thread_, nullptr, run, this) == 0;
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
  if (started_) pthread_setname_np(thread_, name);
}

Thread::~Thread() {
  if (started_) pthread_join(thread_, nullptr);
}

}  // namespace pinion
