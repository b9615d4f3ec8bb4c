// Partitioned calls are the native MPI's. With a device buffer, each partition is staged when the
// program says that it is ready, or hears that it has arrived.

#include "interpose/mpi/abi/implement.h"
#include "interpose/mpi/requests/native_task.h"
#include "interpose/mpi/requests/wait.h"
#include "interpose/mpi/staging/staged_call.h"
#include "interpose/mpi/staging/staged_task.h"

namespace pinion::mpi::PINION_ABI {
namespace {

template <Flow flow>
struct PartitionedInit {
  Data data;
  int partitions;
  long long count;
  Datatype type;
  MessageArguments message;

  void describe(CallBuffers& buffers) const {
    buffers.owner = message.comm;
    buffers.partitions = partitions;
    // The count is an MPI_Count, except in an MPI that gives the call a large-count form.
    static const bool is_int = native.library->function("PMPI_Psend_init_c") != nullptr;
    buffers.add(flow, data, (is_int ? static_cast<int>(count) : count) * partitions, type);
  }
};

// A request of the program's, which is Pinion's if it has a device buffer.
struct Partitioned {
  explicit Partitioned(RequestHandle handle) : native_handle(handle) {
    const Request* own = may_need_staging() ? find_own(&handle) : nullptr;
    const auto* task = own ? dynamic_cast<const StagedTask*>(own->task.get()) : nullptr;
    const auto* inner =
        task ? dynamic_cast<const NativeTask*>(task->operation.task.get()) : nullptr;
    if (inner == nullptr) return;
    staged = task;
    native_handle = inner->handle();
  }

  RequestHandle native_handle;
  const StagedTask* staged = nullptr;
};

// Stages the partitions that `nth` names, and then makes the call on the native MPI's request.
template <Call call, class Nth, class... Arguments>
int mark_ready(RequestHandle handle, int count, Nth nth, Arguments... arguments) {
  if (!native.has(call)) return raise_error(call, native.world, kErrUnsupported);
  const Partitioned request(handle);
  for (int i = 0; request.staged && i < count; ++i) {
    if (const int error = request.staged->copy_partition(nth(i)).raise(call)) return error;
  }
  return native.run<call>(arguments..., request.native_handle);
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
  const Partitioned request(handle);
  const int error = native.run<Call::Parrived>(request.native_handle, partition, flag);
  return request.staged && error == kSuccess && *flag != 0
             ? request.staged->copy_partition(partition).raise(Call::Parrived)
             : error;
}

}  // namespace

void implement_partitioned(CallTable& table) {
  set_forwarded<Call::Psend_init, PartitionedInit<Flow::kRead>, Completion::kPersistent>(table);
  set_forwarded<Call::Precv_init, PartitionedInit<Flow::kWritten>, Completion::kPersistent>(table);
  set<Call::Pready>(table, ready);
  set<Call::Pready_range>(table, ready_range);
  set<Call::Pready_list>(table, ready_list);
  set<Call::Parrived>(table, arrived);
}

}  // namespace pinion::mpi::PINION_ABI
