// Pairs the messages that a rank has received with the checksums that their senders took.
//
// Checksums travel apart from the messages, and receives end in any order, so nothing is numbered:
// equal checksums of one channel cancel out. A message that is left over may just have arrived
// before its checksum. But a channel keeps messages in order, and checksums too. So once more
// checksums are left than the open receives could account for, the message's own checksum has
// arrived, and the message has changed. Not thread-safe.
#pragma once

#include <deque>
#include <map>

#include "check/finding.h"
#include "check/signature.h"

namespace pinion::check {

struct Channel {
  static constexpr int kAny = -1;  // In what a receive accepts.

  auto operator<=>(const Channel&) const = default;  // NOLINT(modernize-use-nullptr)

  uint64_t context = 0;
  int source = 0;
  int tag = 0;
};

struct Checksum {
  bool has_same_bytes(const Checksum& other) const {
    return size == other.size && sum == other.sum;
  }
  bool operator==(const Checksum& other) const {
    return has_same_bytes(other) && types.agrees_with(other.types);
  }

  uint64_t size = 0;
  uint64_t sum = 0;
  Fingerprint types{};
};

// What a sender reports about a message before sending it.
struct Notice {
  enum class Kind : uint64_t {
    kInOrder,
    // Other threads may send on the channel, so nothing can be judged before `conclude`.
    kUnordered,
    kUnknown,  // Its message has no checksum, or was not sent. That ends the channel's checks.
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
  // `sent` is null unless the bytes are right, and only the types differ.
  using Verdict = void(const Channel& channel, const Arrival& arrival, const Checksum* sent);

  // A channel with more unpaired checksums and messages than this is no longer checked. They pile
  // up where the checks see only the sends of a channel, or only its receives.
  static constexpr size_t kMostUnpaired = 1 << 14;

  explicit ChecksumMatcher(Verdict* on_changed) : on_changed_(on_changed) {}

  // Call `open` before a receive can match. A receive whose message is never known stays open.
  void open(const Channel& accepted) { ++open_[accepted]; }
  void close(const Channel& accepted);

  void add(const Notice& notice);
  // Adds a message that has arrived, and closes the receive that was opened with `accepted`.
  void add(const Channel& accepted, const Channel& channel, const Arrival& arrival);

  // Judges the remaining messages. Call it once every notice has arrived.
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
  void condemn(const Channel& channel, const Page& page) const;

  Verdict* on_changed_;
  std::map<Channel, size_t> open_;
  Pages pages_;
};

}  // namespace pinion::check
