// Passes the segment to ranks that cannot open it through /proc, as in containers with user or PID
// namespaces of their own. They need only share a network namespace with the segment's owner.
//
// A mailbox is a Unix socket with an abstract name, which vanishes with its process. Anyone may
// send to it, but only its rank can receive, and that takes no other file than the one that it
// expects.
#pragma once

#include "transport/shm/segment.h"

namespace pinion::transport::shm {

struct MailboxAddress {
  uint64_t name = 0;  // 0 for none.
  uint64_t network_namespace = 0;
};

class Mailbox {
 public:
  static Result<Mailbox> open();

  // What has been posted before this call.
  Result<Descriptor> take(const FileAddress& wanted) const;

  MailboxAddress address;

 private:
  Descriptor socket_;
};

// Nothing is sent to another network namespace, since here that name could be anyone's.
void post(const Descriptor& file, const MailboxAddress& to);

}  // namespace pinion::transport::shm
