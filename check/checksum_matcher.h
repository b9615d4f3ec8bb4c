// Pairs the messages that a rank has received with the checksums that their senders took.
//
// Checksums travel apart from the messages, and receives end in any order, so nothing is numbered:
// equal checksums of one channel cancel out. A message that is left over may only be ahead of its
// checksum. But a channel keeps both in order, so once it has more checksums left than open
// receives could account for, the message's own is among them, and differs. Not thread-safe.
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

struct Checksum {
  bool operator==(const Checksum&) const = default;

  uint64_t size = 0;
  uint64_t sum = 0;
};

// What a sender says of a message before it sends that.
struct Notice {
  enum class Kind : uint64_t {
    kInOrder,
    kUnordered,  // Other threads may send on the channel, so it proves nothing before the end.
    kUnknown,    // Its message has no checksum, or was not sent. That ends the channel's checks.
  };

  Channel channel;
  Checksum checksum;
  Kind kind = Kind::kInOrder;
};

class ChecksumMatcher {
 public:
  struct Arrival {
    Checksum checksum;
    Site begun;
    Site completed;
  };
  using Verdict = void(const Channel& channel, const Arrival& arrival);

  // More end a channel's checks. They pile up where one side of its messages is never seen.
  static constexpr size_t kMostUnpaired = 1 << 14;

  explicit ChecksumMatcher(Verdict* on_changed) : on_changed_(on_changed) {}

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
    std::deque<Checksum> sent;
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
