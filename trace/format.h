// The layout of a trace file, for its writer and its readers; docs/formats.md describes it.
//
// A file is a FileHeader and then records, in the writer's byte order. A record is one of the
// structs below, then its tail if it has one, then zeros up to a multiple of 8 bytes. Whatever a
// record refers to comes earlier in the file.
//
// Under the same version, kinds and enumerators may be added, and structs without a tail may grow.
// So a reader steps by the sizes in the file, and passes over what it does not know.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

namespace pinion::trace {

constexpr std::array<char, 8> kMagic = {'P', 'I', 'N', 'T', 'R', 'A', 'C', 'E'};
constexpr uint32_t kFormatVersion = 1;

// A file is named trace.RANK.JOB.pinion, with JOB as 16 hexadecimal digits.
constexpr const char* kFilePrefix = "trace.";
constexpr const char* kFileSuffix = ".pinion";

constexpr size_t kRecordAlignment = 8;
constexpr size_t kMostRecordBytes = 8192;
constexpr size_t kMostFrames = 64;  // A deeper stack loses its outer end.

// Names and stacks are numbered from 1, each in the order of their records. 0 means "none".
using NameId = uint32_t;
using StackId = uint32_t;

struct FileHeader {
  std::array<char, 8> magic = kMagic;
  uint32_t version = kFormatVersion;
  uint32_t size = sizeof(FileHeader);  // The offset of the first record.
  uint64_t job = 0;                    // The same on all ranks, and as in their statistics.
  uint64_t start_ns = 0;  // Since 1970. Every other time counts from here, on a monotonic clock.
  uint32_t rank = 0;
  uint32_t ranks = 0;
  uint32_t pid = 0;
  uint32_t unused = 0;
};

enum class Kind : uint16_t {
  kNothing = 0,  // Space that was reserved and never written: the data ends here.
  kNote = 1,
  kModule = 2,
  kName = 3,
  kStack = 4,
  kEvent = 5,
  kLiveBlocks = 6,
  kLost = 7,
  kEnd = 8,
};

struct RecordHeader {
  Kind kind;
  uint16_t size;  // Of the whole record: a multiple of 8, from 8 to kMostRecordBytes.
};

// A fact about the process. Tail: the key, then the value. A later note replaces an earlier one.
// Keys: "program" (its path), "host", each PINION_ variable that is set, and where a lane
// registers, the limits in force as decimal "cache_max_bytes" and "cache_max_regions".
struct NoteRecord {
  static constexpr Kind kKind = Kind::kNote;
  RecordHeader header{};
  uint16_t key_size{};
  uint16_t value_size{};
};

enum class Role : uint8_t { kLibrary = 0, kProgram = 1, kPinion = 2 };

// An ELF object in memory. Tail: the build id, then the path. For the stacks that follow, it
// replaces every earlier module that it overlaps; earlier stacks keep their modules.
struct ModuleRecord {
  static constexpr Kind kKind = Kind::kModule;
  RecordHeader header{};
  uint16_t path_size{};
  uint8_t build_id_size{};  // 0 if it has none.
  Role role{};
  uint64_t bias{};  // An address in memory, less this, is the address in the ELF file.
  uint64_t begin{};
  uint64_t end{};
};

// An MPI call, such as "MPI_Isend", or an allocator, such as "malloc". Tail: the text.
struct NameRecord {
  static constexpr Kind kKind = Kind::kName;
  RecordHeader header{};
  NameId id{};
  uint32_t text_size{};
  uint32_t unused{};
};

// Tail: 64-bit return addresses, the innermost first; the call itself lies one byte before each.
// Pinion's frames at the inner end are left out. The same frames may recur under another id.
struct StackRecord {
  static constexpr Kind kKind = Kind::kStack;
  RecordHeader header{};
  StackId id{};
  uint32_t frames{};
  uint32_t unused{};
};

enum class Action : uint8_t {
  kRegister = 1,
  kDeregister = 2,
  kRefusal = 3,  // A registration that did not come about. Pinion then copies.
};

enum class Reason : uint8_t {
  kUnknown = 0,  // The native MPI does not say why.

