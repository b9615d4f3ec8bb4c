// Partitioned calls are the native MPI's. With a device buffer, each partition is staged when the
// program says that it is ready, or hears that it has arrived.

#include "interpose/mpi/setup/implement.h"
#include "interpose/mpi/staging/staged_call.h"

namespace pinion::mpi::PINION_ABI {
namespace {

template <Flow flow>
void partitioned(Invocation& call) {
  const int partitions = call.get<int>(1);
  call.belongs_to(call.get<Comm>(6));
  call.buffer(flow, 0, call.get<long long>(2) * partitions, call.get<Datatype>(3));
  call.divide(partitions);
}

StagedRequest* staged(RequestHandle handle) {
  if (!may_need_staging()) return nullptr;
  const std::lock_guard guard(runtime->lock);
  const Request* request = runtime->requests.find(handle);
  return request ? request->staged.get() : nullptr;
}

// Stages the partitions that `nth` names, and then makes the call on the native MPI's request.
template <Call call, class Nth, class... Arguments>
int mark_ready(RequestHandle handle, int count, Nth nth, Arguments... arguments) {
  if (!native.has(call)) return raise_error(call, native.world, kErrUnsupported);
  StagedRequest* request = staged(handle);
  for (int i = 0; request && i < count; ++i) {
    if (const int error = request->copy_partition(nth(i)).raise(call)) return error;
  }
  return native.run<call>(arguments..., request ? request->native_handle() : handle);
}

int ready(int partition, RequestHandle handle) {
  return mark_ready<Call::Pready>(
      handle, 1, [=](int) { return partition; }, partition);
}

int ready_range(int first, int last, RequestHandle handle) {
  return mark_ready<Call::Pready_range>(
      handle, last - first + 1, [=](int i) { return first + i; }, first, last);
}

int ready_list(int count, const int* partitions, RequestHandle handle) {
  return mark_ready<Call::Pready_list>(
      handle, partitions ? count : 0, [=](int i) { return partitions[i]; }, count, partitions);
}

int arrived(RequestHandle handle, int partition, int* flag) {
  if (!native.has(Call::Parrived))
    return raise_error(Call::Parrived, native.world, kErrUnsupported);
  StagedRequest* request = staged(handle);
  const int error =
      native.run<Call::Parrived>(request ? request->native_handle() : handle, partition, flag);
  return request && error == kSuccess && *flag != 0
             ? request->copy_partition(partition).raise(Call::Parrived)
             : error;
}

}  // namespace

void implement_partitioned(CallTable& table) {
  set_shape<Call::Psend_init, partitioned<Flow::kIn>, Completion::kPersistent>(table);
  set_shape<Call::Precv_init, partitioned<Flow::kOut>, Completion::kPersistent>(table);
  set<Call::Pready>(table, ready);
  set<Call::Pready_range>(table, ready_range);
  set<Call::Pready_list>(table, ready_list);
  set<Call::Parrived>(table, arrived);
}

}  // namespace pinion::mpi::PINION_ABI
