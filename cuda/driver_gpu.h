// The GPUs of a process, as a loaded driver offers them.
#pragma once

#include <map>
#include <mutex>

#include "cuda/block_copy.h"
#include "cuda/gdrcopy.h"
#include "cuda/kernels.h"

namespace pinion::cuda {

class DriverGpu final : public Gpu {
 public:
  DriverGpu(void* library, CudaOrder order) : api_{{library}}, order_(order) {}

  const Api& api() const { return api_; }

  // In pointers.cc.
  MemoryType query(uintptr_t address) override;
  std::optional<Allocation> allocation_at(uintptr_t address) override;
  Result<Descriptor> export_dma_buf(const MemoryType& type, Range pages) override;
  std::string pci_address(const MemoryType& type) override;

  // In copies.cc.
  Ticket follow_program(const MemoryType& type) override;
  Ticket start(const Copy& copy) override;
  Ticket start(const Combination& combination) override;
  std::optional<Ticket> start_behind_program(const Copy& copy) override;
  bool copy_by_cpu(const Copy& copy) override;
  bool advance() override;
  void prepare_for_scattered(const MemoryType& type) override;
  bool can_combine(const MemoryType& type, Arithmetic arithmetic) override;

  void pin(const MemoryType& type, Range pages) override;
  uintptr_t borrow(const MemoryType& type, size_t size) override;
  void give_back(const MemoryType& type, uintptr_t block) override;
  IpcBuffer ipc_buffer(const MemoryType& type) override;
  uintptr_t map(const MemoryType& type, int owner, const IpcBuffer& ipc_buffer) override;
  std::optional<Failure> flush_remote_writes(const MemoryType& type) override;
  void close_imports() override;
  void release() override;
  void note_fallback(const std::string& path, const Failure& cause) override;

  // "; no PATH (CAUSE)" for each fallback so far.
  std::string describe_fallbacks();

 private:
  // It stays when its context goes, since tickets point into it.
  struct Context {
    Workspace::Timelines timelines;
    std::unique_ptr<Workspace> workspace;
  };
  struct Pinned {
    uintptr_t end;
    void* context;
    bool succeeded;
  };

  // Holds the mutex and makes a context current.
  class Entered {
   public:
    Entered(DriverGpu& gpu, const MemoryType& type);

    explicit operator bool() const { return error == CUDA_SUCCESS; }
    Workspace* operator->() const { return workspace_; }
    Ticket refusal() const { return {nullptr, 0, api_.name_of(error)}; }

   private:
    const Api& api_;
    const std::lock_guard<std::recursive_mutex> guard_;
    const ContextScope scope_;
    Workspace* workspace_ = nullptr;

   public:
    CUresult error;
  };

  void* context_reaching(int ordinal) const;

  // Null if the context has gone since, or never had one. Needs the mutex.
  Workspace* live_workspace(void* handle, Context& context);
  bool is_pinned(uintptr_t address);
  template <class T>
  T or_fallback(const char* path, const Result<T>& result) {
    if (!result) note_fallback(path, result.failure());
    return result ? *result : T{};
  }

  // Null after a fallback has been noted.
  CUfunction kernel(const MemoryType& type, const char* path, const KernelSource& source);
  bool copy_by_kernel(const Entered& own, const BlockCopy& copy);
  GdrCopy* gdrcopy_for(const Copy& copy);
  bool proves_right(GdrCopy& gdrcopy, const MemoryType& type);

  const Api api_;
  const CudaOrder order_;
  std::recursive_mutex mutex_;
  std::map<void*, Context> contexts_;
  std::map<uintptr_t, Pinned> pinned_;               // By start.
  std::optional<std::unique_ptr<GdrCopy>> gdrcopy_;  // Once it has been looked for.
  std::map<int, bool> gdrcopy_works_;                // By device.
  std::map<std::string, std::string> fallbacks_;
};

}  // namespace pinion::cuda
