#include "check/wait_graph.h"

#include <algorithm>
#include <cstring>

namespace pinion::check {
namespace {

// The fields in the order of the encoding. All ranks of a job have the same byte order.
template <class Archive, class Blocked>
void transcribe(Archive& archive, Blocked& blocked) {
  archive.value(blocked.rank);
  archive.value(blocked.serial);
  archive.values(blocked.pending);
  archive.values(blocked.collectives);
  archive.length(blocked.waits);
  for (auto& wait : blocked.waits) {
    archive.values(wait.operations);
    archive.values(wait.exhibit.lines);
    archive.values(wait.exhibit.json);
    archive.value(wait.exhibit.is_suppressed);
  }
}

struct Encoder {
  void value(const auto& plain) {
    bytes.append(reinterpret_cast<const char*>(&plain), sizeof plain);
  }
  void length(const auto& list) { value(uint64_t{list.size()}); }
  void values(const auto& list) {
    length(list);
    for (const auto& each : list) value(each);
  }

  std::string bytes;
};

struct Decoder {
  void value(auto& plain) {
    is_good = is_good && bytes.size() >= sizeof plain;
    if (!is_good) return;
    std::memcpy(static_cast<void*>(&plain), bytes.data(), sizeof plain);
    bytes.remove_prefix(sizeof plain);
  }
  void length(auto& list) {
    uint64_t size = 0;
    value(size);
    is_good = is_good && size <= bytes.size();
    list.resize(is_good ? size : 0);
  }
  void values(auto& list) {
    length(list);
    for (auto& each : list) value(each);
  }

  std::string_view bytes;
  bool is_good = true;
};

const CollectiveCall* find_collective(const BlockedRank& blocked, const Operation& operation) {
  const auto found = std::ranges::find_if(blocked.collectives, [&](const CollectiveCall& each) {
    return each.context == operation.context && each.number == operation.number;
  });
  return found == blocked.collectives.end() ? nullptr : &*found;
}

bool has_begun(const BlockedRank& blocked, const Operation& operation) {
  return std::ranges::any_of(blocked.collectives, [&](const CollectiveCall& each) {
    return each.context == operation.context && each.number >= operation.number;
  });
}

}  // namespace

std::string BlockedRank::encode() const {
  Encoder encoder;
  transcribe(encoder, *this);
  for (const auto& [context, ranks] : members) {
    encoder.value(context);
    encoder.values(ranks);
  }
  return encoder.bytes;
}

std::optional<BlockedRank> BlockedRank::decode(std::string_view bytes) {
  Decoder decoder{bytes};
  BlockedRank blocked;
  transcribe(decoder, blocked);
  while (decoder.is_good && !decoder.bytes.empty()) {
    uint64_t context = 0;
    decoder.value(context);
    decoder.values(blocked.members[context]);
  }
  return decoder.is_good ? std::optional(std::move(blocked)) : std::nullopt;
}

void WaitGraph::add(BlockedRank blocked, Clock::time_point now) {
  const auto [at, is_new] = ranks_.try_emplace(blocked.rank);
  Entry& entry = at->second;
  if (is_new || entry.blocked.serial != blocked.serial || now - entry.last_heard > 4 * period_) {
    entry.first_heard = now;
  }
  entry.last_heard = now;
  entry.blocked = std::move(blocked);
}

// A wait for several operations does not tell which of them are over. So any one that may yet end
// is reason enough. A collective that all members have begun alike is only slow.
bool WaitGraph::may_go_on(const BlockedRank& blocked, const Suspects& suspects,
                          std::string& mismatch) {
  const auto is_outside = [&](int rank) { return !suspects.contains(rank); };
  for (const Wait& wait : blocked.waits) {
    for (const Operation& operation : wait.operations) {
      if (operation.peer != Operation::kAny) {
        if (is_outside(operation.peer)) return true;
        continue;
      }
      const auto found = blocked.members.find(operation.context);
      if (found == blocked.members.end() || std::ranges::any_of(found->second, is_outside))
        return true;
      bool is_stuck = operation.kind != Operation::Kind::kCollective;
      const CollectiveCall* own = find_collective(blocked, operation);
      for (int who = 0; !is_stuck && who < std::ssize(found->second); ++who) {
        const BlockedRank& other = suspects.at(found->second[who])->blocked;
        const CollectiveCall* theirs = find_collective(other, operation);
        const std::string difference =
            own && theirs ? own->difference_from(*theirs, who, false) : "";
        if (!difference.empty())
          mismatch = "rank " + std::to_string(blocked.rank) + " says that " + difference;
        is_stuck = !has_begun(other, operation) || !difference.empty();
      }
      if (!is_stuck) return true;
    }
  }
  return false;
}

uint64_t WaitGraph::bytes_on_their_way(const Suspects& suspects) {
  uint64_t bytes = 0;
  for (const auto& [rank, entry] : suspects) {
    for (const Operation& send : entry->blocked.pending) {
      const auto receiver = suspects.find(send.peer);
      if (send.kind != Operation::Kind::kSend || receiver == suspects.end()) continue;
      const auto accepts = [&, sender = rank](const Operation& receive) {
        return receive.kind == Operation::Kind::kReceive && receive.context == send.context &&
               (receive.peer == sender || receive.peer == Operation::kAny) &&
               (receive.tag == send.tag || receive.tag == Operation::kAny);
      };
      if (std::ranges::any_of(receiver->second->blocked.pending, accepts)) bytes += send.number;
    }
  }
  return bytes;
}

std::optional<WaitGraph::Deadlock> WaitGraph::find_deadlock(Clock::time_point now) const {
  constexpr Clock::duration kLeastTogether = std::chrono::seconds(3);
  constexpr uint64_t kBytesPerMillisecond = 4000;  // Slower than any network.
  Suspects suspects;
  for (const auto& [rank, entry] : ranks_) {
    if (now - entry.last_heard < 2 * period_ &&
        now - entry.first_heard > kLeastTogether + 2 * period_) {
      suspects.emplace(rank, &entry);
    }
  }
  Deadlock deadlock;
  for (size_t before = 0; before != suspects.size();) {
    before = suspects.size();
    deadlock.mismatch.clear();
    std::erase_if(suspects, [&](const auto& suspect) {
      return may_go_on(suspect.second->blocked, suspects, deadlock.mismatch);
    });
  }
  const auto for_data =
      std::chrono::milliseconds(bytes_on_their_way(suspects) / kBytesPerMillisecond);
  for (const auto& [rank, entry] : suspects) {
    if (now - entry->first_heard < kLeastTogether + 2 * period_ + for_data) return std::nullopt;
    deadlock.ranks.push_back(rank);
  }
  return deadlock.ranks.empty() ? std::nullopt : std::optional(deadlock);
}

}  // namespace pinion::check
