// Sends and receives: blocking, nonblocking and persistent, in every mode.

#include "interpose/mpi/abi/implement.h"
#include "interpose/mpi/p2p/assign.h"
#include "interpose/mpi/p2p/buffered_send.h"
#include "interpose/mpi/requests/wait.h"

namespace pinion::mpi::PINION_ABI {
namespace {

// `result` is the status or the request, if the call has one.
template <Call call, class... Result>
int forward_message(const Arguments& given, Result*... result) {
  return forward<kUsualForm<call>>(given.data, static_cast<CountIn<call>>(given.count), given.type,
                                   given.rank, given.tag, given.comm, result...);
}

int perform(Call call, Message& message, Status* status) {
  if (message.route == Route::kUnsupported) return message.raise_unsupported(call);
  if (message.arguments.mode == Mode::kStandard && send_copy_if_receiver_is_away(message)) {
    after_completion();
    return kSuccess;
  }
  message.attended = true;
  Request request;
  assign(request, std::move(message));
  request.start();
  return complete(call, request, status);
}

template <Call call>
struct Send {
  int pass_on(const Arguments& given) const { return forward_message<call>(given); }
  int operator()(Message& message) const {
    if (!message.may_block_in_native()) return perform(call, message, status_ignore());
    message.count_forwarded();
    return pass_on(message.arguments);
  }
};

template <Call call>
struct Receive {
  int pass_on(const Arguments& given) const {
    return after_native_receive(forward_message<call>(given, status));
  }
  int operator()(Message& message) const {
    return message.may_block_in_native() ? pass_on(message.arguments)
                                         : perform(call, message, status);
  }

  Status* status;
};

template <Call call, Mode mode>
[[gnu::always_inline]] inline int send(const Words& words) {
  const auto short_way = [](const Direct& direct) PINION_NEEDS_LOCK {
    return mode != Mode::kSynchronous && direct.send_at_once();
  };
  const auto given = read<SendOrRecv<mode>, call>(words);
  return decode(given.arguments(), short_way, Send<call>()).value_or(kSuccess);
}

template <Call call>
[[gnu::always_inline]] inline int receive(const Words& words) {
  const auto given = read<Returning<SendOrRecv<Mode::kReceive>, Status>, call>(words);
  Request request;
  const auto short_way = [&](const Direct& direct) PINION_NEEDS_LOCK {
    direct.start_receive(request, given.message.comm);
    return true;
  };
  const Receive<call> long_way{given.result};
  if (const auto result = decode(given.arguments(), short_way, long_way)) return *result;
  return complete(call, request, given.result);
}

template <Call call, Request::Lifetime lifetime>
struct MakeRequest {
  static constexpr bool kStarts = lifetime == Request::Lifetime::kOnce;

  int pass_on(const Arguments& given) const requires kStarts {
    return forward_message<call>(given, handle);
  }

  int operator()(Message& message) const {
    // Each start of a persistent one has to wait for the program's work on its device buffer.
    if ((message.is_native() && (kStarts || !message.memory.device)) || handle == nullptr) {
      if (kStarts) message.count_forwarded();
      return forward_message<call>(message.arguments, handle);
    }
    if (message.route == Route::kUnsupported) return message.raise_unsupported(call);
    Request& request = requests->create(lifetime);
    message.persistent = !kStarts;
    assign(request, std::move(message));
    if (kStarts) request.start();
    return requests->hand_over(call, request, *handle);
  }

  RequestHandle* handle;
};

template <Call call, Mode mode>
[[gnu::always_inline]] inline int nonblocking(const Words& words) {
  const auto given = read<Returning<SendOrRecv<mode>, RequestHandle>, call>(words);
  const auto short_way = [&](const Direct& direct) PINION_NEEDS_LOCK {
    if (given.result == nullptr || mode == Mode::kSynchronous) return false;
    if constexpr (mode == Mode::kReceive) {
      if (!requests->has_spare()) return false;
      Request& request = requests->take_spare();
      direct.start_receive(request, given.message.comm);
      *given.result = request.handle;
    } else {
      const Request* sent = requests->completed_send();
      if (sent == nullptr || !direct.send_at_once()) return false;
      *given.result = sent->handle;
    }
    return true;
  };
  const MakeRequest<call, Request::Lifetime::kOnce> long_way{given.result};
  return decode(given.arguments(), short_way, long_way).value_or(kSuccess);
}

// It is decoded once, here. Each start of a direct message then goes straight to the engine.
template <Call call, Mode mode>
int persistent(const Words& words) {
  const auto given = read<Returning<SendOrRecv<mode>, RequestHandle>, call>(words);
  const auto no_short_way = [](const Direct&) { return false; };
  const MakeRequest<call, Request::Lifetime::kPersistent> long_way{given.result};
  return decode(given.arguments(), no_short_way, long_way).value_or(kSuccess);
}

template <Mode mode, Call blocking_call, Call nonblocking_call, Call persistent_call>
void set_mode(CallTable& table) {
  if constexpr (mode == Mode::kReceive) {
    set<blocking_call, receive<blocking_call>>(table);
  } else {
    set_inlined<blocking_call, send<blocking_call, mode>>(table);
  }
  set_inlined<nonblocking_call, nonblocking<nonblocking_call, mode>>(table);
  set<persistent_call, persistent<persistent_call, mode>>(table);
  if constexpr (!is_large_form(blocking_call)) {
    set_message_spec<blocking_call, SendOrRecv<mode>>(Completion::kReturn);
    set_message_spec<nonblocking_call, SendOrRecv<mode>>(Completion::kRequest);
    set_message_spec<persistent_call, SendOrRecv<mode>>(Completion::kPersistent);
    set_mode<mode, large_form(blocking_call), large_form(nonblocking_call),
             large_form(persistent_call)>(table);
  }
}

}  // namespace

void implement_send_receive(CallTable& table) {
  set_mode<Mode::kStandard, Call::Send, Call::Isend, Call::Send_init>(table);
  set_mode<Mode::kSynchronous, Call::Ssend, Call::Issend, Call::Ssend_init>(table);
  set_mode<Mode::kBuffered, Call::Bsend, Call::Ibsend, Call::Bsend_init>(table);
  set_mode<Mode::kReady, Call::Rsend, Call::Irsend, Call::Rsend_init>(table);
  set_mode<Mode::kReceive, Call::Recv, Call::Irecv, Call::Recv_init>(table);
}

}  // namespace pinion::mpi::PINION_ABI
