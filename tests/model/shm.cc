// What passes through shared memory arrives whole, its room is not written again too soon, and a
// thread that sleeps on a doorbell is woken.

#include "tests/model/checker.h"

// NOLINTBEGIN(bugprone-suspicious-include)
#include "transport/shm/board.cc"
#include "transport/shm/shuttles.h"
#include "transport/shm/waker.cc"
// NOLINTEND(bugprone-suspicious-include)

// The real one chooses its way by the clock, and an execution must be repeatable.
bool pinion::transport::shm::StorePolicy::pack(const Buffer& payload, size_t position, size_t size,
                                               std::byte* to, std::byte*) {
  std::memcpy(to, pointer_to(payload.base + position), size);
  return false;
}

namespace pinion::model {
namespace {

using namespace transport;
using namespace transport::shm;

constexpr size_t kInCell = 8;
constexpr size_t kOutsideCell = kCacheLine;

template <uint32_t cells, uint32_t bytes>
struct Ring {
  std::byte* reserve(size_t size) {
    while (out.reserve(size) == nullptr) yield();
    return out.reserve(size);
  }

  void commit(uint64_t number, size_t size, Place place = {}) {
    out.commit({.subject = number, .detail = 0, .size = 0, .kind = 0}, size, place);
  }

  void send(uint64_t number, size_t size) {
    std::memcpy(reserve(size), &number, sizeof number);
    commit(number, size);
  }

  const Cell& next() const {
    const Cell* cell = nullptr;
    while ((cell = in.peek()) == nullptr) yield();
    return *cell;
  }

  void consume(uint64_t number, const Cell& cell, const std::byte* payload) {
    uint64_t content = 0;
    std::memcpy(&content, payload, sizeof content);
    expect(cell.header.subject == number && content == number, "the packet is the next one");
    in.consume(cell);
  }

  void receive(uint64_t number) {
    const Cell& cell = next();
    consume(number, cell, in.payload(cell).data());
  }

  alignas(kPrefetchSpan) std::array<std::byte, 3 * kPrefetchSpan + bytes + bytes / 8> memory;
  RingWriter out{memory.data(), {cells, bytes}};
  RingReader in{memory.data(), {cells, bytes}};
};

template <uint32_t cells, size_t size, uint64_t packets>
class Stream : public Scenario {
  void run(int thread) override {
    for (uint64_t n = 1; n <= packets; ++n) thread == 0 ? ring_.send(n, size) : ring_.receive(n);
  }

  Ring<cells, 2 * kOutsideCell> ring_;
};

// Two ranks send to each other at once, and pass their one slot each back and forth.
class Shuttling : public Scenario {
  void run(int thread) override {
    auto& to = rings_[thread];
    auto& from = rings_[1 - thread];
    Shuttles shuttles(to.out, from.in, thread == 0);
    for (uint64_t n = 1; n <= 3; ++n) {
      to.reserve(kOutsideCell);
      const uint32_t slot = shuttles.find(kOutsideCell).value();
      std::memcpy(shuttles.start_of(slot), &n, sizeof n);
      shuttles.give_away(slot, kOutsideCell);
      to.commit(n, kOutsideCell, {Place::kShuttle, slot});

      const Cell& cell = from.next();
      const uint32_t arrived = cell.place().slot;
      from.consume(n, cell, shuttles.start_of(arrived));
      shuttles.keep(arrived, kOutsideCell);
    }
  }

  std::array<Ring<4, 8 * kPrefetchSpan>, 2> rings_;
};

// The rings never fill, so only the board's own test keeps it from writing to a slot in use.
class Multicast : public Scenario {
  void run(int thread) override {
    for (uint64_t n = 1; n <= Board::kSlots + 4; ++n)
      thread == 0 ? send(n) : receive(thread - 1, n);
  }

  void send(uint64_t number) {
    for (auto& ring : rings_) {
      const auto slot =
          board_.post({number, 0, sizeof number}, Buffer::of(&number, sizeof number), ring.out);
      slot ? ring.commit(number, kOutsideCell, {Place::kBoard, *slot})
           : ring.send(number, kOutsideCell);
    }
  }

  void receive(int reader, uint64_t number) {
    const Cell& cell = rings_[reader].next();
    const auto [kind, slot] = cell.place();
    if (kind != Place::kBoard) return rings_[reader].receive(number);
    rings_[reader].consume(number, cell, &slots_[slot * Board::kSlotSize]);
  }

  std::array<Ring<2 * Board::kSlots, 2 * kOutsideCell * Board::kSlots>, 2> rings_;
  std::array<std::byte, Board::kSize> slots_;
  Board board_{slots_.data()};
};

// Two threads each leave work with no ordering of their own, and ring.
class Ringing : public Scenario {
  void run(int thread) override {
    if (thread > 0) {
      work_[thread - 1].store(true, std::memory_order_relaxed);
      return bell_.ring();
    }
    for (const std::atomic<bool>& work : work_) {
      for (uint32_t seen = bell_.rings(); !work.load(std::memory_order_relaxed);) {
        bell_.wait(seen, {});
        seen = bell_.rings();
      }
    }
  }

  Doorbell bell_;
  std::array<std::atomic<bool>, 2> work_{};
};

// A rank sleeps in a wait for packets. Pinion's senders have no fence, and leave the wake-up that
// this can lose to the sleep's time limit. With one, no other wake-up may be lost.
template <bool with_fence>
class Waking : public Scenario {
  void run(int thread) override {
    for (uint64_t n = 1; n <= 2; ++n) thread == 0 ? send(n) : receive(n);
  }

  void send(uint64_t number) {
    ring_.send(number, kInCell);
    if (with_fence) std::atomic_thread_fence(std::memory_order_seq_cst);
    waker_.on_sent(ring_.out, Urgency::kNone);
  }

  void receive(uint64_t number) {
    for (uint32_t seen = presence_.ask_to_be_woken(); ring_.in.peek() == nullptr;) {
      presence_.program_bell.wait(seen, {});
      seen = presence_.ask_to_be_woken();
    }
    ring_.receive(number);
  }

  Ring<2, 2 * kOutsideCell> ring_;
  Presence presence_;
  Waker waker_{presence_};
};

}  // namespace
}  // namespace pinion::model

int main(int argc, char** argv) {
  using namespace pinion::model;
  return check(argc, argv,
               {describe<Stream<2, kInCell, 4>>("cells", 2, Search::kAlsoEvery, 20000),
                describe<Stream<4, kOutsideCell, 4>>("payloads", 2, Search::kAlsoEvery, 20000),
                describe<Stream<32, kInCell, 80>>("cells_ahead", 2, Search::kRandom, 3000),
                describe<Shuttling>("shuttles", 2, Search::kAlsoEvery, 20000),
                describe<Multicast>("board", 3, Search::kRandom, 1000),
                describe<Ringing>("doorbell", 3, Search::kAlsoEvery, 50000),
                describe<Waking<true>>("waking", 2, Search::kAlsoEvery, 50000),
                describe<Waking<false>>("waking_without_fence", 2, Search::kRandom, 50000)});
}
