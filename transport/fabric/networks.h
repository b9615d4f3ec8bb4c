// Which ports of a job reach each other.
//
// Ports on one network all reach each other, so it is enough that each rank tries the first rank of
// the next node. That tests the paths that data takes, with a number of datagrams that follows the
// size of the job.
#pragma once

#include <span>
#include <vector>

#include "transport/fabric/bootstrap.h"
#include "transport/verbs/datagrams.h"
#include "transport/verbs/placement.h"

namespace pinion::transport {

// The ranks that a rank tries, of the next node and of the one before. With one node they are on
// that. They are the rank itself if no other takes part.
struct Witnesses {
  // `node_of` is by rank, and negative for those that take no part.
  static std::vector<Witnesses> of_all(std::span<const int> node_of);

  Peer next;
  Peer previous;
};

struct Ping {
  verbs::Datagrams& from;
  Peer to;

  bool is_answered() const { return from.has_answered(to); }
};

// Repeats the pings until all are answered. It gives up `patience` after the first answer, or after
// `longest` without any. `poll` must receive on all endpoints of this rank.
void await_answers(std::span<const Ping> pings, const Bootstrap::Meanwhile& poll,
                   Clock::duration patience, Clock::duration longest);

// Collective. Tries every port of each rank against every port of its witnesses. Then it allows
// each applicant, for its first rail, the ports on the network that most ranks are on, and for its
// second those on a network that all of those ranks have another port on.
void restrict_to_common_networks(Bootstrap& bootstrap, const VerbsOptions& options, uint64_t secret,
                                 std::span<const verbs::Port> own_ports,
                                 std::span<const Witnesses> witnesses, Clock::duration patience,
                                 std::span<verbs::Applicant> applicants);

}  // namespace pinion::transport
