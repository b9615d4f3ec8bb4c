#include "transport/verbs/completion_channel.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/eventfd.h>

#include <array>

namespace pinion::transport::verbs {

Result<std::unique_ptr<CompletionChannel>> CompletionChannel::open(const Adapter& adapter) {
  Owned<ibv_comp_channel> channel = adapter.create_comp_channel();
  if (!channel || fcntl(channel->fd, F_SETFL, O_NONBLOCK) != 0) {
    return Failure::from_errno("cannot make a completion channel");
  }
  Descriptor interruption(eventfd(0, EFD_CLOEXEC));
  if (!interruption) return Failure::from_errno("eventfd");
  return std::unique_ptr<CompletionChannel>(
      new CompletionChannel(adapter.library(), std::move(channel), std::move(interruption)));
}

void CompletionChannel::serve(ibv_cq& packets, ibv_cq& datagrams) {
  packets_ = &packets;
  datagrams_ = &datagrams;
}

void CompletionChannel::arm(Arming wanted) {
  if (arming_.load() >= wanted) return;
  arming_.store(wanted);
  ibv_req_notify_cq(packets_, wanted == Arming::kSolicited ? 1 : 0);
  ibv_req_notify_cq(datagrams_, 1);
}

// A program that streams has a backlog all the time. `backlog_mark_` limits the events to one for
// each time that the progress thread calls `take_backlog_mark`.
void CompletionChannel::note_backlog() {
  if (backlog_mark_.load(std::memory_order_relaxed)) return widen();
  backlog_mark_.store(true, std::memory_order_relaxed);
  arm(Arming::kAny);
}

bool CompletionChannel::wait(Clock::duration longest) {
  std::array<pollfd, 2> sources = {{{channel_->fd, POLLIN, 0}, {interruption_.get(), POLLIN, 0}}};
  const timespec limit = as_timespec(longest);
  if (ppoll(sources.data(), sources.size(), &limit, nullptr) <= 0) return false;
  ibv_cq* queue = nullptr;
  void* context = nullptr;
  bool had_event = false;
  for (; verbs_.get_cq_event(channel_.get(), &queue, &context) == 0; had_event = true) {
    verbs_.ack_cq_events(queue, 1);
  }
  if (had_event) arming_.store(Arming::kOff);
  return had_event;
}

void CompletionChannel::interrupt() { eventfd_write(interruption_.get(), 1); }

}  // namespace pinion::transport::verbs
