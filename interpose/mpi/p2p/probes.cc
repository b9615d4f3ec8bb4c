// Probes, matched probes, and the receives of matched messages.

#include "interpose/mpi/abi/implement.h"
#include "interpose/mpi/p2p/assign.h"
#include "interpose/mpi/p2p/matched_messages.h"
#include "interpose/mpi/requests/wait.h"

namespace pinion::mpi::PINION_ABI {
namespace {

class Probe {
 public:
  // With a `handle` to fill, it also takes the message.
  Probe(int source, int tag, Comm comm, MessageHandle* handle, Status* status)
      : outcome_{.comm = comm, .message = {MessageFacts::Role::kProbe, source, tag}},
        handle_(handle),
        status_(status) {
    if (runtime == nullptr) return;
    const EngineGuard guard;
    const Communicator* communicator = runtime->communicators->find_carried(comm);
    if (communicator == nullptr) {
      note_native_in_use();
      route_ = source == kProcNull ? Route::kNowhere : Route::kForwarded;
    } else if (const auto wanted = communicator->from(source, tag)) {
      wanted_ = *wanted;
      route_ = route_of(*communicator, wanted->peer);
      if (route_ != Route::kCarried) note_native_message();
    }
  }

  bool is_native() const { return route_ != Route::kCarried && route_ != Route::kEither; }
  // As Message::may_block_in_native.
  bool may_block_in_native() const {
    return is_native() && !(route_ == Route::kForwarded && has_undecided_receives());
  }

  int wait() {
    wait_until([this] { return look(); });
    return outcome_.raise(handle_ ? Call::Mprobe : Call::Probe);
  }

  int test(int& flag) {
    if (handle_) *handle_ = native.no_message;
    flag = poll_for([this] { return look(); }) && outcome_.error == kSuccess;
    return outcome_.raise(handle_ ? Call::Improbe : Call::Iprobe);
  }

 private:
  // True if there is a message, or an error.
  bool look() {
    if (route_ == Route::kEither) return look_in_both();
    return route_ == Route::kCarried ? look_in_engine() : ask_native();
  }

  bool look_in_both() {
    bool native_first = false;
    with_order([&](RouteOrder& order) PINION_NEEDS_LOCK {
      const bool has_message = runtime->engine->probe(wanted_.envelope) != nullptr;
      native_first = order.starts_with_native(has_message, runtime->engine->messages_taken());
    });
    const bool in_native = native_first && ask_native();
    const bool in_engine = !in_native && look_in_engine();
    if (!in_engine && !native_first && !ask_native()) return false;
    const bool found = in_engine || in_native || !native_first;
    with_order([&](RouteOrder& order) PINION_NEEDS_LOCK {
      if (native_first) order.note_native_answer(in_native);
      if (!found || handle_) return;
      in_engine ? order.note_probe_found_in_engine(runtime->engine->messages_taken())
                : order.note_probe_found_native();
    });
    return found;
  }

  template <class Use>
  void with_order(Use use) const PINION_WITHOUT_LOCK {
    const EngineGuard guard;
    if (const auto* known = runtime->communicators->find(outcome_.comm)) use(known->route_order);
  }

  bool ask_native() {
    const int source = outcome_.message.rank;
    const int tag = outcome_.message.tag;
    int found = 0;
    outcome_.note_native(
        handle_ ? native.run<Call::Improbe>(source, tag, outcome_.comm, &found, handle_, status_)
                : native.run<Call::Iprobe>(source, tag, outcome_.comm, &found, status_));
    return found != 0 || outcome_.failed();
  }

  bool look_in_engine() {
    EngineGuard guard;
    transport::UnexpectedMessage* message = runtime->engine->probe(wanted_.envelope);
    if (message == nullptr) {
      const Failure* loss = runtime->engine->await(wanted_.peer, wanted_.envelope.context);
      guard.unlock();
      if (loss) outcome_.note(*loss);
      return loss != nullptr;
    }
    set_status(status_, message->envelope.source, message->envelope.tag, message->size);
    if (handle_ == nullptr) return true;
    transport::UnexpectedMessage::Owner taken = runtime->engine->take(*message);
    guard.unlock();
    *handle_ = matched_messages->add(outcome_.comm, std::move(taken));
    return true;
  }

