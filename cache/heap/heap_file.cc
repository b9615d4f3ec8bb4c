#include "cache/heap/heap_file.h"

#include <fcntl.h>
#include <sched.h>
#include <sys/mount.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include <array>
#include <csignal>
#include <cstdlib>

namespace pinion::cache::heap {
namespace {

bool has_chosen(const char* setting, const std::string& choice) {
  const std::string choices =
      read_short_file(std::string("/sys/kernel/mm/transparent_hugepage/") + setting);
  return choices.find("[" + choice + "]") != std::string::npos;
}

HugePages huge_pages_of_malloc() {
  if (has_chosen("enabled", "always")) return HugePages::kAlways;
  if (!has_chosen("enabled", "madvise")) return HugePages::kNever;
  const char* tunables = std::getenv("GLIBC_TUNABLES");
  const bool glibc_advises = tunables && std::strstr(tunables, "glibc.malloc.hugetlb=1");
  return glibc_advises ? HugePages::kAlways : HugePages::kWhereAdvised;
}

// A memfd gets no huge pages by default, but a file on a tmpfs that was mounted for them does. Any
// user may mount one, in a user namespace. So a child does that, which shares this process's memory
// and descriptors, and ends at once. Its mount is seen by no one else, and only the file outlives
// it.
class TmpfsMaker {
 public:
  Descriptor make() {
    const Mapping stack = Mapping::anonymous(256 * kKiB);
    if (!stack) return Descriptor();
    sigset_t all;
    sigset_t before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    // With no exit signal, the program's SIGCHLD handler and its `wait` do not notice the child.
    const pid_t child =
        clone([](void* self) { return static_cast<TmpfsMaker*>(self)->in_child(); },
              stack.data() + stack.size(),
              CLONE_VM | CLONE_FILES | CLONE_VFORK | CLONE_NEWUSER | CLONE_NEWNS, this);
    if (child > 0) waitpid(child, nullptr, __WCLONE);
    pthread_sigmask(SIG_SETMASK, &before, nullptr);
    return Descriptor(made_);
  }

 private:
  static std::string same_id(unsigned id) {
    return std::to_string(id) + " " + std::to_string(id) + " 1";
  }

  static bool put(const char* path, std::string_view text) {
    const Descriptor file(open(path, O_WRONLY | O_CLOEXEC));
    return write(file.get(), text.data(), text.size()) == std::ssize(text);
  }

  // Any folder would do to mount on, and /proc is sure to exist.
  int in_child() {
    if (put("/proc/self/setgroups", "deny") && put("/proc/self/uid_map", user_) &&
        put("/proc/self/gid_map", group_) &&
        mount("pinion-heap", "/proc", "tmpfs", 0, "huge=advise,size=0,mode=700") == 0) {
      made_ = open("/proc/pinion-heap", O_CREAT | O_EXCL | O_RDWR | O_CLOEXEC, S_IRUSR | S_IWUSR);
      unlink("/proc/pinion-heap");
    }
    return 0;
  }

  const std::string user_ = same_id(geteuid());
  const std::string group_ = same_id(getegid());
  int made_ = -1;
};

}  // namespace

Result<HeapFile> HeapFile::create(size_t size) {
  const HugePages wanted = huge_pages_of_malloc();
  const bool needs_tmpfs = wanted != HugePages::kNever && has_chosen("shmem_enabled", "never");
  Descriptor on_tmpfs = needs_tmpfs ? TmpfsMaker().make() : Descriptor();
  const bool lacks_huge_pages = needs_tmpfs && !on_tmpfs;
  auto shared = on_tmpfs ? SharedFile::of(std::move(on_tmpfs)) : SharedFile::create("pinion-heap");
  if (!shared) return shared.failure();

  HeapFile file(std::move(*shared));
  rlimit limit{RLIM_INFINITY, RLIM_INFINITY};
  getrlimit(RLIMIT_FSIZE, &limit);  // To go beyond it would raise SIGXFSZ.
  file.size = std::min<rlim_t>(size, limit.rlim_cur);
  file.huge_pages = wanted;
  file.lacks_huge_pages = lacks_huge_pages;
  if (ftruncate(file.descriptor(), file.size) != 0) return Failure::from_errno("ftruncate");
  return file;
}

void HeapFile::close_in_child() {
  if (descriptor() < 0) shared_.file.disown();
  shared_.file = Descriptor();
}

}  // namespace pinion::cache::heap
