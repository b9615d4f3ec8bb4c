#include "transport/engine/engine.h"

#include <gtest/gtest.h>

#include <deque>
#include <random>

namespace pinion::transport {
namespace {

// One end of a lane that has little room, and refuses or delays at random whatever a lane may.
class FickleLane final : public NodeLane {
 public:
  FickleLane(Peer self, std::mt19937& random)
      : NodeLane({Reach::kNode, 64, 200, counters.bytes_sent_self}), self_(self), random_(random) {}

  bool send(Peer, const Header& header, const Buffer& payload, size_t position,
            size_t size) override {
    if (other->inbox_.size() >= 3) return false;
    other->inbox_.emplace_back(header, size);
    payload.pack(position, size, other->inbox_.back().second.data());
    return true;
  }

  bool poll(Sink& sink) override {
    if (!reads_.empty() && sometimes()) {
      sink.on_read(reads_.front().first, reads_.front().second);
      reads_.pop_front();
    }
    if (inbox_.empty()) return false;
    sink.on_packet(1 - self_, inbox_.front().first, inbox_.front().second);
    inbox_.pop_front();
    return true;
  }

  Exposure expose(Range memory, cache::Access) override {
    if (sometimes()) return {};
    ++exposures;
    return {{memory.begin}};
  }
  void unexpose(const Exposure&) override { --exposures; }

  Read read(Peer, RemoteMemory source, const Exposure& target, size_t offset, size_t size,
            uint64_t token) override {
    if (sometimes()) return Read::kRefused;
    std::memcpy(pointer_to(target.memory.address + offset), pointer_to(source.address + offset),
                size);
    if (!sometimes()) return Read::kDone;
    reads_.emplace_back(token, size);
    return Read::kStarted;
  }

  void wake_peers(Clock::time_point) override {}
  void attend(Peer, uint64_t, Range) override {}
  bool is_attended(Peer, uint64_t) override { return false; }
  bool prefers_packets(Peer, uint64_t, size_t) override { return sometimes(); }
  uint64_t offer(Peer) override { return sometimes() ? 0 : ++last_ticket_; }
  bool retract(Peer, uint64_t ticket) override { return !sender_wins(ticket); }
  bool claim(Peer, uint64_t ticket) override { return sender_wins(ticket); }
  bool write(Peer, Range source, RemoteMemory target) override {
    if (sometimes()) return false;
    std::memcpy(pointer_to(target.address), pointer_to(source.begin), source.size());
    return true;
  }

  FickleLane* other = nullptr;
  int exposures = 0;

 private:
  static bool sender_wins(uint64_t ticket) { return ticket % 2 == 0; }
  bool sometimes() { return random_() % 4 == 0; }

  const Peer self_;
  std::mt19937& random_;
  std::deque<std::pair<Header, std::vector<std::byte>>> inbox_;
  std::deque<std::pair<uint64_t, size_t>> reads_;
  uint64_t last_ticket_ = 0;
};

// A transfer with memory of its own, dense or on every other byte.
struct Side {
  Side(size_t size, std::mt19937& random) : stride(1 + random() % 2), memory(2 * size + 1) {
    for (std::byte& byte : memory) byte = static_cast<std::byte>(random());
    before = memory;
    transfer.buffer = Buffer::of(memory.data(), size);
    if (stride == 2) transfer.buffer.layout = Layout::repeat(Layout::bytes(1), size, 2);
  }

