#include "transport/engine/progress_thread.h"

#include <algorithm>

#include "base/scheduling.h"

namespace pinion::transport {
namespace {

using namespace std::chrono_literals;

constexpr Clock::duration kLongestSleep = 1s;

// In the middle of a transfer, the peer's next packet comes sooner than a new wake-up would.
constexpr Clock::duration kLinger = 8us;

// While the program drives the engine itself, the adapter's events would only interrupt it. The
// thread then leaves the events off, and checks on a timer whether the program has left MPI: soon
// after an event, and otherwise seldom.
constexpr Clock::duration kSecondLook = 50us;
constexpr Clock::duration kLookAfterBacklog = 4ms;
constexpr Clock::duration kLookOtherwise = 10ms;

constexpr Clock::duration kSecondRing = 200us;

// How soon the thread notices that the program has left MPI with device work pending, and how soon
// it looks again once it has taken that over.
constexpr Clock::duration kLookForDeviceWork = 500us;
constexpr Clock::duration kLookAtDevice = 20us;

}  // namespace

ProgressThreads::ProgressThreads(Engine& engine, AdapterEvents* events, bool while_computing)
    : engine_(&engine),
      counts_(engine),
      presence_(engine.presence()),
      events_(events),
      while_computing_(while_computing) {
  on_doorbell_.emplace("pinion-progress", [this] { follow_doorbell(); });
  if (events) on_adapter_.emplace("pinion-adapter", [this] { follow_adapter(); });
}

ProgressThreads::~ProgressThreads() {
  stopping_ = true;
  presence_.thread_bell.ring();
  if (events_) events_->interrupt();
}

void ProgressThreads::prepare_thread() {
  run_promptly_when_woken();
  if (engine_lock.is_biased()) engine_lock.prepare_visits();
}

// If the engine's lock is taken, the thread does not try again: the peer will ring again.
void ProgressThreads::follow_doorbell() {
  prepare_thread();
  uint32_t rings = 0;
  for (Clock::duration sleep = kLongestSleep;;) {
    const uint64_t polls = counts_.polls();
    presence_.thread_bell.wait(rings, sleep);
    const uint32_t earlier_rings = std::exchange(rings, presence_.thread_bell.rings());
    if (stopping_) return;
    const bool watches = watches_device();
    const bool has_no_cause = watches && rings == earlier_rings && !presence_.is_in_native() &&
                              (counts_.polls() != polls || !presence_.has(Presence::kTransfers));
    sleep = has_no_cause ? kLongestSleep : serve().value_or(kLongestSleep);
    if (watches) sleep = std::min(sleep, kLookForDeviceWork);
  }
}

// Only this thread lowers the count.
bool ProgressThreads::watches_device() {
  std::atomic<int>& looks_left = counts_.device_looks_left();
  if (looks_left == 0) return false;
  return presence_.has(Presence::kTransfers) || --looks_left > 0;
}

void ProgressThreads::follow_adapter() {
  prepare_thread();
  for (Clock::duration sleep = kLookOtherwise; !stopping_;) {
    const uint64_t polls = counts_.polls();
    const bool had_event = events_->wait(sleep);
    const bool is_away = presence_.is_in_native() || counts_.polls() == polls;
    if (const auto next = is_away ? serve() : std::nullopt) {
      sleep = *next;
    } else if (had_event || sleep > kLookOtherwise) {
      sleep = kSecondLook;
    } else {
      sleep = events_->take_backlog_mark() ? kLookAfterBacklog : kLookOtherwise;
    }
  }
}

// Returns how long the thread may sleep, or nothing if the program has the engine.
std::optional<Clock::duration> ProgressThreads::serve() {
  const bool in_native = presence_.is_in_native();
  if (!in_native && !while_computing_) return kLongestSleep;
  if (!in_native && presence_.waiting.load(std::memory_order_relaxed)) return std::nullopt;
  if (!engine_lock.try_visit()) return std::nullopt;
  const Waiting waiting = in_native ? Waiting::kYes : Waiting::kNo;
  const Clock::time_point start = Clock::now();
  watch_flood(start);
  bool moved = false;
  bool needs_timer = false;
  for (bool more = true; more && !engine_lock.is_wanted();) {
    moved |= drive(waiting);
    // A peer that saw this thread awake has not rung, and the adapter reports only what comes after
    // `listen`. So the engine gets one more look.
    needs_timer = engine_->listen();
    std::atomic_thread_fence(std::memory_order_seq_cst);
    more = engine_->progress(waiting);
  }
  const bool finished = !engine_lock.is_wanted();
  Clock::duration due = needs_timer ? kLookOtherwise : kLongestSleep;
  if (in_native) due = std::min(due, engine_->time_until_spooling().value_or(due));
  if (moved) last_move_ = start;
  // The peer that this rank needs may be in the native MPI too, and have missed a ring of its bell.
  if (in_native && engine_->has_backlog()) {
    due = std::min(due, std::max(start - last_move_, kSecondRing));
  }
  if (engine_->has_device_work()) {
    due = std::min(due, std::max(start - last_move_, kLookAtDevice));
  }
  if (moved && in_native) work_in_native_.add((Clock::now() - start).count());
  engine_lock.end_visit();
  if (!finished) return std::nullopt;
  return due;
}

bool ProgressThreads::drive(Waiting waiting) {
  const Showing awake(presence_.serving);
  bool moved = false;
  for (std::optional<Clock::time_point> idle_since; !engine_lock.is_wanted();) {
    if (engine_->progress(waiting)) {
      moved = true;
      idle_since.reset();
      continue;
    }
    const Clock::time_point now = Clock::now();
    if (engine_->on_idle(now, waiting)) continue;
    if (!idle_since) idle_since = now;
    if (!moved || !engine_->has_transfers() || now - *idle_since > kLinger) break;
  }
  return moved;
}

// Pinion cannot see a call that it does not export, such as a vendor's extension, on a native MPI
// without a progress hook. A program that has long taken no message may be in such a call, waiting
// for a sender that the flood bound holds up. So the bound is raised.
void ProgressThreads::watch_flood(Clock::time_point now) {
  constexpr Clock::duration kLongAbsence = 30s;
  if (!engine_->is_over_flood_bound() || engine_->messages_taken() != messages_taken_) {
    last_take_ = now;
  }
  messages_taken_ = engine_->messages_taken();
  if (now - last_take_ > kLongAbsence) engine_->raise_flood_bound();
}

}  // namespace pinion::transport
