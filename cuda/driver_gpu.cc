// The workspaces, and what Pinion holds in them.

#include "cuda/driver_gpu.h"

#include "base/log.h"

namespace pinion::cuda {

DriverGpu::Entered::Entered(DriverGpu& gpu, const MemoryType& type)
    : api_(gpu.api_), guard_(gpu.mutex_), scope_(gpu.api_, type.context), error(scope_.result()) {
  if (error != CUDA_SUCCESS) return;
  Context& context = gpu.contexts_[type.context];
  if (gpu.live_workspace(type.context, context) == nullptr) {
    auto made = std::make_unique<Workspace>(api_, context.timelines, gpu.order_);
    error = made->create();
    if (error == CUDA_SUCCESS) context.workspace = std::move(made);
  }
  workspace_ = context.workspace.get();
}

Workspace* DriverGpu::live_workspace(void* handle, Context& context) {
  if (context.workspace && !context.workspace->alive()) {
    std::exchange(context.workspace, nullptr)->fail_all_work();
    std::erase_if(pinned_, [&](const auto& pages) { return pages.second.context == handle; });
  }
  return context.workspace.get();
}

void DriverGpu::pin(const MemoryType& type, Range pages) {
  const std::lock_guard guard(mutex_);
  if (pinned_.contains(pages.begin)) return;
  const Entered own(*this, type);
  if (!own) return;
  const auto failure =
      api_.check(call(api_.pin, pointer_to(pages.begin), pages.size(), CU_MEMHOSTREGISTER_PORTABLE),
                 "cuMemHostRegister");
  pinned_[pages.begin] = {pages.end, type.context, !failure};
  if (failure) note_fallback("pinned host memory", *failure);
}

// The context that pinned it may be another than the caller's, and gone.
bool DriverGpu::is_pinned(uintptr_t address) {
  const auto after = pinned_.upper_bound(address);
  if (after == pinned_.begin()) return false;
  const auto [end, context, succeeded] = std::prev(after)->second;
  return address < end && succeeded && live_workspace(context, contexts_[context]) != nullptr;
}

uintptr_t DriverGpu::borrow(const MemoryType& type, size_t size) {
  const Entered own(*this, type);
  return own ? own->borrow(size) : 0;
}

void DriverGpu::give_back(const MemoryType& type, uintptr_t block) {
  const std::lock_guard guard(mutex_);
  if (Workspace* own = live_workspace(type.context, contexts_[type.context])) own->give_back(block);
}

IpcBuffer DriverGpu::ipc_buffer(const MemoryType& type) {
  const Entered own(*this, type);
  return own ? or_fallback("IPC", own->ipc.buffer()) : IpcBuffer{};
}

uintptr_t DriverGpu::map(const MemoryType& type, int owner, const IpcBuffer& ipc_buffer) {
  const Entered own(*this, type);
  return own ? or_fallback("IPC", own->ipc.map(owner, ipc_buffer)) : 0;
}

// A device that needs no flush, or offers none, orders the writes before the next launch.
std::optional<Failure> DriverGpu::flush_remote_writes(const MemoryType& type) {
  const ContextScope scope(api_, type.context);
  const CUresult result =
      call(api_.flush_remote_writes, CU_FLUSH_GPU_DIRECT_RDMA_WRITES_TARGET_CURRENT_CTX,
           CU_FLUSH_GPU_DIRECT_RDMA_WRITES_TO_OWNER);
  if (result == CUDA_ERROR_NOT_SUPPORTED) return std::nullopt;
  return api_.check(result, "cuFlushGPUDirectRDMAWrites");
}

void DriverGpu::close_imports() {
  const std::lock_guard guard(mutex_);
  for (auto& [handle, context] : contexts_) {
    if (Workspace* own = live_workspace(handle, context)) {
      const ContextScope scope(api_, handle);
      own->ipc.close_imports();
    }
  }
}

void DriverGpu::release() {
  const std::lock_guard guard(mutex_);
  gdrcopy_.reset();
  for (auto& [handle, context] : contexts_) {
    if (live_workspace(handle, context) == nullptr) continue;
    const ContextScope scope(api_, handle);
    for (const auto& [start, pages] : pinned_) {
      if (pages.context == handle && pages.succeeded) call(api_.unpin, pointer_to(start));
    }
    std::exchange(context.workspace, nullptr)->release();
  }
  pinned_.clear();
}

void DriverGpu::note_fallback(const std::string& path, const Failure& cause) {
  const std::lock_guard guard(mutex_);
  if (!fallbacks_.emplace(path, cause.reason).second) return;
  log(LogLevel::kInfo, "cuda: no %s (%s)", path.c_str(), cause.reason.c_str());
}

std::string DriverGpu::describe_fallbacks() {
  const std::lock_guard guard(mutex_);
  std::string text;
  for (const auto& [path, cause] : fallbacks_) {
    text.append("; no ").append(path).append(" (").append(cause).append(")");
  }
  return text;
}

}  // namespace pinion::cuda
