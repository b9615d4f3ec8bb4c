#include "interpose/mpi/logic/plan.h"

#include <mutex>

#include "interpose/mpi/logic/runtime.h"

namespace pinion::mpi::PINION_ABI {
namespace {

using transport::Envelope;

bool is_member(const Communicator& communicator, int rank) {
  return static_cast<size_t>(rank) < communicator.members.size();
}

bool is_tag(int tag) { return tag >= 0 && tag <= runtime->largest_tag; }

Route address(Plan& plan, const Communicator& communicator) {
  const Arguments& given = plan.arguments;
  if (given.rank == kProcNull) {
    return is_tag(given.tag) || (plan.receives() && given.tag == kAnyTag) ? Route::kNowhere
                                                                          : Route::kInvalid;
  }
  if (plan.receives()) {
    const auto wanted = wanted_envelope(communicator, given.rank, given.tag);
    if (!wanted) return Route::kInvalid;
    plan.envelope = *wanted;
    plan.peer = given.rank == kAnySource ? transport::kAnyPeer : communicator.members[given.rank];
  } else {
    if (!is_member(communicator, given.rank) || !is_tag(given.tag)) return Route::kInvalid;
    plan.envelope = {communicator.context, communicator.rank, given.tag};
    plan.peer = communicator.members[given.rank];
  }
  return Route::kCarried;
}

}  // namespace

std::optional<Envelope> wanted_envelope(const Communicator& communicator, int source, int tag) {
  if (source != kAnySource && !is_member(communicator, source)) return std::nullopt;
  if (tag != kAnyTag && !is_tag(tag)) return std::nullopt;
  return Envelope{communicator.context, source == kAnySource ? Envelope::kAny : source,
                  tag == kAnyTag ? Envelope::kAny : tag};
}

Plan::Plan(const Arguments& given) : arguments(given) {
  if (given.rank == kProcNull) route = Route::kNowhere;
  if (runtime == nullptr) return;
  const KnownType* type = nullptr;
  {
    const std::lock_guard guard(runtime->lock);
    if (const Communicator* communicator = runtime->communicators.find_carried(given.comm)) {
      route = address(*this, *communicator);
    }
    if (given.mode == Mode::kBuffered) [[unlikely]] {
      buffered_here = route == Route::kCarried ||
                      (route == Route::kForwarded && !host.has(Call::Comm_attach_buffer) &&
                       runtime->attached_buffers.find(key_of(given.comm)));
    }
    if (given.count >= 0) type = runtime->datatypes.find(given.type);
    if (type) type->describe(given.data, given.count, buffer);
  }
  if (type == nullptr) [[unlikely]]
    describe_buffer();
  classify_buffer();
}

Plan::Plan(const Arguments& given, Route known_route, uint64_t context)
    : arguments(given), route(known_route), envelope{context} {
  if (runtime == nullptr) return;
  describe_buffer();
  classify_buffer();
}

void Plan::describe_buffer() {
  using Verdict = Datatypes::Verdict;
  const Verdict verdict =
      arguments.count < 0
          ? Verdict::kInvalid
          : runtime->datatypes.describe(arguments.data, arguments.count, arguments.type, buffer);
  if (verdict == Verdict::kInvalid) route = Route::kInvalid;
  if (verdict == Verdict::kUnsupported && route == Route::kCarried) route = Route::kUnsupported;
}

void Plan::classify_buffer() {
  if (buffer.size == 0 || (route != Route::kCarried && route != Route::kForwarded)) return;
  const uintptr_t first = buffer.first_address();
  if (first == 0) {
    route = Route::kInvalid;
    return;
  }
  memory = runtime->classify(first);
  if (kDemandsWholeElements && !buffer.contiguous()) {
    granule = runtime->datatypes.granule_of(arguments.type);
  }
}

void Plan::count_forwarded() const {
  if (route == Route::kForwarded && !receives()) counters.bytes_forwarded.add_shared(buffer.size);
}

}  // namespace pinion::mpi::PINION_ABI
