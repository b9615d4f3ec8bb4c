// A receive from any source whose message may come by a lane or through the native MPI.
//
// It is posted with both, on the program's buffer, and is undecided until one of them has it alone.
// The native MPI fills it without asking. The engine must first have it cancelled there
// (transport/engine/contests.h), which any of the program's threads does on its way through Pinion.
//
// Posting and cancelling cost more than a message between neighbours. So after a run of messages
// from lanes, the native MPI gets the receive only when the rank next calls it or has waited a
// while.
#pragma once

#include "interpose/mpi/p2p/native_message.h"

namespace pinion::mpi::PINION_ABI {

class SharedReceive final : public Task {
 public:
  explicit SharedReceive(const Message& message);
  ~SharedReceive() override;

  void start() override;
  bool failed() const override { return stage_ == Stage::kNative && native_half_.failed(); }
  bool done() override;
  Outcome finish(Status* status) override;
  void cancel() override;
  bool delivers_late() const override { return true; }

  static void serve_all() PINION_WITHOUT_LOCK;
  // Finds some of those that the native MPI has filled.
  static void test_oldest() PINION_WITHOUT_LOCK;

 private:
  enum class Stage : uint8_t {
    kUnposted,  // Undecided, and so far only with the engine.
    kPosted,    // Undecided.
    kEngine,
    kNative,
    kProbed,  // The native MPI had a message at the start.
  };

  // The communicator's, unless that has been freed.
  RouteOrder* route_order() const PINION_NEEDS_LOCK;
  bool take_native_message() PINION_WITHOUT_LOCK;
  bool can_skip_test() PINION_NEEDS_LOCK;
  static void post_all() PINION_WITHOUT_LOCK;
  // One thread at a time works on an undecided receive. The next two need that claim, and end it.
  bool try_claim() PINION_NEEDS_LOCK { return !std::exchange(claimed_, true); }
  void post_natively() PINION_WITHOUT_LOCK;
  // True if that has decided it. Another thread may then destroy it at once.
  bool ask_native(bool for_engine) PINION_WITHOUT_LOCK;
  void decide(Stage winner) PINION_NEEDS_LOCK;
  void leave_list() PINION_NEEDS_LOCK;

  const Arguments given_;
  const bool persistent_;
  const bool has_lasting_type_;
  Request engine_half_;
  NativeMessage native_half_;
  std::optional<NativeTask> probed_;
  std::atomic<Stage> stage_{Stage::kEngine};
  bool claimed_ PINION_GUARDED = false;
  unsigned polls_ PINION_GUARDED = 0;
  bool cancel_wanted_ PINION_GUARDED = false;  // By the program.
  bool cancelling_ = false;                    // With the native MPI. The claim covers it.
  Link<SharedReceive> link_;

  using Receives = List<SharedReceive, &SharedReceive::link_>;
  static inline constinit Receives unposted_ PINION_GUARDED;
  static inline constinit Receives posted_ PINION_GUARDED;
};

}  // namespace pinion::mpi::PINION_ABI
