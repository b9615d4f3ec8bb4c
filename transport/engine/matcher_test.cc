#include "transport/engine/matcher.h"

#include <gtest/gtest.h>

#include <list>
#include <random>

namespace pinion::transport {
namespace {

// The model is MPI's rule as written: two lists, each searched from its front.
void compare_with_two_plain_lists(unsigned values) {
  std::mt19937 random(1);
  const auto field = [&](bool wild) { return wild ? Envelope::kAny : int(random() % values); };
  Matcher matcher;
  std::list<Transfer> receives;
  std::list<UnexpectedMessage*> messages;
  for (int step = 0; step < 20000; ++step) {
    const bool arrives = random() % 2 == 0;
    const Envelope envelope{random() % 2, field(!arrives && random() % 3 == 0),
                            field(!arrives && random() % 3 == 0)};
    if (arrives) {
      const auto first = std::find_if(receives.begin(), receives.end(), [&](const Transfer& r) {
        return r.envelope.accepts(envelope);
      });
      ASSERT_EQ(matcher.take_receive(envelope), first == receives.end() ? nullptr : &*first);
      if (first != receives.end()) {
        receives.erase(first);
      } else {
        UnexpectedMessage::Owner message = matcher.make(envelope, 0, 0, 0);
        messages.push_back(message.get());
        matcher.hold(std::move(message));
      }
    } else {
      const auto first = std::find_if(messages.begin(), messages.end(), [&](UnexpectedMessage* m) {
        return envelope.accepts(m->envelope);
      });
      ASSERT_EQ(matcher.find_message(envelope), first == messages.end() ? nullptr : *first);
      if (first != messages.end()) {
        matcher.take(**first);
        messages.erase(first);
      } else {
        receives.emplace_back().envelope = envelope;
        matcher.post(receives.back());
      }
    }
  }
}

TEST(Matcher, AgreesWithTwoPlainLists) { compare_with_two_plain_lists(3); }

// The tables then grow, and their queues collide.
TEST(Matcher, AgreesWithThemOnManyEnvelopes) { compare_with_two_plain_lists(60); }

}  // namespace
}  // namespace pinion::transport
