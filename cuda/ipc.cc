#include "cuda/ipc.h"

#include <bit>

namespace pinion::cuda {

Result<IpcBuffer> Ipc::buffer() {
  if (!buffer_) buffer_ = create_buffer();
  return *buffer_;
}

Result<IpcBuffer> Ipc::create_buffer() {
  CUdeviceptr address = 0;
  CUipcMemHandle handle{};
  if (auto failure =
          api_.check(api_.allocate(&address, IpcBuffer::kSize), "allocating the staging buffer")) {
    return *failure;
  }
  if (auto failure = api_.check(call(api_.export_memory, &handle, address), "cuIpcGetMemHandle")) {
    api_.free(address);
    return *failure;
  }
  return IpcBuffer{api_.buffer_id(address), address,
                   std::bit_cast<decltype(IpcBuffer::handle)>(handle)};
}

Result<uintptr_t> Ipc::map(int owner, const IpcBuffer& ipc_buffer) {
  const Range there{ipc_buffer.address, ipc_buffer.address + IpcBuffer::kSize};
  for (auto [known, end] = imports_.equal_range(owner); known != end;) {
    const Import& import = known->second;
    if (import.id == ipc_buffer.id) return import.address;
    // The owner has reset its device. cuIpcOpenMemHandle refuses a new buffer in the place of one
    // that is still open.
    const bool is_gone = import.there.overlaps(there);
    if (is_gone) close(import);
    known = is_gone ? imports_.erase(known) : std::next(known);
  }
  CUdeviceptr address = 0;
  const auto failure =
      api_.check(call(api_.open_memory, &address, std::bit_cast<CUipcMemHandle>(ipc_buffer.handle),
                      CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS),
                 "cuIpcOpenMemHandle");
  const Import import{ipc_buffer.id, there, failure ? Result<uintptr_t>(*failure) : address};
  return imports_.emplace(owner, import)->second.address;
}

void Ipc::close_imports() {
  for (const auto& [owner, import] : std::exchange(imports_, {})) close(import);
}

void Ipc::release() {
  close_imports();
  if (buffer_ && *buffer_) api_.free((*buffer_)->address);
}

}  // namespace pinion::cuda
