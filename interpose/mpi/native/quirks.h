// Where Pinion has to find out by trial what the native MPI does, or to get round it.
#pragma once

#include <vector>

#include "interpose/mpi/native/native.h"
#include "interpose/process.h"

namespace pinion::mpi::PINION_ABI {

// Some MPIs refuse a collective whose send and receive buffers are the same, and others perform it.
// This makes such a call on `alone`, a communicator of this rank only on which errors return. There
// it can at most copy the buffer onto itself.
template <class... Arguments>
bool native_refuses(Call call, Comm alone, Arguments... all_but_the_communicator) {
  return native.enter(call, all_but_the_communicator..., alone) != kSuccess;
}

// Whether the native MPI keeps a message's size and its cancellation where the ABI adapter does.
inline bool has_known_status_layout() {
  constexpr long long kBytes = 0x123'4567'89ab;
  Status status{};
  native.Status_set_elements_x(&status, native.byte, kBytes);
  native.Status_set_cancelled(&status, 1);
  return status.size() == kBytes && status.is_cancelled();
}

// Whether a call can be left its device buffers. A native MPI that takes them does not do so in
// every call. None is known to for files or MPI_Pack_external. And Open MPI applies operations and
// copies into windows with the CPU, except in five blocking reductions.
inline bool native_takes_device_buffers(Call call) {
  if (process().options.cuda_always_stage || !native.takes_device_memory()) return false;
  const std::string_view name = name_of(is_large_form(call) ? int_form(call) : call);
  const auto has = [&](auto... words) { return ((name.find(words) != name.npos) || ...); };
  if (has("_File_", "_external")) return false;
  if (native.library->family() != Family::kOpenMpi) return true;
  for (const Call taken :
       {Call::Allreduce, Call::Reduce, Call::Reduce_scatter_block, Call::Scan, Call::Exscan}) {
    if (name == name_of(taken)) return true;
  }
  return !has("educe", "can", "ccumulate", "_Put", "_Get", "_Rput", "_Rget", "_and_");
}

// Advances all of `handles` but completes none, unless one has failed. ROMIO's nonblocking I/O
// advances only while its request is tested, and MPI_Request_get_status does not count as a test.
// So this calls MPI_Testall with one more request, a receive that nothing matches.
inline int test_without_completing(std::vector<RequestHandle>& handles,
                                   std::vector<Status>& statuses, Comm private_comm) {
  RequestHandle& endless = handles.emplace_back();
  statuses.resize(handles.size());
  native.ask<Call::Irecv>(nullptr, 0, native.byte, kAnySource, kUnusedTag, private_comm, &endless);
  int flag = 0;
  const int error = native.ask<Call::Testall>(static_cast<int>(handles.size()), handles.data(),
                                              &flag, statuses.data());
  native.ask<Call::Cancel>(&endless);
  native.ask<Call::Wait>(&endless, status_ignore());
  handles.pop_back();
  statuses.pop_back();
  return error;
}

}  // namespace pinion::mpi::PINION_ABI
