// The GPUs of a process, as a loaded driver offers them.
#pragma once

#include <map>
#include <mutex>

#include "cuda/block_copy.h"

namespace pinion::cuda {

class DriverGpu final : public Gpu {
 public:
  explicit DriverGpu(void* library) : api_{{library}} {}

  const Api& api() const { return api_; }

  MemoryType query(uintptr_t address) override;
  std::optional<Allocation> allocation_at(uintptr_t address) override;
  Result<Descriptor> export_dma_buf(const MemoryType& type, Range pages) override;

  std::optional<Failure> pack(const MemoryType& type, const Buffer& device, size_t position,
                              size_t size, Packed to) override;
  std::optional<Failure> unpack(const MemoryType& type, const Buffer& device, size_t position,
                                size_t size, Packed from) override;
  void pin(const MemoryType& type, Range pages) override;
  IpcBuffer ipc_buffer(const MemoryType& type) override;
  uintptr_t map(const MemoryType& type, int owner, const IpcBuffer& ipc_buffer) override;
  std::optional<Failure> wait_for_program(const MemoryType& type) override;
  std::optional<Failure> flush_remote_writes(const MemoryType& type) override;
  void close_imports() override;
  void release() override;
  void note_fallback(const std::string& path, const Failure& cause) override;

  // "; no PATH (CAUSE)" for each fallback so far.
  std::string describe_fallbacks();

 private:
  void* context_reaching(int ordinal) const;
  std::optional<Failure> copy(const MemoryType& type, const BlockCopy& copy);
  bool copy_by_kernel(const MemoryType& type, const BlockCopy& copy);

  // These need the mutex, and the context to be current.
  Result<Workspace*> workspace(const MemoryType& type);
  template <class T, class Use>
  T use_workspace(const MemoryType& type, const char* path, Use use);

  const Api api_;
  std::recursive_mutex mutex_;
  std::map<void*, std::unique_ptr<Workspace>> workspaces_;  // By context.
  std::map<uintptr_t, void*> pinned_;                       // The context that pinned each.
  std::map<std::string, std::string> fallbacks_;
};

}  // namespace pinion::cuda
