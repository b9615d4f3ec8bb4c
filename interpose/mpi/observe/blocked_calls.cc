#include "interpose/mpi/observe/blocked_calls.h"

#include <sys/syscall.h>

#include "check/deadlock_watch.h"
#include "check/threads.h"
#include "interpose/mpi/observe/watched_requests.h"

namespace pinion::mpi::PINION_ABI {
namespace {

// Plain data of a communicator, since the watching thread may not ask the native MPI.
struct CommunicatorFacts {
  std::string name;
  std::vector<int> members;
};

class BlockedThreads {
 public:
  struct Entry {
    check::Site site;
    std::vector<PendingOperation> awaited;
    Clock::time_point since;
  };

  void show(Entry entry) {
    const std::lock_guard guard(mutex_);
    by_thread_[own_thread()] = std::move(entry);
    ++serial_;
  }

  void hide() {
    const std::lock_guard guard(mutex_);
    serial_ += by_thread_.erase(own_thread());
  }

  // The rank does not count as blocked until they have had time to arrive.
  void add_loose_bytes(uint64_t bytes) {
    const std::lock_guard guard(mutex_);
    loose_until_ = std::max(loose_until_, Clock::now()) +
                   std::chrono::microseconds(bytes / kLooseBytesPerMicrosecond);
  }

  // Once for each communicator, on the program's thread. Its name is the one that it has then.
  void learn(Comm comm, uint64_t context) PINION_WITHOUT_LOCK;
  std::optional<check::BlockedRank> look();

  std::set<pid_t> foreign_threads;  // The native MPI's, and Pinion's.
  bool has_many_callers = false;

 private:
  static constexpr uint64_t kLooseBytesPerMicrosecond = 50;

  static pid_t own_thread() {
    static constinit thread_local pid_t thread = 0;
    return thread != 0 ? thread : thread = syscall(SYS_gettid);
  }

  bool can_another_thread_call() const;
  std::string describe(const PendingOperation& pending) const;
  check::Wait wait_of(const Entry& entry) const;

