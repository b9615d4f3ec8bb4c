#include "transport/engine/outbox.h"

#include <utility>

namespace pinion::transport {
namespace {

// A small send that has to wait is copied and completes, as programs expect of MPI. Past this much
// copied data it completes only when it has gone, which slows a flood down to its receiver's pace.
constexpr size_t kMostCopiedBytes = 4 * kMiB;

// So that one long stream does not keep the caller from its other work.
constexpr int kFragmentsAtOnce = 32;

class Batch {
 public:
  explicit Batch(Lane& lane) : lane_(lane.network) {
    if (lane_) lane_->begin_batch();
  }
  Batch(const Batch&) = delete;
  Batch& operator=(const Batch&) = delete;
  ~Batch() {
    if (lane_) lane_->end_batch();
  }

 private:
  NetworkLane* const lane_;
};

}  // namespace

Outbox::Outbox(const Routes& routes, OpenTransfers& open_transfers)
    : routes_(routes), open_transfers_(open_transfers), queues_(routes.size()) {}

Outbox::~Outbox() {
  for (const Peer peer : waiting_) drop(peer);
}

void Outbox::drop(Peer peer) {
  queues_[peer].dropped = true;
  for (Items* items : {&queues_[peer].ordered, &queues_[peer].streams}) {
    while (!items->empty()) discard(items->pop_front());
  }
}

void Outbox::discard(Item* item) {
  if (item->transfer == nullptr) copied_bytes_ -= sizeof(Item) + item->copy.size();
  delete item;
}

void Outbox::send(Peer to, const Header& header, Bytes payload) {
  const Buffer bytes = Buffer::of(payload.data(), payload.size());
  if (try_send(to, header, bytes) || queues_[to].dropped) return;
  enqueue_copy(to, {header, bytes, 0, bytes.size, nullptr, 0, {}, {}});
}

void Outbox::send_message(Transfer& send, const Header& header) {
  const Peer to = send.peer;
  const size_t size = send.buffer.size;
  Item item{header, send.buffer, 0, size, &send, size, {}, {}};
  // No one waits for one send of a nonblocking collective, so a copy would gain nothing.
  const size_t most_to_copy = send.activity ? kKiB : routes_[to]->traits.fragment_size;
  bool moved = false;
  const Batch batch(*routes_[to]);
  if (!queues_[to].ordered.empty()) drain(to, queues_[to].ordered);
  if (queues_[to].ordered.empty() && advance(to, item, moved)) {
    send.finish();
  } else if (size <= most_to_copy && copied_bytes_ < kMostCopiedBytes) {
    enqueue_copy(to, std::move(item));
    send.finish();
  } else {
    open_transfers_.open(send, size);
    enqueue(to, queues_[to].ordered, std::move(item));
  }
}

void Outbox::stream(Transfer& send, size_t position, size_t size) {
  counters.bytes_streamed.add(size);
  const Header header{send.peer_id, position, 0, kData, send.urgency(Urgency::kAlways)};
  enqueue(send.peer, queues_[send.peer].streams,
          {header, send.buffer, position, position + size, &send, size, {}, {}});
}

bool Outbox::flush() {
  bool moved = false;
  std::erase_if(waiting_, [&](Peer peer) {
    Queues& queues = queues_[peer];
    const Batch batch(*routes_[peer]);
    moved |= drain(peer, queues.ordered);
    if (queues.ordered.empty()) moved |= drain(peer, queues.streams);
    queues.waiting = !queues.ordered.empty() || !queues.streams.empty();
    if (!queues.waiting) routes_[peer]->note_backlog(peer, false);
    return !queues.waiting;
  });
  return moved;
}

// Sends fragments while the lane takes them. True when the item has gone.
bool Outbox::advance(Peer to, Item& item, bool& moved) {
  const size_t fragment_size = routes_[to]->traits.fragment_for(item.bytes.size);
  Lane& lane = *routes_[to];
  const uint64_t multicast = item.transfer && lane.node ? item.transfer->multicast : 0;
  for (int sent = 0; sent < kFragmentsAtOnce; ++sent) {
    const size_t size = std::min(fragment_size, item.end - item.position);
    const bool taken = multicast != 0 ? lane.node->send_shared(to, item.header, item.bytes,
                                                               item.position, size, multicast)
                                      : lane.send(to, item.header, item.bytes, item.position, size);
    if (!taken) return false;
    moved = true;
    item.position += size;
    if (item.position == item.end) return true;
    const Header& last = item.header;
    item.header = last.kind == kData ? Header{last.subject, item.position, 0, kData, last.urgency}
                                     : Header{0, 0, 0, kMore, last.urgency};
  }
  return false;
}

bool Outbox::drain(Peer to, Items& items) {
  bool moved = false;
  while (!items.empty() && advance(to, *items.front(), moved)) {
    Item* item = items.pop_front();
    if (item->transfer) open_transfers_.settle(*item->transfer, item->share);
    discard(item);
  }
  return moved;
}

void Outbox::enqueue(Peer to, Items& items, Item&& item) {
  items.push_back(*new Item(std::move(item)));
  if (std::exchange(queues_[to].waiting, true)) return;
  waiting_.push_back(to);
  routes_[to]->note_backlog(to, true);
}

// For an item that starts at position 0.
void Outbox::enqueue_copy(Peer to, Item&& item) {
  item.copy.resize(item.end);
  item.bytes.pack(0, item.end, item.copy.data());
  item.bytes = Buffer::of(item.copy.data(), item.end);
  item.transfer = nullptr;
  copied_bytes_ += sizeof(Item) + item.end;
  enqueue(to, queues_[to].ordered, std::move(item));
}

}  // namespace pinion::transport
