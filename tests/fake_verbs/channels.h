// What the rest of the double needs of completion channels.
#pragma once

#include "tests/fake_verbs/adapter.h"

namespace fake_verbs {

// Raises the event for a new completion, if its queue is armed for one of that kind. Needs the lock
// of the owner's Node.
void notify(pid_t owner, Notification& notification, bool solicited);

// At the start and the end of a completion queue that has a channel. They need the adapter's mutex.
void join_channel(Adapter& self, CompletionQueue& queue);
void leave_channel(Adapter& self, CompletionQueue& queue);

// ibv_req_notify_cq.
int request_notification(ibv_cq* queue, int solicited_only);

}  // namespace fake_verbs
