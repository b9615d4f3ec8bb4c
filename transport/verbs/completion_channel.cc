#include "transport/verbs/completion_channel.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/eventfd.h>

#include <array>

namespace pinion::transport::verbs {

Result<std::unique_ptr<CompletionChannels>> CompletionChannels::open(const Library& verbs) {
  Descriptor interruption(eventfd(0, EFD_CLOEXEC));
  if (!interruption) return Failure::from_errno("eventfd");
  return std::unique_ptr<CompletionChannels>(
      new CompletionChannels(verbs, std::move(interruption)));
}

ibv_comp_channel* CompletionChannels::add(const Adapter& adapter) {
  Owned<ibv_comp_channel> channel = adapter.create_comp_channel();
  if (!channel || fcntl(channel->fd, F_SETFL, O_NONBLOCK) != 0) return nullptr;
  return channels_.emplace_back(std::move(channel)).get();
}

void CompletionChannels::arm(Arming wanted) {
  if (arming_.load() >= wanted) return;
  arming_.store(wanted);
  for (const Queues& rail : queues_) {
    ibv_req_notify_cq(rail.packets, wanted == Arming::kSolicited ? 1 : 0);
    ibv_req_notify_cq(rail.datagrams, 1);
  }
}

// A program that streams has a backlog all the time. `backlog_mark_` limits the events to one for
// each time that the progress thread calls `take_backlog_mark`.
void CompletionChannels::note_backlog() {
  if (backlog_mark_.load(std::memory_order_relaxed)) return widen();
  backlog_mark_.store(true, std::memory_order_relaxed);
  arm(Arming::kAny);
}

bool CompletionChannels::wait(Clock::duration longest) {
  std::array<pollfd, 1 + kMostChannels> sources = {{{interruption_.get(), POLLIN, 0}}};
  for (size_t i = 0; i < channels_.size(); ++i) sources.at(1 + i) = {channels_[i]->fd, POLLIN, 0};
  const timespec limit = as_timespec(longest);
  if (ppoll(sources.data(), 1 + channels_.size(), &limit, nullptr) <= 0) return false;
  ibv_cq* queue = nullptr;
  void* context = nullptr;
  bool had_event = false;
  for (const auto& channel : channels_) {
    for (; verbs_.get_cq_event(channel.get(), &queue, &context) == 0; had_event = true) {
      verbs_.ack_cq_events(queue, 1);
    }
  }
  if (had_event) arming_.store(Arming::kOff);
  return had_event;
}

void CompletionChannels::interrupt() { eventfd_write(interruption_.get(), 1); }

}  // namespace pinion::transport::verbs
