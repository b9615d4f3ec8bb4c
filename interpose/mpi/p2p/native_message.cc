#include "interpose/mpi/p2p/native_message.h"

namespace pinion::mpi::PINION_ABI {
namespace {

// The calls are in the order of Mode.
template <Call standard, Call synchronous, Call buffered, Call ready, Call receive>
int make_native_request(const Arguments& given, RequestHandle* handle) {
  const auto make = [&]<Call call> {
    return forward<call>(given.data, LargeCount{given.count}, given.type, given.rank, given.tag,
                         given.comm, handle);
  };
  switch (given.mode) {
    case Mode::kStandard: return make.template operator()<standard>();
    case Mode::kSynchronous: return make.template operator()<synchronous>();
    case Mode::kBuffered: return make.template operator()<buffered>();
    case Mode::kReady: return make.template operator()<ready>();
    case Mode::kReceive: break;
  }
  return make.template operator()<receive>();
}

}  // namespace

NativeMessage::NativeMessage(const Message& message)
    : given_(message.arguments),
      persistent_(message.persistent),
      is_expected_(message.route != Route::kEither),
      bytes_to_send_(message.bytes_forwarded()) {
  if (!persistent_) return;
  RequestHandle handle{};
  const int error = make_native_request<Call::Send_init, Call::Ssend_init, Call::Bsend_init,
                                        Call::Rsend_init, Call::Recv_init>(given_, &handle);
  task_.emplace(error, handle, NativeTask::Kind::kPersistent, bytes_to_send_);
}

void NativeMessage::start() {
  if (is_expected_ && runtime && runtime->has_native_routes) note_native_message();
  if (persistent_) return task_->start();
  if (bytes_to_send_ > 0) counters.bytes_forwarded.add_shared(bytes_to_send_);
  RequestHandle handle{};
  const int error =
      make_native_request<Call::Isend, Call::Issend, Call::Ibsend, Call::Irsend, Call::Irecv>(
          given_, &handle);
  task_.emplace(error, handle, NativeTask::Kind::kStarted);
}

}  // namespace pinion::mpi::PINION_ABI