  size_t stride;
  std::vector<std::byte> memory;
  std::vector<std::byte> before;
  Transfer transfer;
};

void expect_delivered(const Side& send, const Side& receive) {
  ASSERT_TRUE(send.transfer.done() && receive.transfer.done());
  ASSERT_EQ(receive.transfer.message_size, send.transfer.buffer.size);
  std::vector<std::byte> expected = receive.before;
  for (size_t i = 0; i < receive.transfer.accepted_size(); ++i) {
    expected[i * receive.stride] = send.before[i * send.stride];
  }
  ASSERT_TRUE(receive.memory == expected);
}

TEST(Engine, DeliversInOrderWhateverTheLaneDoes) {
  constexpr size_t kMessages = 3000;
  std::mt19937 random(1);
  std::array<FickleLane, 2> lanes = {FickleLane(0, random), FickleLane(1, random)};
  lanes[0].other = &lanes[1];
  lanes[1].other = &lanes[0];
  cuda::Driver driver;
  cache::Pool pool;
  DeviceAccess devices(driver, pool);
  std::array<Presence, 2> presences;
  const NativeBuffering buffering{.within_node = 600};
  std::array<Engine, 2> engines = {Engine({nullptr, &lanes[0]}, devices, presences[0], buffering),
                                   Engine({&lanes[1], nullptr}, devices, presences[1], buffering)};
  Clock::time_point now = Clock::now();
  std::array<std::deque<Side>, 2> sends;
  std::array<std::deque<Side>, 2> receives;

  for (size_t step = 0; step < 200 * kMessages; ++step) {
    const int rank = random() % 2;
    const size_t size = random() % (size_t{1} << random() % 12);
    const auto action = random() % 16;
    if (action == 0 && sends[rank].size() < kMessages) {
      Side& side = sends[rank].emplace_back(size, random);
      side.transfer.envelope = {7, rank, 0};
      side.transfer.peer = 1 - rank;
      const bool synchronous = random() % 4 == 0;
      side.transfer.may_be_spooled = !synchronous;
      engines[rank].send(side.transfer, synchronous);
      // A send that is done has no further use for its buffer.
      if (side.transfer.done()) std::fill(side.memory.begin(), side.memory.end(), std::byte{});
    } else if (action == 1 && receives[rank].size() < kMessages) {
      Side& side = receives[rank].emplace_back(random() % 4 == 0 ? size : 2048, random);
      side.transfer.envelope = {7, random() % 2 == 0 ? 1 - rank : Envelope::kAny, 0};
      engines[rank].receive(side.transfer);
    } else if (action == 2) {
      engines[rank].on_idle(now += std::chrono::milliseconds(1), Waiting::kYes);
    } else {
      engines[rank].progress();
    }
  }
  for (const int rank : {0, 1}) {
    EXPECT_FALSE(engines[rank].busy());
    EXPECT_EQ(presences[rank].work, 0);
    EXPECT_EQ(lanes[rank].exposures, 0);
    for (size_t i = 0; i < kMessages; ++i) {
      ASSERT_NO_FATAL_FAILURE(expect_delivered(sends[rank].at(i), receives[1 - rank].at(i))) << i;
    }
  }
}

// Takes no packet. At its first poll it brings one whole message, and loses the peer.
class LosingLane final : public Lane {
 public:
  explicit LosingLane(bool was_sent_to)
      : Lane({Reach::kNode, 64, 200, counters.bytes_sent_self}), was_sent_to_(was_sent_to) {}

  bool send(Peer, const Header&, const Buffer&, size_t, size_t) override { return false; }
  bool poll(Sink& sink) override {
    if (std::exchange(lost_, true)) return false;
    sink.on_packet(1, envelope_header(kEager, {7, 1, 0}, 0), {});
    sink.on_lost(1, {"it has gone"}, was_sent_to_);
    return true;
  }
  Exposure expose(Range, cache::Access) override { return {}; }
  Read read(Peer, RemoteMemory, const Exposure&, size_t, size_t, uint64_t) override {
    return Read::kRefused;
  }

 private:
  const bool was_sent_to_;
  bool lost_ = false;
};

enum class Sent { kNothing, kToTheLane, kToTheOutbox };

// Returns whether the last receive failed, unless the job ends first.
bool outlive_loss(Sent sent, int receives) {
  LosingLane lane(sent == Sent::kToTheLane);
  cuda::Driver driver;
  cache::Pool pool;
  DeviceAccess devices(driver, pool);
  Presence presence;
  Engine engine({nullptr, &lane}, devices, presence);
  std::array<Transfer, 3> transfers;
  for (Transfer& transfer : transfers) transfer.match({7, 1, 0}, 1, 0);
  if (sent == Sent::kToTheOutbox) engine.send(transfers[0], false);
  engine.progress();
  for (int i = 1; i <= receives; ++i) engine.receive(transfers[i]);
  for (int period = 0; period < 20; ++period) {
    engine.on_idle(Clock::now() + std::chrono::seconds(period), Waiting::kYes);
    engine.progress();
  }
  return transfers[receives].failure != nullptr;
}

TEST(EngineDeathTest, ALossEndsTheJobOnlyIfItTookAMessageAndNoCallSaysSo) {
  EXPECT_FALSE(outlive_loss(Sent::kNothing, 1));
  EXPECT_TRUE(outlive_loss(Sent::kToTheLane, 2));
  EXPECT_DEATH(outlive_loss(Sent::kToTheLane, 1), "cannot be delivered");
  EXPECT_DEATH(outlive_loss(Sent::kToTheOutbox, 1), "cannot be delivered");
}

}  // namespace
}  // namespace pinion::transport
