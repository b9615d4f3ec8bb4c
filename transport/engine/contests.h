// Messages whose receive is shared: posted both here and with another matcher, the native MPI's.
//
// Only one of the two may fill it. So when a message comes for such a receive, the matcher holds
// it, and all later ones of its context. The receive's owner, the arbiter, then cancels it with the
// other matcher, and so learns whose it is.
//
// The arbiter may be unable to do that while it is blocked in the native MPI, and what it waits for
// there may depend on the sender of a held message. So this lets those senders go on, at most one
// for each posted receive. Needs the engine's lock, unless a call says otherwise.
#pragma once

#include "transport/engine/outbox.h"
#include "transport/engine/spooler.h"

namespace pinion::transport {

class Contests {
 public:
  Contests(Matcher& matcher, Outbox& outbox, Spooler& spooler)
      : matcher_(matcher), outbox_(outbox), spooler_(spooler) {}

  // These two need no lock.
  bool any() const { return any_.load(std::memory_order_relaxed); }
  void count_blocked_arbiters(int change) const { blocked_arbiters_ += change; }

  // After a message has been held or admitted.
  void note_change() {
    const bool any = !matcher_.contested().empty();
    any_.store(any, std::memory_order_relaxed);
    has_news_ = any;
    if (!any) since_.reset();
  }

  // Call it now and then while the rank waits.
  void release_senders(Clock::time_point now);
  // How soon to call that again. Nothing if there is no need.
  std::optional<Clock::duration> patience() const;

 private:
  void release_senders_among(const Matcher::Contested& messages);
  void release_sender(UnexpectedMessage& message);

  Matcher& matcher_;
  Outbox& outbox_;
  Spooler& spooler_;
  std::atomic<bool> any_{false};
  mutable std::atomic<int> blocked_arbiters_{0};
  bool has_news_ = false;  // Since senders were last released.
  std::optional<Clock::time_point> since_;
};

}  // namespace pinion::transport
