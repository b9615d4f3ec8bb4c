// How the ranks of a job talk before they have lanes.
#pragma once

#include <algorithm>
#include <functional>
#include <optional>
#include <type_traits>
#include <vector>

#include "transport/lane.h"

namespace pinion::transport {

// Every rank makes the same calls in the same order.
class Bootstrap {
 public:
  using Meanwhile = std::function<void()>;

  Bootstrap(Peer own_rank, int rank_count) : rank(own_rank), ranks(rank_count) {}
  virtual ~Bootstrap() = default;

  // Every rank's value, in rank order. `meanwhile` runs again and again during the wait.
  template <class T>
  std::vector<T> gather(
      const T& own, const Meanwhile& meanwhile = [] {}) {
    static_assert(std::is_trivially_copyable_v<T>);
    std::vector<T> all(ranks);
    gather_bytes(&own, all.data(), sizeof(T), meanwhile);
    return all;
  }

  std::optional<Peer> first_rank_with(
      bool condition, const Meanwhile& meanwhile = [] {}) {
    const auto all = gather<uint8_t>(condition, meanwhile);
    const auto first = std::find(all.begin(), all.end(), 1);
    return first == all.end() ? std::nullopt : std::optional<Peer>(first - all.begin());
  }

  const Peer rank;
  const int ranks;

 private:
  virtual void gather_bytes(const void* own, void* all, size_t size,
                            const Meanwhile& meanwhile) = 0;
};

}  // namespace pinion::transport
