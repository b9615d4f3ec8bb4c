// What a request does at its peer: it is routed, checked against the queue pair there, and moves
// its bytes. Nothing here allocates.
#pragma once

#include <optional>
#include <span>

#include "tests/fake_verbs/adapter.h"

namespace fake_verbs {

// Empty while the request has to be tried again.
using Outcome = std::optional<ibv_wc_status>;

Elements one_element(const void* data, size_t size);

// Returns the number of bytes that it has copied to `target`.
size_t gather(std::span<const ibv_sge> elements, char* target);

// These need the adapter's mutex, and take the peer's lock.
void send_datagram(Adapter& self, const Endpoint& own, const Request& request);
Outcome send_reliably(Adapter& self, QueuePair& qp, Request& request);

}  // namespace fake_verbs
