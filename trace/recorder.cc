#include "trace/recorder.h"

#include <climits>

#include "base/log.h"
#include "trace/current_call.h"

namespace pinion::trace {
namespace {

constexpr int kLiveBits = 14;

TraceFile::Tail bytes_of(std::string_view text) { return std::as_bytes(std::span(text)); }

uint64_t nanoseconds(std::chrono::nanoseconds time) { return std::max<int64_t>(time.count(), 0); }

uint64_t caller_fingerprint() { return scramble(current_call.caller) ^ current_call.frame; }

// Whether a release surely took the pages away; those of a freed block may stay. The first such
// release explains a deregistration, which may come so late that the address has had other owners.
bool takes_pages(const Mark& release) {
  const auto reason = static_cast<Reason>(release.detail);
  return reason == Reason::kUnmap || reason == Reason::kDiscard;
}

class Turn {
 public:
  explicit Turn(std::mutex& mutex) : mutex_(mutex) {
    is_in_recorder = true;
    mutex_.lock();
  }
  Turn(const Turn&) = delete;
  Turn& operator=(const Turn&) = delete;
  ~Turn() {
    mutex_.unlock();
    is_in_recorder = false;
  }

 private:
  std::mutex& mutex_;
};

// A forked child is not traced: the file is its parent's, and another thread may have held the lock
// at the fork.
void stop_in_child() {
  the_recorder = nullptr;
  hooks_journal = nullptr;
}

}  // namespace

void Recorder::start() {
  Journal* journal = Journal::get();
  if (journal == nullptr) return log(LogLevel::kError, "there is no memory for a trace");
  if (!use_libunwind()) log(LogLevel::kInfo, "no libunwind.so.8: tracing uses libgcc's unwinder");
  pthread_atfork(nullptr, nullptr, stop_in_child);
  the_recorder = new Recorder(*journal);
  hooks_journal = journal;
}

Recorder::Recorder(Journal& journal) : journal_(journal), live_(1 << kLiveBits) {
  std::array<char, HOST_NAME_MAX + 1> host{};
  gethostname(host.data(), host.size() - 1);
  note("program", program_path());
  note("host", host.data());
  modules_.refresh();
}

void Recorder::open(const std::string& folder, const Identity& identity) {
  const Turn turn(mutex_);
  file_.open(folder, {.job = identity.job,
                      .start_ns = nanoseconds(wall_start_.time_since_epoch()),
                      .rank = static_cast<uint32_t>(identity.rank),
                      .ranks = static_cast<uint32_t>(identity.ranks),
                      .pid = static_cast<uint32_t>(getpid())});
}

void Recorder::note(std::string_view key, std::string_view value) {
  key = key.substr(0, NAME_MAX);
  value = value.substr(0, PATH_MAX);
  const Turn turn(mutex_);
  file_.add(NoteRecord{{}, static_cast<uint16_t>(key.size()), static_cast<uint16_t>(value.size())},
            bytes_of(key), bytes_of(value));
}

void Recorder::record(const Event& event) {
  const int saved_errno = errno;
  EventRecord record{.action = event.action,
                     .reason = event.reason,
                     .memory = event.memory,
                     .owner = event.owner,
                     .time_ns = since_start(event.start),
                     .duration_ns = nanoseconds(Clock::now() - event.start),
                     .id = address_of(event.id),
                     .address = event.pages.begin,
                     .length = event.pages.size(),
                     .error = static_cast<uint32_t>(event.error)};
  const Turn turn(mutex_);
  catch_up_with_loader();
  record.call = record.during = id_of(current_call.name);
  if (event.action == Action::kDeregister) {
    explain_deregistration(event, record);
  } else {
    explain_registration(event, record);
  }
  if (record.stack == 0) record.stack = current_stack();
  file_.write(record);
  errno = saved_errno;
}

// The native MPI registers whole pages, which may start before the buffer, so this looks up the
// middle of the range.
void Recorder::explain_registration(const Event& event, EventRecord& record) {
  const Range wanted = event.cause;
  const uintptr_t middle = wanted.begin + wanted.size() / 2;
  const auto allocation = journal_.allocations.find(middle, wanted.size() / 4);
  if (allocation) {
    record.allocation_stack = id_of(*allocation);
    record.allocator = id_of(allocation->name);
    // Among allocations, only the blocks from MPI_Alloc_mem have `written_as`.
    if (allocation->written_as != 0) record.memory = Memory::kPool;
  }
  if (current_call.purpose == Reason::kAllocMem) {
    if (event.action == Action::kRegister) record.reason = Reason::kAllocMem;
    record.allocation_stack = record.stack = current_stack();
    record.allocator = record.call;
  } else if (auto posting = journal_.postings.find(middle, wanted.size() / 4)) {
    if (!current_call.names(wanted) && !current_call.names(posting->range) &&
        (!allocation || allocation->stamp <= posting->stamp)) {
      record.call = id_of(posting->name);
      record.stack = id_of(*posting);
    }
    posting->detail = 0;
    journal_.postings.add(*posting);
  }
  if (event.action != Action::kRegister) return;
  live_entry(event.id) = {event.id, journal_.next_stamp(), record.memory};
  ++journal_.live_registrations;
}

void Recorder::explain_deregistration(const Event& event, EventRecord& record) {
  // The native MPI may have made this registration before the trace began.
  if (journal_.live_registrations > 0) --journal_.live_registrations;
  if (event.reason == Reason::kUnknown && current_call.purpose != Reason::kAllocMem) {
    record.reason = current_call.purpose;
  }
  if (event.reason == Reason::kFreeMem) record.release_stack = record.stack = current_stack();
  Live& live = live_entry(event.id);
  if (live.id != event.id) return;
  live.id = nullptr;
  record.memory = live.memory;
  if (event.cause.empty()) return;
  if (const auto release = journal_.releases.find(event.cause, live.stamp, takes_pages)) {
    record.reason = static_cast<Reason>(release->detail);
    record.release_stack = id_of(*release);
  }
}

Recorder::Live& Recorder::live_entry(const void* id) {
  return live_[hash_bits(address_of(id), kLiveBits)];
}

void Recorder::note_posting(Range buffer) {
  auto last = journal_.postings.find(buffer);
  if (last && last->detail == caller_fingerprint() && last->name == current_call.name) {
    const uint64_t now = journal_.stamps.load(std::memory_order_relaxed);
    if (std::exchange(last->stamp, now) != now) journal_.postings.add(*last);
    return;
  }
  const Turn turn(mutex_);
  journal_.postings.add(mark_here(buffer));
}

void Recorder::add_block(Range block) {
  const Turn turn(mutex_);
  const Mark mark = mark_here(block);
  blocks_[block.begin] = {block.size(), mark.written_as};
  if (block.size() >= kSmallestNoted) journal_.allocations.add(mark);
}

void Recorder::remove_block(const void* block) {
  const Turn turn(mutex_);
  const auto found = blocks_.find(address_of(block));
  if (found == blocks_.end()) return;
  const Range range = Range::of(block, found->second.size);
  blocks_.erase(found);
  if (range.size() < kSmallestNoted) return;
  journal_.allocations.remove(range);
  Mark mark = mark_here(range);
  mark.detail = static_cast<uint64_t>(Reason::kFreeMem);
  journal_.releases.add(mark);
}

void Recorder::note_end_of_mpi() {
  const Turn turn(mutex_);
  file_.expect_closing();
}

void Recorder::finish() {
  const Turn turn(mutex_);
  std::map<StackId, LiveBlocksRecord> by_stack;
  for (const auto& [address, block] : blocks_) {
    LiveBlocksRecord& sum = by_stack[block.stack];
    sum = {{}, block.stack, sum.blocks + 1, sum.bytes + block.size};
  }
  for (const auto& [stack, sum] : by_stack) file_.add(sum);
  file_.finish(since_start(Clock::now()));
}

Mark Recorder::mark_here(Range range) {
  catch_up_with_loader();
  return {.range = range,
          .stamp = journal_.next_stamp(),
          .name = current_call.name,
          .detail = caller_fingerprint(),
          .written_as = current_stack()};
}

void Recorder::catch_up_with_loader() {
  if (!modules_.refresh()) return;
  stop_using_libunwind();
  std::ranges::fill(hook_stacks_.ids, 0);
  std::ranges::fill(event_stacks_.ids, 0);
}

StackId Recorder::current_stack() {
  return id_of(event_stacks_.table.intern(Backtrace::here().frames()), event_stacks_);
}

StackId Recorder::id_of(Stack stack, Stacks& stacks) {
  StackId& id = stacks.ids[static_cast<size_t>(stack)];
  if (id != 0 || stack == Stack::kNone) return id;
  const Frames frames = stacks.table.frames_of(stack);
  for (const uintptr_t address : frames) modules_.describe(address - 1, file_);
  id = ++stacks_written_;
  file_.add(StackRecord{.id = id, .frames = static_cast<uint32_t>(frames.size())},
            std::as_bytes(frames));
  return id;
}

NameId Recorder::id_of(const char* name) {
  if (name == nullptr) return 0;
  const auto [entry, is_new] = name_ids_.try_emplace(name, name_ids_.size() + 1);
  if (is_new) {
    const TraceFile::Tail text = bytes_of(name);
    file_.add(NameRecord{.id = entry->second, .text_size = static_cast<uint32_t>(text.size())},
              text);
  }
  return entry->second;
}

uint64_t Recorder::since_start(Clock::time_point time) const { return nanoseconds(time - start_); }

}  // namespace pinion::trace
