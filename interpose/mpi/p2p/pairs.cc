// The calls that send and receive at once.

#include "interpose/mpi/abi/implement.h"
#include "interpose/mpi/p2p/assign.h"
#include "interpose/mpi/requests/wait.h"

namespace pinion::mpi::PINION_ABI {
namespace {

class PairTask final : public Task {
 public:
  PairTask(Message&& send, Message&& receive) {
    assign_half(send_, std::move(send));
    assign_half(receive_, std::move(receive));
  }

  // The send comes first: it must take its copy before the receive can write to a buffer that they
  // share.
  void start() override {
    for (Request* half : {&send_, &receive_}) {
      if (half->task || !half->transfer.done()) half->start();
    }
  }

  bool failed() const override { return false; }  // One half may still be under way.
  bool done() override { return receive_.done() && send_.done(); }

  Outcome finish(Status* status) override {
    const Outcome outcome = receive_.finish(status);
    return outcome.failed() ? outcome : send_.finish(status_ignore());
  }

  void cancel() override { receive_.cancel(); }
  void attend() override { send_.attend(); }
  bool delivers_late() const override { return receive_.delivers_late(); }

 private:
  // A half with MPI_PROC_NULL is done from the start.
  static void assign_half(Request& request, Message&& message) {
    if (message.route != Route::kNowhere) return assign(request, std::move(message));
    request.direction = Direction::kReceive;
    request.transfer.match({0, kProcNull, kAnyTag}, 0, 0);
    request.transfer.finish();
  }

  Request send_;
  Request receive_;
};

template <Call call, class Signature, class Result>
int forward_pair(const Arguments& out, const Arguments& in, Result* result) {
  const auto out_count = static_cast<CountIn<call>>(out.count);
  if constexpr (std::is_same_v<Signature, SendrecvReplace>) {
    return forward<kUsualForm<call>>(out.data, out_count, out.type, out.rank, out.tag, in.rank,
                                     in.tag, in.comm, result);
  } else {
    return forward<kUsualForm<call>>(out.data, out_count, out.type, out.rank, out.tag, in.data,
                                     static_cast<CountIn<call>>(in.count), in.type, in.rank, in.tag,
                                     in.comm, result);
  }
}

// `Result` is a Status for the blocking forms and a RequestHandle for the others.
template <Call call, class Signature, class Result>
int exchange_by_long_way(Message& send, Message& receive, Result* result) {
  constexpr bool kReplaces = std::is_same_v<Signature, SendrecvReplace>;
  const bool invalid = send.route == Route::kInvalid || receive.route == Route::kInvalid;
  const auto is_native = [](const Message& half) {
    return std::is_same_v<Result, Status> ? half.may_block_in_native() : half.is_native();
  };
  if ((invalid || (is_native(send) && is_native(receive))) && native.has(kUsualForm<call>)) {
    send.count_forwarded();
    return after_native_receive(
        forward_pair<call, Signature>(send.arguments, receive.arguments, result));
  }
  if (invalid) {  // The native MPI has only the blocking form, which raises the same error.
    constexpr Call kBlocking = kReplaces ? Call::Sendrecv_replace : Call::Sendrecv;
    constexpr Call kForm = is_large_form(call) ? large_form(kBlocking) : kBlocking;
    return forward_pair<kForm, Signature>(send.arguments, receive.arguments, status_ignore());
  }
  if (send.route == Route::kUnsupported) return send.raise_unsupported(call);
  if (receive.route == Route::kUnsupported) return receive.raise_unsupported(call);
  send.from_copy = kReplaces;
  if constexpr (std::is_same_v<Result, Status>) {
    send.attended = receive.attended = true;
    PairTask pair(std::move(send), std::move(receive));
    pair.start();
    wait_until([&] { return pair.done(); });
    return pair.finish(result).raise(call);
  } else {
    if (runtime == nullptr) return raise_error(call, send.arguments.comm, kErrUnsupported);
    if (result == nullptr) return raise_error(call, send.arguments.comm, kErrArg);
    Request& request = requests->create();
    request.direction = Direction::kReceive;
    request.address = receive.address;
    request.task = std::make_unique<PairTask>(std::move(send), std::move(receive));
    request.start();
    *result = request.handle;
    return kSuccess;
  }
}

template <Call call, class Signature>
struct Exchange {
  int pass_on(const Arguments& out, const Arguments& in) const requires(!is_large_form(call)) {
    return after_native_receive(forward_pair<call, Signature>(out, in, status));
  }
  int operator()(Message& send, Message& receive) const {
    return exchange_by_long_way<call, Signature>(send, receive, status);
  }

  Status* status;
};

// On the short way the send has gone at once, and what is left is a receive like any other.
template <Call call, class Signature>
[[gnu::always_inline]] inline int exchange(const Words& words) {
  const auto given = read<Returning<Signature, Status>, call>(words);
  Request request;
  const auto short_way = [&](const Direct& out, const Direct& in) PINION_NEEDS_LOCK {
    if (!out.send_at_once()) return false;
    in.start_receive(request, given.from.comm);
    return true;
  };
  const Exchange<call, Signature> long_way{given.result};
  if (const auto result = decode(given.send(), given.receive(), short_way, long_way))
    return *result;
  return complete(call, request, given.result);
}

template <Call call, class Signature>
int start_exchange(const Words& words) {
  const auto given = read<Returning<Signature, RequestHandle>, call>(words);
  const auto short_way = [&](const Direct& out, const Direct& in) PINION_NEEDS_LOCK {
    if (given.result == nullptr || !requests->has_spare() || !out.send_at_once()) return false;
    Request& request = requests->take_spare();
    in.start_receive(request, given.from.comm);
    *given.result = request.handle;
    return true;
  };
  const auto long_way = [handle = given.result](Message& send, Message& receive) {
    return exchange_by_long_way<call, Signature>(send, receive, handle);
  };
  return decode(given.send(), given.receive(), short_way, long_way).value_or(kSuccess);
}

template <Call blocking, Call nonblocking, class Signature>
void set_exchanges(CallTable& table) {
  set<blocking, exchange<blocking, Signature>>(table);
  set<nonblocking, start_exchange<nonblocking, Signature>>(table);
  if constexpr (!is_large_form(blocking)) {
    set_message_spec<blocking, Signature>(Completion::kReturn);
    set_message_spec<nonblocking, Signature>(Completion::kRequest);
    set_exchanges<large_form(blocking), large_form(nonblocking), Signature>(table);
  }
}

}  // namespace

void implement_sendrecv(CallTable& table) {
  set_exchanges<Call::Sendrecv, Call::Isendrecv, Sendrecv>(table);
  set_exchanges<Call::Sendrecv_replace, Call::Isendrecv_replace, SendrecvReplace>(table);
}

}  // namespace pinion::mpi::PINION_ABI