  std::mutex mutex_;
  std::map<pid_t, Entry> by_thread_;
  std::map<uint64_t, std::shared_ptr<const CommunicatorFacts>> communicators_;  // By context.
  uint64_t serial_ = 0;
  Clock::time_point loose_until_;
};

// Never destroyed: programs call MPI from their own destructors.
BlockedThreads& blocked_threads() {
  static auto& instance = *new BlockedThreads;
  return instance;
}

constinit check::DeadlockWatch* deadlock_watch = nullptr;
constinit thread_local bool is_shown_as_blocked = false;
constinit BlockedThreads::Entry* wait_in_finalize = nullptr;

void BlockedThreads::learn(Comm comm, uint64_t context) {
  constexpr size_t kMostKept = 4096;
  std::unique_lock own(mutex_);
  if (communicators_.contains(context)) return;
  own.unlock();
  std::array<char, 512> name{};  // Above MPI_MAX_OBJECT_NAME of every native MPI.
  int length = 0;
  native.Comm_get_name(comm, name.data(), &length);
  auto facts = std::make_shared<CommunicatorFacts>();
  {
    const EngineGuard guard;
    if (const Communicator* known = runtime->communicators->find(comm))
      facts->members = known->members;
  }
  facts->name = length > 0
                    ? printable(name.data())
                    : "a communicator of " + std::to_string(facts->members.size()) + " ranks";
  own.lock();
  if (communicators_.size() == kMostKept) communicators_.clear();
  communicators_[context] = std::move(facts);
}

// Below MPI_THREAD_MULTIPLE no thread may call while another is blocked.
bool BlockedThreads::can_another_thread_call() const {
  return has_many_callers && std::ranges::any_of(check::list_threads(), [&](pid_t thread) {
           const bool is_pinions =
               read_short_file("/proc/self/task/" + std::to_string(thread) + "/comm")
                   .starts_with("pinion-");
           return !by_thread_.contains(thread) && !foreign_threads.contains(thread) &&
                  !is_pinions && !check::waits_for_other_threads(thread);
         });
}

std::string BlockedThreads::describe(const PendingOperation& pending) const {
  const check::Operation& operation = pending.operation;
  const std::string on = " on " + communicators_.at(operation.context)->name;
  if (operation.kind == check::Operation::Kind::kCollective) return "the other ranks" + on;
  std::string peer = operation.peer == check::Operation::kAny
                         ? "any rank"
                         : "rank " + std::to_string(operation.peer);
  if (operation.peer != check::Operation::kAny && operation.peer != pending.rank) {
    peer += " (" + std::to_string(pending.rank) + " of the communicator)";
  }
  const std::string tag = operation.tag == check::Operation::kAny
                              ? " with any tag"
                              : " with tag " + std::to_string(operation.tag);
  return operation.kind == check::Operation::Kind::kReceive
             ? "a message from " + peer + tag + on
             : peer + " to receive " + std::to_string(operation.number) + " bytes" + tag + on;
}

check::Wait BlockedThreads::wait_of(const Entry& entry) const {
  constexpr size_t kMostNamed = 4;
  check::Wait wait;
  std::string role = "waits for ";
  for (const PendingOperation& pending : entry.awaited) {
    if (wait.operations.size() < kMostNamed) role += describe(pending) + ", ";
    wait.operations.push_back(pending.operation);
  }
  if (entry.awaited.size() > kMostNamed)
    role += "and " + std::to_string(entry.awaited.size() - kMostNamed) + " more, ";
  wait.exhibit = check::Exhibit::of(check::Fault::kDeadlock, role + "in", entry.site);
  return wait;
}

std::optional<check::BlockedRank> BlockedThreads::look() {
  constexpr auto kLeastWait = std::chrono::seconds(1);
  const Clock::time_point now = Clock::now();
  check::BlockedRank blocked{.rank = process_rank};
  {
    const std::lock_guard guard(mutex_);
    const auto is_recent = [&](const auto& each) { return now - each.second.since < kLeastWait; };
    if (by_thread_.empty() || std::ranges::any_of(by_thread_, is_recent) || now < loose_until_) {
      return std::nullopt;
    }
    // Threads that pass work to each other may all seem asleep at the next look.
    if (can_another_thread_call()) {
      ++serial_;
      return std::nullopt;
    }
    blocked.serial = serial_;
    for (const auto& [thread, entry] : by_thread_) {
      for (const PendingOperation& pending : entry.awaited) {
        const auto facts = communicators_.find(pending.operation.context);
        if (facts == communicators_.end()) return std::nullopt;
        if (pending.operation.peer == check::Operation::kAny)
          blocked.members[facts->first] = facts->second->members;
        blocked.pending.push_back(pending.operation);
      }
      blocked.waits.push_back(wait_of(entry));
    }
  }
  watched_requests().for_each([&](const WatchedRequests::Watched& request) {
    if (!request.active || !request.operations) return;
    for (const PendingOperation& pending : *request.operations)
      blocked.pending.push_back(pending.operation);
  });
  blocked.collectives = recent_collectives();
  return blocked;
}

[[noreturn]] void end_deadlocked_job() {
  flush_statistics();
  _exit(1);
}

}  // namespace

std::optional<PendingOperation> PendingOperation::of_message(const MessageArguments& message,
                                                             bool receives, const Buffer& buffer) {
  if (buffer.size > 0 && runtime->classify(buffer.first_address()).device) return std::nullopt;
  EngineGuard guard;
  const Communicator* known = runtime->communicators->find(message.comm);
  const auto address = known == nullptr ? std::nullopt
                       : receives       ? known->from(message.rank, message.tag)
                                        : known->to(message.rank, message.tag);
  guard.unlock();
  if (!address) return std::nullopt;
  static_assert(check::Operation::kAny == transport::kAnyPeer &&
                check::Operation::kAny == transport::Envelope::kAny);
  blocked_threads().learn(message.comm, address->envelope.context);
  return PendingOperation{
      {receives ? check::Operation::Kind::kReceive : check::Operation::Kind::kSend,
       address->envelope.context, address->peer, address->envelope.tag, buffer.size},
      message.comm,
      message.rank};
}

std::optional<PendingOperation> PendingOperation::of_collective(const BegunCollective& begun) {
  if (!begun.needs_all) return std::nullopt;
  blocked_threads().learn(begun.comm, begun.call.context);
  return PendingOperation{{check::Operation::Kind::kCollective, begun.call.context,
                           check::Operation::kAny, 0, begun.call.number},
                          begun.comm,
                          0};
}

// A call that the native MPI makes within one of the program's is part of that.
BlockedCall::BlockedCall(const ObservedCall& call, const check::Site& site,
                         PendingOperations awaited)
    : is_shown_(deadlock_watch && awaited && !awaited->empty() &&
                (!call.nested || !is_shown_as_blocked)) {
  if (!is_shown_) return;
  is_shown_as_blocked = true;
  blocked_threads().show({site, std::move(*awaited), Clock::now()});
}

BlockedCall::~BlockedCall() {
  if (is_shown_) forget_earlier();
}

void BlockedCall::forget_earlier() {
  if (std::exchange(is_shown_as_blocked, false)) blocked_threads().hide();
}

void prepare_wait_in_finalize(const check::Site& site, PendingOperations awaited) {
  if (awaited) wait_in_finalize = new BlockedThreads::Entry{site, std::move(*awaited), {}};
}

void show_wait_in_finalize() {
  const std::unique_ptr<BlockedThreads::Entry> entry(std::exchange(wait_in_finalize, nullptr));
  if (entry && deadlock_watch) blocked_threads().show({entry->site, entry->awaited, Clock::now()});
}

void note_loose_send(uint64_t bytes) { blocked_threads().add_loose_bytes(bytes); }

void watch_for_deadlocks(transport::Bootstrap& bootstrap, const std::vector<bool>& checking,
                         const std::set<pid_t>& threads_before) {
  const int judge = std::ranges::find(checking, true) - checking.begin();
  const auto hosts = bootstrap.gather(std::hash<std::string_view>()(check::own_host_name().data()));
  Result<check::Court> court = Failure{};
  if (bootstrap.rank == judge) {
    court = check::Court::open(std::ranges::count(hosts, hosts[judge]) < bootstrap.ranks);
    if (!court)
      log(LogLevel::kError, "deadlocks will not be found: %s", court.failure().reason.c_str());
  }
  const auto address = bootstrap.gather(court ? (*court).address : check::JudgeAddress{})[judge];
  if (!checking[bootstrap.rank] || address.port == 0) return;

  BlockedThreads& threads = blocked_threads();
  threads.has_many_callers = native.is_thread_multiple();
  std::ranges::set_difference(
      check::list_threads(), threads_before,
      std::inserter(threads.foreign_threads, threads.foreign_threads.end()));
  deadlock_watch = new check::DeadlockWatch(
      address, court ? std::move((*court).socket) : Descriptor(), bootstrap.ranks,
      [] { return blocked_threads().look(); }, end_deadlocked_job);
}

void stop_watching_for_deadlocks() { delete std::exchange(deadlock_watch, nullptr); }

}  // namespace pinion::mpi::PINION_ABI
