#include "interpose/mpi/p2p/shared_receive.h"

#include "interpose/mpi/runtime/native_progress.h"

namespace pinion::mpi::PINION_ABI {
namespace {

// Keeps the native calls that this file makes from serving the receives again.
class Serving {
 public:
  Serving() = default;
  Serving(const Serving&) = delete;
  Serving& operator=(const Serving&) = delete;
  ~Serving() { --depth_; }

  bool is_nested() const { return nested_; }

 private:
  static inline constinit thread_local int depth_ = 0;
  const bool nested_ = depth_++ > 0;
};

void count_undecided(int change) PINION_NEEDS_LOCK {
  undecided_receives.store(undecided_receives.load(std::memory_order_relaxed) + change,
                           std::memory_order_relaxed);
}

}  // namespace

SharedReceive::SharedReceive(const Message& message)
    : given_(message.arguments),
      persistent_(message.persistent),
      has_lasting_type_(message.has_lasting_type || message.attended),
      native_half_(message) {
  engine_half_.direction = Direction::kReceive;
  engine_half_.comm = given_.comm;
  engine_half_.address = message.address;
  engine_half_.transfer.buffer = message.buffer;
  engine_half_.transfer.memory = message.memory;
  if (native_half_.failed()) stage_ = Stage::kNative;
}

// It is still undecided only if the program has left it pending at MPI_Finalize.
SharedReceive::~SharedReceive() {
  if (stage_ > Stage::kPosted) return;
  const EngineGuard guard;
  leave_list();
  count_undecided(-1);
}

RouteOrder* SharedReceive::route_order() const {
  const Communicator* communicator = runtime->communicators->find(given_.comm);
  const bool exists =
      communicator && communicator->context == engine_half_.address.envelope.context;
  return exists ? &communicator->route_order : nullptr;
}

void SharedReceive::start() {
  if (persistent_ && !native_half_.can_start()) return;
  EngineGuard guard;
  auto& engine = runtime->engine;
  RouteOrder* order = route_order();
  const bool has_message = engine->probe(engine_half_.address.envelope) != nullptr;
  if (order && (!persistent_ || has_lasting_type_) &&
      order->starts_with_native(has_message, engine->messages_taken())) {
    guard.unlock();
    const bool found = take_native_message();
    guard.lock();
    order = route_order();
    if (order) order->note_native_answer(found);
    if (found) return;
  }

  cancel_wanted_ = cancelling_ = false;
  engine_half_.start_transfer();
  if (!engine_half_.transfer.posted) {
    if (order) order->note_match(true);
    return stage_.store(Stage::kEngine, std::memory_order_relaxed);
  }
  count_undecided(1);
  const bool expects_lanes = order && order->expects_lanes();
  if (!expects_lanes) note_native_message();
  stage_.store(Stage::kUnposted, std::memory_order_relaxed);
  unposted_.push_back(*this);
  if (engine_lock.is_biased()) {
    if ((persistent_ || has_lasting_type_) && expects_lanes) return;
    guard.unlock();
    const Serving serving;
    return post_all();
  }
  // Were another thread to post it, this one's next receive could reach the native MPI first.
  try_claim();
  guard.unlock();
  const Serving serving;
  post_natively();
}

bool SharedReceive::take_native_message() {
  int found = 0;
  MessageHandle message{};
  note_native_message();
  native.run<Call::Improbe>(kAnySource, given_.tag, given_.comm, &found, &message, status_ignore());
  if (found == 0) return false;
  RequestHandle handle{};
  const int error =
      forward<Call::Imrecv>(given_.data, LargeCount{given_.count}, given_.type, &message, &handle);
  probed_.emplace(error, handle, NativeTask::Kind::kStarted);
  stage_ = Stage::kProbed;
  return true;
}

void SharedReceive::post_all() {
  for (;;) {
    EngineGuard guard;
    SharedReceive* next = unposted_.front();
    while (next != nullptr && !next->try_claim()) next = next->link_.next;
    guard.unlock();
    if (next == nullptr) return;
    next->post_natively();
  }
}

void SharedReceive::post_natively() {
  EngineGuard guard;
  if (!engine_half_.transfer.posted) return decide(Stage::kEngine);
  unposted_.remove(*this);
  posted_.push_back(*this);
  stage_.store(Stage::kPosted, std::memory_order_relaxed);
  engine_half_.transfer.shared_by = this;
  guard.unlock();
  native_half_.start();
  guard.lock();
  claimed_ = false;
}

bool SharedReceive::ask_native(bool for_engine) {
  const Serving serving;
  if (for_engine && !std::exchange(cancelling_, true)) native_half_.cancel();
  const bool is_over = native_half_.done();
  const EngineGuard guard;
  claimed_ = false;
  if (is_over) decide(native_half_.was_cancelled() ? Stage::kEngine : Stage::kNative);
  return is_over;
}

void SharedReceive::leave_list() {
  (stage_ == Stage::kUnposted ? unposted_ : posted_).remove(*this);
}

void SharedReceive::decide(Stage winner) {
  leave_list();
  claimed_ = false;
  engine_half_.transfer.shared_by = nullptr;
  if (winner == Stage::kNative || cancel_wanted_) runtime->engine->cancel(engine_half_.transfer);
  if (RouteOrder* order = cancel_wanted_ ? nullptr : route_order()) {
    order->note_match(winner == Stage::kEngine);
  }
  if (runtime->has_contests()) runtime->engine->settle_contests();
  count_undecided(-1);
  stage_.store(winner, std::memory_order_release);
}

// The native MPI fills like receives in their order, so a test of a later one seldom tells more.
bool SharedReceive::can_skip_test() {
  constexpr unsigned kPollsPerTest = 32;
  const SharedReceive* earlier = link_.previous;
  return stage_ == Stage::kPosted && !cancel_wanted_ && earlier != nullptr &&
         earlier->given_.comm == given_.comm && earlier->given_.tag == given_.tag &&
         ++polls_ % kPollsPerTest != 0;
}

bool SharedReceive::done() {
  const Stage before = stage_.load(std::memory_order_acquire);
  if (before == Stage::kPosted && runtime->has_contests()) {
    serve_all();
  } else if (before == Stage::kUnposted && !engine_half_.done()) {
    return false;
  }
  if (stage_.load(std::memory_order_acquire) <= Stage::kPosted) {
    EngineGuard guard;
    if (stage_ > Stage::kPosted || can_skip_test() || !try_claim()) return false;
    if (stage_ == Stage::kUnposted) {
      decide(Stage::kEngine);
    } else {
      // The engine ends a shared receive only when it has lost a peer or the communicator.
      const bool is_unwanted = cancel_wanted_ || engine_half_.done();
      guard.unlock();
      ask_native(is_unwanted);
    }
  }
  switch (stage_.load(std::memory_order_acquire)) {
    case Stage::kEngine: return engine_half_.done();
    case Stage::kNative: return true;
    case Stage::kProbed: return probed_->done();
    default: return false;
  }
}

Outcome SharedReceive::finish(Status* status) {
  if (stage_ == Stage::kEngine) return engine_half_.finish(status);
  return stage_ == Stage::kNative ? native_half_.finish(status) : probed_->finish(status);
}

void SharedReceive::cancel() {
  EngineGuard guard;
  if (stage_ > Stage::kPosted) return;
  cancel_wanted_ = true;
  if (!try_claim()) return;
  if (stage_ == Stage::kUnposted) return decide(Stage::kEngine);
  guard.unlock();
  ask_native(true);
}

void SharedReceive::serve_all() {
  const Serving serving;
  if (serving.is_nested() || runtime == nullptr) return;
  post_all();
  for (bool decided = true; decided && runtime->has_contests();) {
    std::vector<SharedReceive*> claimed;
    {
      const EngineGuard guard;
      for (const transport::Transfer* contested : runtime->engine->settle_contests()) {
        auto* receive = static_cast<SharedReceive*>(contested->shared_by);
        if (receive->try_claim()) claimed.push_back(receive);
      }
    }
    decided = false;
    for (SharedReceive* receive : claimed) decided |= receive->ask_native(true);
  }
}

void SharedReceive::test_oldest() {
  for (bool decided = true; decided;) {
    EngineGuard guard;
    SharedReceive* oldest = posted_.front();
    if (oldest == nullptr || !oldest->try_claim()) return;
    guard.unlock();
    decided = oldest->ask_native(false);
  }
}

void serve_undecided_receives() { SharedReceive::serve_all(); }

CallWithUndecidedReceives::CallWithUndecidedReceives(Call call) {
  if (Serving().is_nested() || runtime == nullptr) return;
  SharedReceive::serve_all();
  // Open MPI's progress hook serves them during the call.
  if (!kCallTraits[index_of(call)].may_wait || (native.opal_progress && has_progress_hook()))
    return;
  SharedReceive::test_oldest();
  blocks_in_ = runtime;
  runtime->engine.unguarded().contests().count_blocked_arbiters(1);
}

CallWithUndecidedReceives::~CallWithUndecidedReceives() {
  if (blocks_in_ == nullptr || blocks_in_ != runtime) return;
  runtime->engine.unguarded().contests().count_blocked_arbiters(-1);
}

}  // namespace pinion::mpi::PINION_ABI
