// The calls that attach, flush and detach the buffers of buffered sends.
//
// Pinion's own sends leave those buffers untouched, so for them a flush has nothing to wait for. On
// a native MPI older than MPI 4.1, a communicator's buffer exists only in Pinion's account.

#include "interpose/mpi/abi/implement.h"
#include "interpose/mpi/p2p/attached_buffers.h"
#include "interpose/mpi/runtime/errors.h"
#include "interpose/mpi/runtime/runtime.h"

namespace pinion::mpi::PINION_ABI {
namespace {

constexpr uint64_t kProcess = AttachedBuffers::kProcess;

// Both pass `error` through, and act only on success.
int note_attached(int error, uint64_t key, void* start, long long size) {
  if (error != kSuccess || runtime == nullptr) return error;
  const EngineGuard guard;
  attached_buffers->attach(key, start, size);
  return kSuccess;
}

int note_flushed(int error, uint64_t key) {
  if (error != kSuccess || runtime == nullptr) return error;
  const EngineGuard guard;
  if (AttachedBuffer* buffer = attached_buffers->find(key)) buffer->flush();
  return kSuccess;
}

std::pair<void*, long long> take_attached(uint64_t key) {
  if (runtime == nullptr) return {};
  const EngineGuard guard;
  return attached_buffers->detach(key);
}

template <class Integer>
int attach(void* start, Integer size) {
  return note_attached(forward<Call::Buffer_attach>(start, size), kProcess, start, size);
}

int detach(void** start, int* size) {
  const int error = native.run<Call::Buffer_detach>(start, size);
  if (error == kSuccess) take_attached(kProcess);
  return error;
}

int detach_large(void** start, long long* size) {
  int narrow = 0;
  if (native.has(Call::Buffer_detach_c)) {
    const int error = native.run<Call::Buffer_detach_c>(start, size);
    if (error == kSuccess) take_attached(kProcess);
    return error;
  }
  const int error = detach(start, size ? &narrow : nullptr);
  if (size) *size = narrow;
  return error;
}

int flush() {
  if (native.has(Call::Buffer_flush))
    return note_flushed(native.run<Call::Buffer_flush>(), kProcess);
  void* start = nullptr;
  int size = 0;
  const int error = detach(&start, &size);
  return error == kSuccess && size > 0 ? attach(start, size) : error;
}

int completed_request(int error, RequestHandle* request) {
  if (error != kSuccess) return error;
  const Comm comm = runtime ? runtime->private_comm.load() : native.self;
  return native.run<Call::Isend>(nullptr, 0, native.byte, kProcNull, 0, comm, request);
}

int start_flush(RequestHandle* request) {
  if (!native.has(Call::Buffer_iflush)) return completed_request(flush(), request);
  return note_flushed(native.run<Call::Buffer_iflush>(request), kProcess);
}

// For a call of MPI 4.1 that the native MPI lacks. Pinion's account is all that it takes.
int stand_in(Call call, Comm comm) {
  return runtime ? kSuccess : raise_error(call, comm, kErrUnsupported);
}

template <class Integer>
int attach_to(Comm comm, void* start, Integer size) {
  const int error = native.has(Call::Comm_attach_buffer)
                        ? forward<Call::Comm_attach_buffer>(comm, start, size)
                        : stand_in(form_for<Integer>(Call::Comm_attach_buffer), comm);
  return note_attached(error, key_of(comm), start, size);
}

template <Call call, class Integer>
int detach_from(Comm comm, void** start, Integer* size) {
  const auto [attached, attached_size] = take_attached(key_of(comm));
  if (native.has(call)) return native.run<call>(comm, start, size);
  if (start == nullptr || size == nullptr) return raise_error(call, comm, kErrArg);
  *start = attached;
  *size = static_cast<Integer>(attached_size);
  return stand_in(call, comm);
}

int flush_for(Comm comm) {
  const bool has_call = native.has(Call::Comm_flush_buffer);
  return note_flushed(has_call ? native.run<Call::Comm_flush_buffer>(comm)
                               : stand_in(Call::Comm_flush_buffer, comm),
                      key_of(comm));
}

int start_flush_for(Comm comm, RequestHandle* request) {
  if (!native.has(Call::Comm_iflush_buffer)) return completed_request(flush_for(comm), request);
  return note_flushed(native.run<Call::Comm_iflush_buffer>(comm, request), key_of(comm));
}

}  // namespace

void implement_buffer_calls(CallTable& table) {
  set<Call::Buffer_attach>(table, attach<int>, attach<LargeCount>);
  set<Call::Buffer_detach>(table, detach, detach_large);
  set<Call::Buffer_flush>(table, flush);
  set<Call::Buffer_iflush>(table, start_flush);
  set<Call::Comm_attach_buffer>(table, attach_to<int>, attach_to<LargeCount>);
  set<Call::Comm_detach_buffer>(table, detach_from<Call::Comm_detach_buffer, int>,
                                detach_from<Call::Comm_detach_buffer_c, long long>);
  set<Call::Comm_flush_buffer>(table, flush_for);
  set<Call::Comm_iflush_buffer>(table, start_flush_for);
}

}  // namespace pinion::mpi::PINION_ABI
