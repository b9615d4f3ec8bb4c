// Pairs receives with messages in MPI's order: of several candidates, the earliest wins.
//
// No match costs more because other receives or messages exist. Receives are queued by what they
// accept, wildcards included, so a message looks at the front of at most four queues. Messages are
// queued by communicator, and by communicator and source. They are sorted by tag as well only when
// a receive passes over them.
//
// A message for a communicator that this rank does not know yet waits like any other. Needs the
// engine's lock.
#pragma once

#include <map>

#include "transport/engine/envelope_queues.h"
#include "transport/engine/transfer.h"

namespace pinion::transport {

class Matcher {
 public:
  // The messages of one context that wait for a shared receive to be settled (contests.h), in their
  // order. No receive or probe sees them.
  using Contested = List<UnexpectedMessage, &UnexpectedMessage::in_context>;

  Matcher() = default;
  Matcher(const Matcher&) = delete;
  Matcher& operator=(const Matcher&) = delete;
  ~Matcher();

  void post(Transfer& receive) {
    receive.post_order = next_order_++;
    receive.posted = true;
    ++posted_;
    if (receive.envelope.has_wildcard()) ++wildcards_;
    receives_.push_back(receive);
  }

  void withdraw(Transfer& receive);

  // Removes and returns the receive for a message that is arriving. If that is null, the message
  // must be given to `hold`.
  Transfer* take_receive(const Envelope& message) {
    if (wildcards_ > 0) return take_among_wildcards(message);
    Transfer* receive = receives_.pop_front(message);
    if (receive == nullptr) return nullptr;
    receive->posted = false;
    --posted_;
    return receive;
  }

  Transfer* earliest_receive_for(const Envelope& message) const;
  // The first posted receive that accepts just that, and the next of its kind. Or null.
  Transfer* first_receive(const Envelope& accepted) const { return receives_.front(accepted); }
  Transfer* receive_after(Transfer& receive) const;

  bool has_receives() const { return posted_ > 0; }

  template <class Visit>
  void for_each_receive(Visit visit) const {
    if (posted_ > 0) receives_.for_each(visit);
  }

  // Makes a message with room for `capacity` bytes of payload. It must not outlive the matcher.
  UnexpectedMessage::Owner make(const Envelope& envelope, Peer peer, size_t size, size_t capacity);
  void hold(UnexpectedMessage::Owner message);
  bool has_messages() const { return held_bytes_ > 0; }
  UnexpectedMessage* find_message(const Envelope& wanted) {
    return has_messages() ? search_messages(wanted) : nullptr;
  }
  template <class Visit>
  void for_each_message(Visit visit) const {
    by_context_.arrivals.for_each(visit);
  }
  UnexpectedMessage::Owner take(UnexpectedMessage& message);
  size_t held_bytes() const { return held_bytes_; }

  const std::map<uint64_t, Contested>& contested() const { return contested_; }
  // Makes the first contested message of that context one like any other.
  void admit(uint64_t context);

 private:
  using Message = UnexpectedMessage;

  // The messages, for receives of one kind: from a given source, or from any. Of each queue of
  // `arrivals`, an initial part is in `by_tag` too.
  template <Link<Message> Message::*in_arrivals, Keyed keyed, Link<Message> Message::*in_tag,
            Keyed keyed_with_tag>
  struct Index {
    Message* find(const Envelope& wanted) {
      Message* first = arrivals.front(wanted);
      if (first == nullptr || wanted.accepts(first->envelope)) return first;
      sort_by_tag(*first);
      return by_tag.front(wanted);
    }

    // Each message is sorted once, so the walk back over the new ones has a constant amortised
    // cost.
    void sort_by_tag(Message& first) {
      Message* const last = arrivals.before(first);
      if (is_sorted(*last)) return;
      Message* next = last;
      while (next != &first && !is_sorted(*arrivals.before(*next))) next = arrivals.before(*next);
      for (; !is_sorted(*last); next = arrivals.after(*next)) by_tag.push_back(*next);
    }

    void remove(Message& message) {
      arrivals.remove(message);
      if (is_sorted(message)) by_tag.remove(message);
    }

    static bool is_sorted(const Message& message) { return (message.*in_tag).next != nullptr; }

    EnvelopeQueues<Message, in_arrivals, keyed> arrivals;
    EnvelopeQueues<Message, in_tag, keyed_with_tag> by_tag;
  };

  Transfer* take_among_wildcards(const Envelope& message);
  void index(Message& message);
  Message* search_messages(const Envelope& wanted);

  cache::Pool pool_;
  uint64_t next_order_ = 0;
  size_t posted_ = 0;
  size_t wildcards_ = 0;  // The posted receives that have a wildcard, and the contested contexts.
  std::map<uint64_t, Contested> contested_;
  size_t held_bytes_ = 0;
  EnvelopeQueues<Transfer, &Transfer::link, Keyed::kBySourceAndTag> receives_;
  Index<&Message::in_source, Keyed::kBySource, &Message::in_source_and_tag, Keyed::kBySourceAndTag>
      by_source_;
  Index<&Message::in_context, Keyed::kByContext, &Message::in_tag, Keyed::kByTag> by_context_;
};

}  // namespace pinion::transport
