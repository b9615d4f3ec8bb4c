#include "transport/verbs/credits.h"

#include <gtest/gtest.h>

#include <random>
#include <vector>

namespace pinion::transport::verbs {
namespace {

// One receiver and its senders, with no delay between them.
class Receiver {
 public:
  Receiver(size_t buffers, size_t peers) : windows_(buffers, peers), peers_(peers) {}

  // Sends until the credits run out, and only then lets the receiver answer. Returns the count.
  uint32_t burst(size_t from) {
    Peer& peer = peers_[from];
    if (peer.window.size == 0) {
      windows_.open(peer.window);
      EXPECT_TRUE(peer.credits.receive(peer.window.size));
    }
    uint32_t sent = 0;
    for (; peer.credits.available(); ++sent) {
      peer.credits.spend();
      windows_.on_packet(peer.window, !peer.credits.available());
    }
    if (windows_.is_period_over()) end_period();
    answer(peer);
    return sent;
  }

  // Whether there would be a buffer for each credit.
  bool is_safe() const {
    size_t held = 0;
    for (const Peer& peer : peers_) held += peer.window.size;
    return held <= windows_.needed();
  }

 private:
  struct Peer {
    Window window;
    Credits credits;
  };

  void answer(Peer& peer) {
    if (!windows_.is_worth_a_packet(peer.window)) return;
    EXPECT_TRUE(peer.credits.receive(windows_.hand_back(peer.window)));
  }

  void end_period() {
    for (Peer& peer : peers_) {
      if (!windows_.end_period_of(peer.window)) continue;
      EXPECT_TRUE(windows_.on_surrender(peer.window, peer.credits.surrender()));
      answer(peer);
    }
    windows_.begin_period();
  }

  Windows windows_;
  std::vector<Peer> peers_;
};

TEST(Credits, TheFirstPeerMaySend256AtOnce) { EXPECT_GE(Receiver(4096, 1000).burst(0), 256); }

TEST(Credits, AnActivePeerGets256HoweverManyWereActiveBefore) {
  Receiver receiver(4096, 300);
  for (size_t peer = 0; peer < 300; ++peer) {
    uint32_t sent = 0;
    for (int round = 0; round < 600 && sent < 256; ++round) sent = receiver.burst(peer);
    ASSERT_GE(sent, 256) << "peer " << peer;
    ASSERT_TRUE(receiver.is_safe());
  }
}

TEST(Credits, NoSenderStallsAndNoBufferIsPromisedTwice) {
  for (const size_t buffers : {256, 1024, 4096}) {
    Receiver receiver(buffers, 200);
    std::mt19937 random(buffers);
    for (int step = 0; step < 20000; ++step) {
      ASSERT_GT(receiver.burst(random() % (step < 10000 ? 1 + step / 50 : 200)), 0);
      ASSERT_TRUE(receiver.is_safe()) << buffers << " buffers, step " << step;
    }
  }
}

}  // namespace
}  // namespace pinion::transport::verbs
