// Completion channels. A channel is a pipe that holds, for each event, the handle of its completion
// queue. Whichever process adds a completion writes the event, so the owner needs to make no call.

#include "tests/fake_verbs/channels.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>

namespace fake_verbs {
namespace {

// Opens both ends of a process's pipe. The result has its own O_NONBLOCK, and raises no SIGPIPE.
int reopen_pipe(pid_t process, int fd) {
  char path[64];
  std::snprintf(path, sizeof path, "/proc/%d/fd/%d", process, fd);
  return open(path, O_RDWR | O_NONBLOCK | O_CLOEXEC);
}

void write_event(int pipe, uint32_t queue) {
  if (write(pipe, &queue, sizeof queue) != sizeof queue) die("cannot raise an event: %m");
}

Notification& notification_of(Adapter& self, const ibv_cq& queue) {
  return self.node.ring<Completion>(static_cast<const CompletionQueue&>(queue).ring).notification;
}

}  // namespace

void notify(pid_t owner, Notification& notification, bool solicited) {
  if (notification.armed < (solicited ? Armed::kSolicited : Armed::kAny)) return;
  notification.armed = Armed::kNo;
  const int pipe = reopen_pipe(owner, notification.pipe);
  if (pipe < 0) {
    if (errno == EMFILE || errno == ENFILE) die("cannot open a completion channel: %m");
    return;  // The owner has just died.
  }
  write_event(pipe, notification.queue);
  close(pipe);
}

void join_channel(Adapter& self, CompletionQueue& queue) {
  auto& channel = *static_cast<Channel*>(queue.channel);
  channel.queues.push_back(&queue);
  ++channel.refcnt;
  const std::lock_guard lock(self.node);
  notification_of(self, queue) = {Armed::kNo, channel.both_ends, queue.handle};
}

void leave_channel(Adapter& self, CompletionQueue& queue) {
  if (queue.unacknowledged > 0) {
    die("ibv_destroy_cq would wait for ever for %u unacknowledged events", queue.unacknowledged);
  }
  auto& channel = *static_cast<Channel*>(queue.channel);
  std::erase(channel.queues, &queue);
  --channel.refcnt;
  const std::lock_guard lock(self.node);
  std::vector<uint32_t> others;  // The kernel drops the queue's unread events, and only those.
  for (uint32_t event = 0; read(channel.both_ends, &event, sizeof event) == sizeof event;) {
    if (event != queue.handle) others.push_back(event);
  }
  for (const uint32_t event : others) write_event(channel.both_ends, event);
}

int request_notification(ibv_cq* queue, int solicited_only) {
  const Call call;
  if (queue->channel == nullptr) die("a completion queue without a channel is armed");
  ++call->counts.notification_requests;
  const std::lock_guard lock(call->node);
  Armed& armed = notification_of(*call, *queue).armed;
  armed = std::max(armed, solicited_only != 0 ? Armed::kSolicited : Armed::kAny);
  return 0;
}

}  // namespace fake_verbs

using namespace fake_verbs;

ibv_comp_channel* ibv_create_comp_channel(ibv_context* context) {
  const Call call;
  if (call->settings.faults.no_channel) return refuse(EMFILE);
  int ends[2];
  if (pipe2(ends, O_CLOEXEC) != 0) return nullptr;
  close(ends[1]);
  const int both_ends = reopen_pipe(getpid(), ends[0]);
  if (both_ends < 0) die("cannot open a completion channel: %m");
  ++static_cast<Context*>(context)->users;
  return new Channel{{context, ends[0], 0}, both_ends, {}};
}

int ibv_destroy_comp_channel(ibv_comp_channel* handle) {
  const Call call;
  auto* channel = static_cast<Channel*>(handle);
  if (!channel->queues.empty()) return errno = EBUSY;
  close(channel->fd);
  close(channel->both_ends);
  --static_cast<Context*>(channel->context)->users;
  delete channel;
  return 0;
}

int ibv_get_cq_event(ibv_comp_channel* channel, ibv_cq** result, void** user) {
  for (uint32_t event = 0; read(channel->fd, &event, sizeof event) == sizeof event;) {
    const Call call;
    for (CompletionQueue* queue : static_cast<Channel*>(channel)->queues) {
      if (queue->handle != event) continue;  // None is left if it was destroyed since the read.
      ++queue->unacknowledged;
      ++call->counts.events;
      *result = queue;
      *user = queue->cq_context;
      return 0;
    }
  }
  return -1;
}

void ibv_ack_cq_events(ibv_cq* handle, unsigned events) {
  const Call call;
  auto& queue = *static_cast<CompletionQueue*>(handle);
  if (events > queue.unacknowledged) {
    die("%u events are acknowledged where %u are due", events, queue.unacknowledged);
  }
  queue.unacknowledged -= events;
}
