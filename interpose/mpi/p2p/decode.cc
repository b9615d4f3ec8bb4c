#include "interpose/mpi/p2p/decode.h"

#include <mutex>

#include "interpose/mpi/runtime/runtime.h"

namespace pinion::mpi::PINION_ABI {
namespace {

Route address(Plan& plan, const Communicator& communicator) {
  const Arguments& given = plan.arguments;
  const bool nowhere = given.rank == kProcNull;
  const int rank = nowhere ? communicator.rank : given.rank;  // The tag is checked all the same.
  const auto found =
      plan.receives() ? communicator.from(rank, given.tag) : communicator.to(rank, given.tag);
  if (!found) return Route::kInvalid;
  plan.envelope = found->envelope;
  plan.peer = found->peer;
  return nowhere ? Route::kNowhere : Route::kCarried;
}

}  // namespace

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
                      (route == Route::kForwarded && !native.has(Call::Comm_attach_buffer) &&
                       runtime->attached_buffers.find(key_of(given.comm)));
    }
    if (given.count >= 0) type = runtime->datatypes.find(given.type);
    if (type) type->describe(given.data, given.count, buffer);
  }
  if (type == nullptr) [[unlikely]]
    describe_buffer();
  classify_buffer();
  if (route == Route::kForwarded) note_native_in_use();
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
}

void Plan::count_forwarded() const {
  if (route == Route::kForwarded && !receives()) counters.bytes_forwarded.add_shared(buffer.size);
}

}  // namespace pinion::mpi::PINION_ABI