  Route route_ = Route::kInvalid;
  Address wanted_;
  Outcome outcome_;
  MessageHandle* handle_;
  Status* status_;
};

int probe(int source, int tag, Comm comm, Status* status) {
  Probe own(source, tag, comm, nullptr, status);
  return own.may_block_in_native() ? native.run<Call::Probe>(source, tag, comm, status)
                                   : own.wait();
}

int iprobe(int source, int tag, Comm comm, int* flag, Status* status) {
  Probe own(source, tag, comm, nullptr, status);
  if (own.is_native() || !flag) return native.run<Call::Iprobe>(source, tag, comm, flag, status);
  return own.test(*flag);
}

int mprobe(int source, int tag, Comm comm, MessageHandle* handle, Status* status) {
  Probe own(source, tag, comm, handle, status);
  if (own.may_block_in_native() || !handle)
    return native.run<Call::Mprobe>(source, tag, comm, handle, status);
  return own.wait();
}

int improbe(int source, int tag, Comm comm, int* flag, MessageHandle* handle, Status* status) {
  Probe own(source, tag, comm, handle, status);
  if (own.is_native() || !flag || !handle) {
    return native.run<Call::Improbe>(source, tag, comm, flag, handle, status);
  }
  return own.test(*flag);
}

void start_matched(Request& request, Message message, MessageHandle* handle) {
  if (message.route != Route::kCarried) {
    assign_matched(request, std::move(message), handle);
    return request.start();
  }
  assign(request, std::move(message));
  request.active = true;
  transport::UnexpectedMessage::Owner matched = matched_messages->take(*handle);
  const EngineGuard guard;
  request.reset_transfer();
  runtime->engine->receive(request.transfer, std::move(matched));
}

// `Result` is a Status for MPI_Mrecv and a RequestHandle for MPI_Imrecv.
template <Call call, class Result>
int receive_matched(const Words& words) {
  constexpr bool kBlocking = std::is_same_v<Result, Status>;
  const auto given = read<Returning<Mrecv, Result>, call>(words);
  const auto to_native = [&] {
    const auto& [data, count, type] = given.elements;
    return after_native_receive(forward<kUsualForm<call>>(
        data.address, static_cast<CountIn<call>>(count.value), type, given.message, given.result));
  };
  if (runtime == nullptr || given.message == nullptr) return to_native();

  const auto origin = matched_messages->origin_of(*given.message);
  const MessageArguments any{kAnySource, kAnyTag, origin ? origin->comm : native.world};
  Message message(arguments_of(Mode::kReceive, given.elements, any),
                  origin ? Route::kCarried : Route::kForwarded);
  if (origin) message.address.envelope.context = origin->context;
  message.resolve();
  // With bad arguments too, the native MPI must not consume the handle of a carried message.
  if (origin && message.route != Route::kCarried) {
    const int error = message.arguments.count < 0 ? kErrCount : kErrType;
    return Outcome{error, false, origin->comm, origin->context}.raise(call);
  }
  if (kBlocking ? message.may_block_in_native() : message.is_native()) return to_native();

  if constexpr (kBlocking) {
    Request request;
    start_matched(request, std::move(message), given.message);
    return complete(call, request, given.result);
  } else {
    if (given.result == nullptr) return raise_error(call, native.world, kErrArg);
    Request& request = requests->create();
    start_matched(request, std::move(message), given.message);
    return requests->hand_over(call, request, *given.result);
  }
}

template <Call call, class Result>
void set_matched_receive(CallTable& table, Completion completion) {
  set<call, receive_matched<call, Result>>(table);
  set<large_form(call), receive_matched<large_form(call), Result>>(table);
  set_message_spec<call, Mrecv>(completion);
}

}  // namespace

void implement_probes(CallTable& table) {
  set<Call::Probe>(table, probe);
  set<Call::Iprobe>(table, iprobe);
  set<Call::Mprobe>(table, mprobe);
  set<Call::Improbe>(table, improbe);
  set_matched_receive<Call::Mrecv, Status>(table, Completion::kReturn);
  set_matched_receive<Call::Imrecv, RequestHandle>(table, Completion::kRequest);
}

}  // namespace pinion::mpi::PINION_ABI
