// The communicators whose members are all ranks of this job, by handle. Any other is forwarded, as
// is everything made from it. Needs the engine's lock.
#pragma once

#include <algorithm>
#include <deque>
#include <memory>
#include <optional>
#include <thread>
#include <vector>

#include "base/pointer_map.h"
#include "interpose/mpi/native/native.h"
#include "interpose/mpi/runtime/route_order.h"
#include "transport/collectives/flags.h"
#include "transport/engine/packets.h"

namespace pinion::mpi::PINION_ABI {

inline bool is_tag(int tag) { return static_cast<unsigned>(tag) <= native.largest_tag; }

// Where a message goes, or what a receive or a probe accepts.
struct Address {
  transport::Envelope envelope;
  transport::Peer peer = 0;
};

// The error handler that the program has set on a communicator, or on the one that it came from.
enum class Handler : uint8_t { kDefault, kFatal, kReturns };

// Of a communicator with a topology, in the order of a neighbourhood collective's blocks.
struct Neighbours {
  std::vector<int> sources;  // Some may be MPI_PROC_NULL.
  std::vector<int> targets;
  bool has_topology = false;
  // A periodic dimension of a grid has one or two ranks, so both neighbours in it are the same.
  bool has_short_period = false;
};

// Which members this rank has a lane to. The native MPI carries its messages with the others.
enum class Lanes : uint8_t { kToAll, kToSome, kToNone };

struct Communicator {
  bool has_rank(int other) const { return static_cast<size_t>(other) < members.size(); }

  // Nothing if the rank is no member or the tag is out of range.
  std::optional<Address> to(int target, int tag) const {
    if (!has_rank(target) || !is_tag(tag)) return std::nullopt;
    return Address{{context, rank, tag}, members[target]};
  }

  // Likewise, with wildcards.
  std::optional<Address> from(int source, int tag) const {
    if (!is_tag(tag) && tag != kAnyTag) return std::nullopt;
    if (tag == kAnyTag) tag = transport::Envelope::kAny;
    if (has_rank(source)) return Address{{context, source, tag}, members[source]};
    if (source != kAnySource) return std::nullopt;
    return Address{{context, transport::Envelope::kAny, tag}, transport::kAnyPeer};
  }

  uint64_t context;  // The same on all members, and never used again.
  int rank;
  bool carried;  // Some of its members have a lane between them. The same on all members.
  Lanes lanes;
  bool runs_collectives;  // Pinion does, and not the native MPI.
  std::vector<transport::Peer> members;
  Handler handler = Handler::kDefault;
  mutable RouteOrder route_order{};
  uint64_t children = 0;  // How many contexts have been derived from this one.
  // These two count the nonblocking and the persistent collectives, which all members make in the
  // same order.
  uint32_t nonblocking_collectives = 0;
  uint32_t persistent_collectives = 0;
  // These two are made in the first collective. The flags stay null beyond a node.
  std::shared_ptr<const transport::collectives::Hierarchy> hierarchy{};
  std::unique_ptr<transport::collectives::Flags> flags{};
  std::optional<Neighbours> neighbours{};  // From the first neighbourhood collective on.
  Comm revocable{};  // Its handle, once it has been used on a native MPI that can revoke it.
  // While the native MPI frees it, the callbacks on that thread may still use it; to any other
  // thread the handle can only mean a new communicator.
  std::thread::id freeing_thread{};
};

class Communicators {
 public:
  Communicators() = default;
  Communicators(const Communicators&) = delete;
  Communicators& operator=(const Communicators&) = delete;
  ~Communicators() {
    known_.for_each([](Communicator* communicator) { delete communicator; });
  }

  Communicator* find(Comm comm) const {
    Communicator* communicator = known_.find(key_of(comm));
    if (communicator && communicator->freeing_thread != std::thread::id()) [[unlikely]] {
      if (communicator->freeing_thread != std::this_thread::get_id()) return nullptr;
    }
    return communicator;
  }

  // Calls on a revoked communicator go to the native MPI, which fails them.
  Communicator* find_carried(Comm comm) const {
    Communicator* communicator = find(comm);
    if (communicator == nullptr || !communicator->carried) return nullptr;
    if (native.is_revoked == nullptr) return communicator;
    communicator->revocable = comm;
    return is_revoked(comm) ? nullptr : communicator;
  }

  size_t size() const { return known_.size(); }

  std::vector<uint64_t> revoked_contexts() const {
    std::vector<uint64_t> contexts;
    known_.for_each([&](const Communicator* each) {
      const bool exists = each->revocable != Comm{} && each->freeing_thread == std::thread::id();
      if (exists && is_revoked(each->revocable)) contexts.push_back(each->context);
    });
    return contexts;
  }

  // Whether `peer` is a member of that communicator. True also if that has been freed.
  bool may_have(uint64_t context, transport::Peer peer) const {
    bool has = true;
    known_.for_each([&](const Communicator* each) {
      if (each->context == context)
        has = std::count(each->members.begin(), each->members.end(), peer) > 0;
    });
    return has;
  }

  void add(Comm comm, Communicator communicator) {
    remove(comm);
    known_.insert(key_of(comm), new Communicator(std::move(communicator)));
  }

  void remove(Comm comm) {
    const std::unique_ptr<Communicator> removed(known_.erase(key_of(comm)));
    if (!removed || removed->handler != Handler::kReturns) return;
    if (freed_returning_.size() == kMostRemembered) freed_returning_.pop_front();
    freed_returning_.push_back(removed->context);
  }

  // Whether errors returned on a communicator that was freed lately. Its requests may outlive it.
  bool returned_errors(uint64_t context) const {
    return std::ranges::find(freed_returning_, context) != freed_returning_.end();
  }

  // An id that no other rank hands out: the serial number sits above the rank. The top bit is never
  // set; ids with it are derived ones.
  uint64_t fresh_context(transport::Peer self) { return ++serial_ << kRankBits | self; }

  static constexpr uint64_t kWorldContext = 0;

 private:
  static constexpr int kRankBits = 24;
  static constexpr size_t kMostRemembered = 1024;

  // Open MPI only reads a flag here, so the engine's lock may be held.
  static bool is_revoked(Comm comm) {
    int flag = 0;
    native.is_revoked(comm, &flag);
    return flag != 0;
  }

  PointerMap<Communicator> known_;
  std::deque<uint64_t> freed_returning_;  // Their contexts.
  uint64_t serial_ = 0;
};

}  // namespace pinion::mpi::PINION_ABI