  // Of a registration.
  kFirstUse = 1,  // No cached region covered the buffer.
  // The memory cannot be watched, so it is not cached. Also the reason of its deregistration.
  kOneTransfer = 2,
  kMoreRights = 3,  // A cached region lacked a right, such as that to write.
  kAllocMem = 4,    // MPI_Alloc_mem, under PINION_ALLOC_MEM=register.

  // Of a deregistration.
  kEviction = 16,    // To stay within a limit.
  kUnmap = 17,       // Its pages were unmapped, moved or mapped over.
  kDiscard = 18,     // Their contents were dropped, as by madvise.
  kFree = 19,        // free or realloc.
  kFreeMem = 20,     // MPI_Free_mem.
  kFinalize = 21,    // It was still pinned when MPI ended.
  kReplaced = 22,    // By a region that is larger or has more rights.
  kEager = 23,       // PINION_DEREG=eager.
  kDeviceFree = 24,  // The device allocation is gone.
  kFlush = 25,       // Releases came too fast to tell apart, so everything went.

  // Of a refusal.
  kOverLimit = 32,  // The buffer alone exceeds the cache's limit.
  kCacheFull = 33,  // The cache is full of regions that are in use.
  kSystem = 34,     // The adapter or the kernel refused; see `error`.
};

enum class Memory : uint8_t {
  kUnknown = 0,
  kHost = 1,
  kPool = 2,  // Host memory from MPI_Alloc_mem.
  kDevice = 3,
};

enum class Owner : uint8_t {
  kPinion = 0,
  kNativeMpi = 1,  // Or anything else in the process that calls libibverbs.
};

// Events are in the order of their ends. A registration that no deregistration follows was live
// when the trace ended.
struct EventRecord {
  static constexpr Kind kKind = Kind::kEvent;
  RecordHeader header{};
  Action action{};
  Reason reason{};
  Memory memory{};
  Owner owner{};
  uint64_t time_ns{};  // Of its start.
  uint64_t duration_ns{};
  uint64_t id{};  // Pairs a deregistration with its registration, and may be reused after that.
  uint64_t address{};
  uint64_t length{};

  // What to blame. For a registration that is the call which handed the buffer to MPI, also where
  // the work was done later or by another thread.
  NameId call{};
  StackId stack{};
  NameId during{};  // The MPI call that the thread was in at the time, if any.

  StackId release_stack{};     // Of a deregistration: what released the pages, if a hook saw that.
  StackId allocation_stack{};  // Of a registration: where a large buffer came from, if known.
  NameId allocator{};          // Such as "malloc", "mmap" or "MPI_Alloc_mem".
  uint32_t error{};            // Of a refusal: errno.
  uint32_t unused{};
};

// At exit: the blocks from MPI_Alloc_mem at one stack that were never freed.
struct LiveBlocksRecord {
  static constexpr Kind kKind = Kind::kLiveBlocks;
  RecordHeader header{};
  StackId stack{};
  uint64_t blocks{};
  uint64_t bytes{};
};

// So many events since the last such record could not be written.
struct LostRecord {
  static constexpr Kind kKind = Kind::kLost;
  RecordHeader header{};
  uint32_t error{};  // errno, or 0 if memory for them ran out.
  uint64_t events{};
};

// The process exited. A file without it is that of a job that was killed, or still runs, or is cut.
// Events may follow, from destructors that ran later.
struct EndRecord {
  static constexpr Kind kKind = Kind::kEnd;
  RecordHeader header{};
  uint32_t unused{};
  uint64_t time_ns{};
};

static_assert(sizeof(FileHeader) == 48 && sizeof(NoteRecord) == 8 && sizeof(ModuleRecord) == 32 &&
              sizeof(NameRecord) == 16 && sizeof(StackRecord) == 16 && sizeof(EventRecord) == 80 &&
              sizeof(LiveBlocksRecord) == 24 && sizeof(LostRecord) == 16 &&
              sizeof(EndRecord) == 16);

}  // namespace pinion::trace
