#include "transport/shm/segment.h"

#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include <algorithm>
#include <bit>
#include <string>

namespace pinion::transport::shm {
namespace {

// Rings shrink as a node fills, so that a rank's incoming payloads stay within this.
constexpr size_t kBytesPerRank = 2 * kMiB;
constexpr size_t kSmallestRing = 32 * kKiB;
constexpr size_t kRingBytesPerCell = 512;

RingShape shape_for(size_t ranks) {
  const size_t bytes = std::clamp<size_t>(std::bit_floor(kBytesPerRank / ranks), kSmallestRing,
                                          RingShape::kMostBytes);
  return {static_cast<uint32_t>(bytes / kRingBytesPerCell), static_cast<uint32_t>(bytes)};
}

}  // namespace

uint64_t own_namespace(const char* kind) {
  struct stat status {};
  return stat((std::string("/proc/self/ns/") + kind).c_str(), &status) == 0 ? status.st_ino : 0;
}

NodeIdentity NodeIdentity::own() {
  NodeIdentity identity;
  const std::string boot_id = read_short_file("/proc/sys/kernel/random/boot_id");
  if (boot_id.copy(identity.boot_id.data(), identity.boot_id.size()) == 0) {
    gethostname(identity.boot_id.data(), identity.boot_id.size());
  }
  identity.pid_namespace = own_namespace("pid");
  return identity;
}

Segment::Segment(int ranks)
    : ranks_(ranks),
      shape_(shape_for(ranks)),
      sender_list_size_(round_up(sizeof(uint32_t) + ranks, alignof(RingControl))) {}

size_t Segment::flags_offset() const { return ranks_ * (sender_list_size_ + sizeof(Presence)); }

size_t Segment::notices_offset() const { return flags_offset() + ranks_ * sizeof(FlagSets); }

size_t Segment::boards_offset() const {
  return round_up(notices_offset() + ranks_ * sizeof(HeapNotice), kPrefetchSpan);
}

size_t Segment::rings_offset() const { return boards_offset() + ranks_ * Board::kSize; }

size_t Segment::size() const { return rings_offset() + ranks_ * ranks_ * shape_.footprint(); }

Result<Segment> Segment::attach(const Descriptor& file, int ranks) {
  Segment segment(ranks);
  rlimit file_size{};
  if (getrlimit(RLIMIT_FSIZE, &file_size) == 0 && file_size.rlim_cur < segment.size()) {
    return Failure{"ulimit -f is below the segment's size"};  // Going on would raise SIGXFSZ.
  }
  // Every rank sets the same size, so none has to wait for another.
  if (ftruncate(file.get(), segment.size()) != 0) return Failure::from_errno("ftruncate");
  segment.memory_ = Mapping::shared(file, segment.size());
  if (!segment.memory_) return Failure::from_errno("mmap");
  madvise(segment.memory_.data(), segment.size(), MADV_DONTDUMP);  // A dump would fill every page.
  return segment;
}

SenderList Segment::sender_list(int receiver) const {
  auto* count =
      reinterpret_cast<std::atomic<uint32_t>*>(memory_.data() + receiver * sender_list_size_);
  return {*count, reinterpret_cast<std::atomic<uint8_t>*>(count + 1)};
}

Presence& Segment::presence(int rank) const {
  return reinterpret_cast<Presence*>(memory_.data() + ranks_ * sender_list_size_)[rank];
}

FlagSets& Segment::flags(int rank) const {
  return reinterpret_cast<FlagSets*>(memory_.data() + flags_offset())[rank];
}

HeapNotice& Segment::heap_notice(int rank) const {
  return reinterpret_cast<HeapNotice*>(memory_.data() + notices_offset())[rank];
}

std::byte* Segment::board(int rank) const {
  return memory_.data() + boards_offset() + rank * Board::kSize;
}

std::byte* Segment::ring(int sender, int receiver) const {
  return memory_.data() + rings_offset() + (receiver * ranks_ + sender) * shape_.footprint();
}

}  // namespace pinion::transport::shm
