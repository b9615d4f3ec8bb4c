// Pairs the messages that a rank has received with the digests that their senders took.
//
// Digests travel apart from the messages, and receives end in any order, so nothing is numbered:
// equal digests of one channel cancel out. A message that is left over may only be ahead of its
// digest. But a channel keeps both in order, so once it has more digests left than open receives
// could account for, the message's own is among them, and differs. Not thread-safe.
#pragma once

#include <deque>
#include <map>

#include "check/finding.h"

namespace pinion::check {

struct Channel {
  static constexpr int kAny = -1;  // In what a receive accepts.

  auto operator<=>(const Channel&) const = default;  // NOLINT(modernize-use-nullptr)

  uint64_t context = 0;
  int source = 0;
  int tag = 0;
};

struct Digest {
  bool operator==(const Digest&) const = default;

  uint64_t size = 0;
  uint64_t sum = 0;
};

// What a sender says of a message before it sends that.
struct Notice {
  enum class Kind : uint64_t {
    kInOrder,
    kUnordered,  // Other threads may send on the channel, so it proves nothing before the end.
    kUnknown,    // Its message has no digest, or was not sent. That ends the channel's checks.
  };

  Channel channel;
  Digest digest;
  Kind kind = Kind::kInOrder;
};

class DigestBook {
 public:
  struct Arrival {
    Digest digest;
    Site begun;
    Site completed;
  };
  using Verdict = void(const Channel& channel, const Arrival& arrival);

  // More end a channel's checks. They pile up where one side of its messages is never seen.
  static constexpr size_t kMostUnpaired = 1 << 14;

  explicit DigestBook(Verdict* on_changed) : on_changed_(on_changed) {}

  // A receive is open from before it can match. One whose message is never known stays so.
  void open(const Channel& accepted) { ++open_[accepted]; }
  void close(const Channel& accepted);

  void add(const Notice& notice);
  // Closes the receive.
  void add(const Channel& accepted, const Channel& channel, const Arrival& arrival);

  // Once every notice is here.
  void conclude();

 private:
  struct Page {
    std::deque<Digest> sent;
    std::deque<Arrival> arrived;
    Notice::Kind kind = Notice::Kind::kInOrder;
  };
  using Pages = std::map<Channel, Page>;

  size_t open_for(const Channel& channel) const;
  void judge(Pages::iterator at);

  Verdict* on_changed_;
  std::map<Channel, size_t> open_;
  Pages pages_;
};

}  // namespace pinion::check
