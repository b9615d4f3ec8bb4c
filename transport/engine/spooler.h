// Receives a large message into the rank's own memory when its receive does not come, so that its
// standard-mode send completes.
//
// The native MPIs buffer messages up to a limit, which may be above a lane's eager limit, and
// programs that both send before they receive depend on that. A message within the native MPI's
// limit is spooled once the rank has waited about as long as copying it takes. Any other is spooled
// only after a standstill of seconds, in case that limit is higher than Pinion knows. Needs the
// engine's lock.
#pragma once

#include <list>

#include "transport/engine/device/deliveries.h"
#include "transport/engine/matcher.h"

namespace pinion::transport {

struct Spool {
  Deliveries::Block data;
  Transfer transfer;            // From the sender into `data`.
  Transfer* receive = nullptr;  // The program's, once it has one.
  std::list<Spool>::iterator place;
};

class Spooler {
 public:
  explicit Spooler(Deliveries& deliveries) : deliveries_(deliveries) {}

  // A rendezvous message of a standard-mode send is now without a receive. `waitlist` says whether
  // the native MPI would buffer it: even while this rank computes, while it is in MPI, or not at
  // all.
  void add(UnexpectedMessage& message, UnexpectedMessage::Waitlist waitlist);
  // For every rendezvous message that leaves the matcher.
  void remove(UnexpectedMessage& message);

  bool has_promised() const { return !at_once_.empty() || !promised_.empty(); }

  // Call it now and then. Returns a message that now has a spool, whose transfer is yet to start.
  UnexpectedMessage* take_due(Clock::time_point now, bool waiting);
  // How much longer the rank must wait until one is due. Nothing if there is none.
  std::optional<Clock::duration> time_until_due() const;

  // Gives a spooled message its receive, which `progress` finishes.
  void attach(Spool& spool, Transfer& receive);
  bool has_receives() const { return !attached_.empty(); }
  bool progress();

 private:
  using Waitlist = List<UnexpectedMessage, &UnexpectedMessage::in_waitlist>;

  Waitlist& list_for(UnexpectedMessage::Waitlist waitlist);
  UnexpectedMessage* next() const;
  Clock::duration patience_for(const UnexpectedMessage& message) const;

  Deliveries& deliveries_;
  Waitlist at_once_;
  Waitlist promised_;
  Waitlist others_;
  std::list<Spool> unattached_;
  std::list<Spool> attached_;
  size_t bytes_ = 0;
  Clock::duration standstill_patience_{};
  Clock::time_point patience_ends_;  // When `standstill_patience_` is reset.
  Clock::duration waited_{};         // Since an RTS was last received or spooled.
  std::optional<Clock::time_point> last_look_;
};

}  // namespace pinion::transport
