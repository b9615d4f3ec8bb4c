#include "cuda/workspace.h"

#include <bit>

namespace pinion::cuda {
namespace {

constexpr const char* kKernelText =
#include "cuda/copy_runs.inc"
    ;

}  // namespace

Result<std::unique_ptr<Workspace>> Workspace::create(const Api& api) {
  CUdeviceptr memory = 0;
  if (auto failure = api.check(call(api.allocate, &memory, kTableBytes + kScratchBytes),
                               "allocating scratch memory")) {
    return *failure;
  }
  return std::unique_ptr<Workspace>(new Workspace(api, memory));
}

Result<CUfunction> Workspace::kernel() {
  if (!kernel_) kernel_ = load_kernel();
  return *kernel_;
}

Result<CUfunction> Workspace::load_kernel() {
  CUfunction function = nullptr;
  CUresult result = call(api_.load_module, &module_, kKernelText);
  if (result == CUDA_SUCCESS) result = call(api_.get_function, &function, module_, "copy_runs");
  if (auto failure = api_.check(result, "loading the kernel")) return *failure;
  return function;
}

Result<IpcBuffer> Workspace::ipc_buffer() {
  if (!ipc_buffer_) ipc_buffer_ = create_ipc_buffer();
  return *ipc_buffer_;
}

Result<IpcBuffer> Workspace::create_ipc_buffer() {
  if (api_.device_to_device == nullptr) return Failure{"the driver lacks cuMemcpyDtoD"};
  CUdeviceptr address = 0;
  CUipcMemHandle handle{};
  if (auto failure =
          api_.check(call(api_.allocate, &address, IpcBuffer::kSlots * IpcBuffer::kSlotSize),
                     "allocating the staging buffer")) {
    return *failure;
  }
  if (auto failure = api_.check(call(api_.export_memory, &handle, address), "cuIpcGetMemHandle")) {
    call(api_.free, address);
    return *failure;
  }
  return IpcBuffer{api_.buffer_id(address), address,
                   std::bit_cast<decltype(IpcBuffer::handle)>(handle)};
}

Result<uintptr_t> Workspace::map(int owner, const IpcBuffer& ipc_buffer) {
  const std::pair key(owner, ipc_buffer.address);
  if (const auto known = imports_.find(key); known != imports_.end()) {
    if (known->second.id == ipc_buffer.id) return known->second.address;
    // The owner has reset its device. cuIpcOpenMemHandle refuses the new buffer at the same address
    // while the old mapping is open.
    if (known->second.address) call(api_.close_memory, *known->second.address);
    imports_.erase(known);
  }
  CUdeviceptr address = 0;
  const auto failure =
      api_.check(call(api_.open_memory, &address, std::bit_cast<CUipcMemHandle>(ipc_buffer.handle),
                      CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS),
                 "cuIpcOpenMemHandle");
  const Import import{ipc_buffer.id, failure ? Result<uintptr_t>(*failure) : address};
  return imports_.emplace(key, import).first->second.address;
}

void Workspace::close_imports() {
  for (auto& [key, import] : imports_) {
    if (import.address) call(api_.close_memory, *import.address);
  }
  imports_.clear();
}

void Workspace::release() {
  close_imports();
  if (ipc_buffer_ && *ipc_buffer_) call(api_.free, (*ipc_buffer_)->address);
  if (module_) call(api_.unload_module, module_);
  call(api_.free, memory_);
}

}  // namespace pinion::cuda
