#include "check/checksum_matcher.h"

#include <algorithm>

namespace pinion::check {

void ChecksumMatcher::close(const Channel& accepted) {
  if (--open_[accepted] == 0) open_.erase(accepted);
}

void ChecksumMatcher::add(const Notice& notice) {
  const auto at = pages_.try_emplace(notice.channel).first;
  Page& page = at->second;
  page.kind = std::max(page.kind, notice.kind);
  const auto twin =
      std::find_if(page.arrived.begin(), page.arrived.end(),
                   [&](const Arrival& each) { return each.checksum == notice.checksum; });
  if (twin == page.arrived.end()) {
    page.sent.push_back(notice.checksum);
  } else {
    page.arrived.erase(twin);
  }
  judge(at);
}

void ChecksumMatcher::add(const Channel& accepted, const Channel& channel, const Arrival& arrival) {
  close(accepted);
  const auto at = pages_.try_emplace(channel).first;
  Page& page = at->second;
  const auto twin = std::find(page.sent.begin(), page.sent.end(), arrival.checksum);
  if (twin == page.sent.end()) {
    page.arrived.push_back(arrival);
  } else {
    page.sent.erase(twin);
  }
  judge(at);
}

size_t ChecksumMatcher::open_for(const Channel& channel) const {
  size_t count = 0;
  for (const int source : {channel.source, Channel::kAny}) {
    for (const int tag : {channel.tag, Channel::kAny}) {
      const auto found = open_.find({channel.context, source, tag});
      if (found != open_.end()) count += found->second;
    }
  }
  return count;
}

// Reports the messages of a channel that have surely changed. They stay on the page until it is
// known which checksums were theirs, so a message may be reported again.
void ChecksumMatcher::judge(Pages::iterator at) {
  auto& [channel, page] = *at;
  if (page.sent.size() + page.arrived.size() > kMostUnpaired) page.kind = Notice::Kind::kUnknown;
  if (page.kind == Notice::Kind::kUnknown) {
    page.sent.clear();
    page.arrived.clear();
  } else if (page.arrived.empty()) {
    if (page.sent.empty()) pages_.erase(at);
  } else if (page.kind == Notice::Kind::kInOrder &&
             page.sent.size() >= page.arrived.size() + open_for(channel)) {
    condemn(channel, page);
    if (page.sent.size() == page.arrived.size()) pages_.erase(at);
  }
}

void ChecksumMatcher::condemn(const Channel& channel, const Page& page) const {
  for (const Arrival& arrival : page.arrived) {
    const auto twin = std::ranges::find_if(
        page.sent, [&](const Checksum& sent) { return sent.has_same_bytes(arrival.checksum); });
    on_changed_(channel, arrival, twin == page.sent.end() ? nullptr : &*twin);
  }
}

void ChecksumMatcher::conclude() {
  for (const auto& [channel, page] : std::exchange(pages_, {})) {
    // The sender of some of these messages sent no checksum.
    if (page.sent.size() < page.arrived.size()) continue;
    condemn(channel, page);
  }
}

}  // namespace pinion::check
