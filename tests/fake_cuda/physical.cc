#include "tests/fake_cuda/physical.h"

#include <cuda.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include <algorithm>
#include <map>
#include <string>
#include <vector>

namespace fake_cuda {
namespace {

// While a published block lives, its owner locks the byte at this offset plus the block's id.
constexpr size_t kLivenessOffset = size_t{1} << 60;

struct flock lock_on(short type, size_t offset, size_t size) {
  struct flock lock = {};
  lock.l_type = type;
  lock.l_start = offset;
  lock.l_len = size;
  return lock;
}

bool set_lock(int file, short type, size_t offset, size_t size) {
  struct flock lock = lock_on(type, offset, size);
  return fcntl(file, F_OFD_SETLK, &lock) == 0;
}

bool locked_by_another(int file, size_t offset, size_t size) {
  struct flock lock = lock_on(F_WRLCK, offset, size);
  return fcntl(file, F_OFD_GETLK, &lock) == 0 && lock.l_type != F_UNLCK;
}

// Unlike dup, this gives a position and locks of its own.
int reopen(const std::string& process, int descriptor) {
  const std::string path = "/proc/" + process + "/fd/" + std::to_string(descriptor);
  return open(path.c_str(), O_RDWR | O_CLOEXEC);
}

ino_t inode_of(int file) {
  struct stat status = {};
  return fstat(file, &status) == 0 ? status.st_ino : 0;
}

char* map_file(int file, size_t offset, size_t size, char* at = nullptr) {
  void* start = mmap(at, size, PROT_READ | PROT_WRITE,
                     MAP_SHARED | MAP_NORESERVE | (at ? MAP_FIXED : 0), file, offset);
  if (start == MAP_FAILED) return nullptr;
  madvise(start, size, MADV_DONTFORK);
  madvise(start, size, MADV_DONTDUMP);
  return static_cast<char*>(start);
}

class Arena {
 public:
  Arena() {
    if (ftruncate(file_, size_) == 0) bytes_ = map_file(file_, 0, size_);
  }

  int file() const { return file_; }
  size_t offset_of(const char* bytes) const { return bytes - bytes_; }
  bool held(const char* bytes, size_t size) const {
    return locked_by_another(file_, offset_of(bytes), size);
  }

  // Goes on from the last extent, so that a stale alias does not soon meet new memory.
  char* take(size_t size) {
    if (bytes_ == nullptr) return nullptr;
    for (size_t offset : {cursor_, size_t{0}}) {
      auto next = extents_.lower_bound(offset);
      for (; next != extents_.end() && next->first - offset < size; ++next) {
        offset = next->first + next->second;
      }
      if (size > size_ - offset) continue;
      extents_[offset] = size;
      cursor_ = offset + size;
      used_ += size;
      // A stale alias may have written here since the extent was freed.
      fallocate(file_, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, offset, size);
      return bytes_ + offset;
    }
    return nullptr;
  }

  // Makes the first `size` bytes of an extent one of their own.
  void split(const char* bytes, size_t size) {
    const size_t offset = offset_of(bytes);
    if (const size_t rest = extents_[offset] - size) extents_[offset + size] = rest;
    extents_[offset] = size;
  }

  void give_back(const char* bytes) {
    if (!release(offset_of(bytes))) still_held_.push_back(offset_of(bytes));
  }

  size_t used() {
    std::erase_if(still_held_, [&](size_t offset) { return release(offset); });
    return used_;
  }

 private:
  bool release(size_t offset) {
    const size_t size = extents_[offset];
    if (held(bytes_ + offset, size)) return false;
    fallocate(file_, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, offset, size);
    extents_.erase(offset);
    used_ -= size;
    return true;
  }

  int file_ = memfd_create("fake_cuda", MFD_CLOEXEC);
  size_t size_ = round_up(std::max(total_memory() * 4, size_t{16} << 30), page_size());
  char* bytes_ = nullptr;
  std::map<size_t, size_t> extents_;
  std::vector<size_t> still_held_;
  size_t cursor_ = 0;
  size_t used_ = 0;
};

Arena& arena() {
  static Arena& instance = *new Arena;
  return instance;
}

size_t size_of(std::span<Block* const> blocks) {
  size_t size = 0;
  for (const Block* block : blocks) size += block->size();
  return size;
}

bool adjacent(std::span<Block* const> blocks) {
  return std::ranges::adjacent_find(blocks, [](const Block* block, const Block* next) {
           return block->bytes() + block->size() != next->bytes();
         }) == blocks.end();
}

}  // namespace

size_t free_memory() { return total_memory() - arena().used(); }

std::shared_ptr<Block> Block::create(size_t size) {
  if (size > free_memory() / page_size() * page_size()) return nullptr;
  size = round_up(size, page_size());
  char* bytes = arena().take(size);
  return bytes ? std::make_shared<Block>(bytes, size, false) : nullptr;
}

std::shared_ptr<Block> Block::open(const BlockName& name) {
  const int file = reopen(std::to_string(name.process), name.descriptor);
  if (file < 0) return nullptr;
  const size_t size = round_up(name.size, page_size());
  // Holds first and checks second, while the owner does the reverse: one sees the other.
  const bool alive = inode_of(file) == name.file && set_lock(file, F_RDLCK, name.offset, size) &&
                     locked_by_another(file, kLivenessOffset + name.id, 1);
  char* bytes = alive ? map_file(file, name.offset, size) : nullptr;
  close(file);
  return bytes ? std::make_shared<Block>(bytes, size, true) : nullptr;
}

Block::~Block() {
  if (foreign_) {
    munmap(bytes_, size_);
    return;
  }
  if (published_) set_lock(arena().file(), F_UNLCK, kLivenessOffset + id_, 1);
  arena().give_back(bytes_);
}

BlockName Block::publish() {
  const int file = arena().file();
  published_ = set_lock(file, F_RDLCK, kLivenessOffset + id_, 1);
  return {getpid(), file, inode_of(file), arena().offset_of(bytes_), size_, id_};
}

bool Block::make_adjacent(std::span<Block* const> blocks) {
  if (adjacent(blocks)) return true;
  for (const Block* block : blocks) {
    if (block->aliased_ || arena().held(block->bytes_, block->size_)) return false;
    if (std::ranges::count(blocks, block) > 1) return false;
  }
  char* place = arena().take(size_of(blocks));
  if (place == nullptr) return false;
  for (Block* block : blocks) {
    arena().split(place, block->size_);
    std::memcpy(place, block->bytes_, block->size_);
    arena().give_back(block->bytes_);
    block->bytes_ = place;
    place += block->size_;
  }
  return true;
}

int Block::export_range(std::span<Block* const> blocks, size_t offset, size_t size) {
  if (!make_adjacent(blocks)) return -1;
  offset += arena().offset_of(blocks.front()->bytes_);
  const int file = reopen("self", arena().file());
  if (file < 0 || (set_lock(file, F_RDLCK, offset, size) && lseek(file, offset, SEEK_SET) >= 0)) {
    return file;
  }
  close(file);
  return -1;
}

char* Block::alias(std::span<Block* const> blocks) {
  for (Block* block : blocks) block->aliased_ = true;
  if (adjacent(blocks)) return blocks.front()->bytes_;
  char* start = map_file(arena().file(), 0, size_of(blocks));
  char* place = start;
  for (const Block* block : blocks) {
    if (!start ||
        !map_file(arena().file(), arena().offset_of(block->bytes_), block->size_, place)) {
      return nullptr;
    }
    place += block->size_;
  }
  return start;
}

}  // namespace fake_cuda
