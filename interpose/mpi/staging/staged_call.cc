#include "interpose/mpi/staging/staged_call.h"

#include "interpose/mpi/native/quirks.h"
#include "interpose/mpi/requests/native_task.h"
#include "interpose/mpi/requests/wait.h"
#include "interpose/mpi/staging/epochs.h"
#include "interpose/mpi/staging/staged_task.h"

namespace pinion::mpi::PINION_ABI {

StagedCall::StagedCall(Call call, const Words& words)
    : given_call_(call),
      target_call_(!native.has(call) && is_large_form(call) ? int_form(call) : call),
      completion_(call_specs[index_of(call)].completion),
      words_(words) {
  call_specs[index_of(call)].describe(call, words, buffers_);
  if (!may_need_staging()) return;
  for (const BufferArgument& argument : buffers_.all()) {
    if (const auto first = argument.first_block()) {
      memories_[memory_count_++] = {&argument, runtime->classify(first->first_address())};
    }
  }
}

int StagedCall::narrow() {
  if (!native.has(target_call_)) return raise(kErrUnsupported);
  if (target_call_ != given_call_ && !narrowing_.apply(buffers_, words_)) return raise(kErrCount);
  return kSuccess;
}

int StagedCall::stage() {
  for (const auto& [argument, type] : memories()) {
    const auto whole = type.device ? argument->all_blocks() : std::nullopt;
    if (!whole) continue;
    if (!bounce_buffers_) bounce_buffers_ = std::make_shared<BounceBuffers>();
    const auto distance = bounce_buffers_->add(argument->flow, *whole, type);
    if (!distance) return raise(kErrNoMem);
    words_[argument->data.at] += *distance;
  }
  if (!bounce_buffers_) return kSuccess;
  if (buffers_.partitions > 0) bounce_buffers_->divide(buffers_.partitions);
  // Also for a persistent call: MPICH 4.0 reads the buffers of some before they are started.
  return fill_bounce_buffers();
}

int StagedCall::fill_bounce_buffers() {
  const auto failure = bounce_buffers_->fill();
  return failure ? raise(error_for(*failure)) : kSuccess;
}

int StagedCall::prepare_buffers_for_native() {
  if (bounce_buffers_ || !has_device_buffers()) return kSuccess;
  if (!native_takes_device_buffers(target_call_)) return stage();
  bounce_buffers_ = std::make_shared<BounceBuffers>();
  const void* last_context = nullptr;
  for (const auto& [argument, type] : memories()) {
    if (type.device && std::exchange(last_context, type.context) != type.context)
      bounce_buffers_->add_in_place(type);
  }
  if (buffers_.partitions > 0 && memories()[0].argument->flow == Flow::kRead)
    bounce_buffers_->divide(buffers_.partitions);
  const int error = fill_bounce_buffers();
  if (completion_ != Completion::kPersistent) bounce_buffers_.reset();
  return error;
}

int StagedCall::complete(int error) {
  const bool has_request =
      error == kSuccess && completion_ != Completion::kReturn && completion_ != Completion::kEpoch;
  const Word last = words_[kCalls[index_of(given_call_)].arguments - 1];
  RequestHandle* request = has_request ? word_as<RequestHandle*>(last) : nullptr;
  narrowing_.conclude(request);
  if (error != kSuccess) return error;
  if (completion_ != Completion::kReturn) {
    if (bounce_buffers_) keep_until_done(request);
    return kSuccess;
  }
  // MPI does not promise it, but programs take the end of a barrier to mean that a receive which
  // they have freed has its data.
  if (runtime && requests->has_abandoned_receives()) {
    runtime->catch_up();
    requests->awaits_deliveries() ? requests->reap() : requests->reap_now_and_then();
  }
  const auto failure = bounce_buffers_ ? bounce_buffers_->deliver() : std::nullopt;
  return failure ? raise(error_for(*failure)) : kSuccess;
}

// The program's request then delivers the buffers. It is Pinion's, whoever performs the call.
void StagedCall::keep_until_done(RequestHandle* request) {
  if (const auto* target = std::get_if<CallBuffers::Target>(&buffers_.owner)) {
    epochs->add(key_of(target->window), target->rank, bounce_buffers_, request == nullptr);
  } else if (const File* file = std::get_if<File>(&buffers_.owner); file && request == nullptr) {
    epochs->add(key_of(*file), 0, bounce_buffers_, true);
  }
  if (request == nullptr) return;
  const bool persistent = completion_ == Completion::kPersistent;
  const Comm* comm = std::get_if<Comm>(&buffers_.owner);
  auto task = std::make_unique<StagedTask>(std::move(bounce_buffers_),
                                           Outcome{.comm = comm ? *comm : native.world});
  if (!persistent) task->note_started();
  if (Request* carried = find_own(request)) {
    task->operation.task = std::move(carried->task);
    carried->task = std::move(task);
    return;
  }
  task->operation.task = std::make_unique<NativeTask>(
      kSuccess, *request, persistent ? NativeTask::Kind::kPersistent : NativeTask::Kind::kStarted);
  Request& own =
      requests->create(persistent ? Request::Lifetime::kPersistent : Request::Lifetime::kOnce);
  own.task = std::move(task);
  own.address = {{Outcome::kNoContext}};
  own.active = !persistent;
  *request = own.handle;
}

int StagedCall::raise(int error) const {
  if (const auto* target = std::get_if<CallBuffers::Target>(&buffers_.owner)) {
    return raise_error(given_call_, target->window, error);
  }
  if (const File* file = std::get_if<File>(&buffers_.owner)) {
    return raise_error(given_call_, *file, error);
  }
  return raise_error(given_call_, *std::get_if<Comm>(&buffers_.owner), error);
}

[[gnu::noinline]] int forward_staged(Call call, const Words& words) {
  StagedCall staged(call, words);
  if (const int error = staged.prepare()) return error;
  return staged.complete(forward_words(staged.call(), staged.words()));
}

}  // namespace pinion::mpi::PINION_ABI
