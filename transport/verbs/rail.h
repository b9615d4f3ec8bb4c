// One port with its queues and connections. A lane's first rail carries packets and reads, and its
// second only reads.
#pragma once

#include <deque>

#include "transport/verbs/completion_channel.h"
#include "transport/verbs/send_queues.h"
#include "transport/verbs/sizes.h"

namespace pinion::transport::verbs {

class Rail {
 public:
  struct Settings {
    size_t index;  // 0 or 1.
    Peer self;
    size_t peers;
    uint64_t secret;
    Sizes sizes;
    std::chrono::seconds patience;
  };

  static Result<std::unique_ptr<Rail>> open(const Adapter& adapter, CompletionChannels& channels,
                                            cache::RegistrationCache& cache,
                                            const Settings& settings);

  const Adapter& adapter() const { return adapter_; }
  Datagrams& datagrams() { return *datagrams_; }
  Connections& connections() { return *connections_; }
  const Connections& connections() const { return *connections_; }
  SendQueues& sends() { return *sends_; }
  ReceiveQueue& receives() { return *receives_; }  // Only of the first rail.

  // Polls the completion queue once, and handles all but arrivals and finished reads. Those are
  // added to the two lists, so this may be called in the middle of anything. True if there were
  // any.
  bool reap();
  std::vector<ibv_wc> arrivals;
  std::vector<Read> finished_reads;

  void queue_read(const Read& read) { waiting_reads_.push_back(read); }
  // Posts those that have a connection and room.
  void post_reads();
  bool has_waiting_reads() const { return !waiting_reads_.empty(); }
  bool has_reads() const { return has_waiting_reads() || sends_->has_reads(); }

  // Takes the reads that wait for a connection for which `unfit` holds.
  template <class Predicate>
  std::vector<Read> take_waiting_reads(Predicate unfit) {
    std::vector<Read> taken;
    std::erase_if(waiting_reads_, [&](const Read& read) {
      return unfit(connections_->to(read.from)) && (taken.push_back(read), true);
    });
    return taken;
  }

  // Stops a connection that has failed, and returns the reads that it has not finished.
  std::vector<Read> close(Connection& connection);
  void fail_all(const Failure& cause);
  // Fails the connections that the adapter's asynchronous events concern.
  void look_for_faults();

 private:
  explicit Rail(const Adapter& adapter) : adapter_(adapter) {}
  void on_error(Connection& connection, ibv_wc_status status);

  // Members are destroyed in reverse order, so the queue pairs go before what they use.
  const Adapter& adapter_;
  Owned<ibv_cq> completions_{nullptr, nullptr};
  std::unique_ptr<ReceiveQueue> receives_;
  std::optional<SendQueues> sends_;
  std::unique_ptr<Datagrams> datagrams_;
  std::optional<Connections> connections_;
  std::deque<Read> waiting_reads_;
};

}  // namespace pinion::transport::verbs
