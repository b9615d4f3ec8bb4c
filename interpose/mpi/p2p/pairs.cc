// The calls that send and receive at once.

#include "interpose/mpi/runtime/waiting.h"
#include "interpose/mpi/setup/implement.h"

namespace pinion::mpi::PINION_ABI {
namespace {

struct Halves {
  bool invalid() const { return send.route == Route::kInvalid || receive.route == Route::kInvalid; }
  bool is_native() const { return invalid() || (send.is_native() && receive.is_native()); }

  Plan send;
  Plan receive;
  bool one_buffer;
};

// The send comes first: it must take its copy before the receive can write to a shared buffer.
void start_halves(Operation& send, Operation& receive, bool one_buffer) {
  if (one_buffer) send.send_from_copy();
  send.start();
  receive.start();
}

// `Result` is a Status for the blocking forms and a RequestHandle for the others.
template <Call call, class Result, class... Given>
int exchange(Halves&& halves, Result* result, Given... given) {
  constexpr bool kBlocking = std::is_same_v<Result, Status>;
  constexpr Call kGiven = (std::is_same_v<Given, LargeCount> || ...) ? large_form(call) : call;
  if (halves.is_native() && native.has(call)) {
    halves.send.count_forwarded();
    return forward_receive<call>(given..., result);
  }
  if constexpr (kBlocking) {
    Operation send(std::move(halves.send));
    Operation receive(std::move(halves.receive));
    send.attend();
    start_halves(send, receive, halves.one_buffer);
    wait_until([&] { return receive.done() && send.done(); });
    const int error = receive.finish(result).raise(kGiven);
    return error != kSuccess ? error : send.finish(status_ignore()).raise(kGiven);
  } else {
    const Comm comm = halves.send.arguments.comm;
    if (halves
            .invalid()) {  // The native MPI has only the blocking form, which finds the fault too.
      constexpr Call kTwin =
          call == Call::Isendrecv_replace ? Call::Sendrecv_replace : Call::Sendrecv;
      return forward<kTwin>(given..., status_ignore());
    }
    if (runtime == nullptr) return raise_error(kGiven, comm, kErrUnsupported);
    if (result == nullptr) return raise_error(kGiven, comm, kErrArg);
    Request& request = runtime->requests.create(std::move(halves.receive));
    request.active = true;
    start_halves(request.send_half.emplace(std::move(halves.send)), *request.main,
                 halves.one_buffer);
    *result = request.handle;
    return kSuccess;
  }
}

template <Call call, class Count, class Result>
int sendrecv(const void* send_data, Count send_count, Datatype send_type, int to, int send_tag,
             void* data, Count count, Datatype type, int from, int tag, Comm comm, Result* result) {
  return exchange<call>(
      {Plan({Mode::kStandard, send_data, send_count, send_type, to, send_tag, comm}),
       Plan({Mode::kReceive, data, count, type, from, tag, comm}), false},
      result, send_data, send_count, send_type, to, send_tag, data, count, type, from, tag, comm);
}

template <Call call, class Count, class Result>
int replace(void* data, Count count, Datatype type, int to, int send_tag, int from, int tag,
            Comm comm, Result* result) {
  return exchange<call>({Plan({Mode::kStandard, data, count, type, to, send_tag, comm}),
                         Plan({Mode::kReceive, data, count, type, from, tag, comm}), true},
                        result, data, count, type, to, send_tag, from, tag, comm);
}

template <Call two_buffers, Call one_buffer, class Result>
void set_exchanges(CallTable& table) {
  set<two_buffers>(table, sendrecv<two_buffers, int, Result>,
                   sendrecv<two_buffers, LargeCount, Result>);
  set<one_buffer>(table, replace<one_buffer, int, Result>, replace<one_buffer, LargeCount, Result>);
}

}  // namespace

void implement_sendrecv(CallTable& table) {
  set_exchanges<Call::Sendrecv, Call::Sendrecv_replace, Status>(table);
  set_exchanges<Call::Isendrecv, Call::Isendrecv_replace, RequestHandle>(table);
}

}  // namespace pinion::mpi::PINION_ABI
