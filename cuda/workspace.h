// What Pinion owns inside one context of the program's, each part made on first use.
//
// The program may destroy or reset the context at any time, and with it all of this. So nothing is
// used or freed before `alive` has found the scratch memory under its old buffer id. Every call
// needs the context to be current.
#pragma once

#include <map>
#include <memory>

#include "cuda/api.h"
#include "cuda/gpu.h"

namespace pinion::cuda {

class Workspace {
 public:
  static constexpr size_t kTableBytes = 4 * kMiB;  // 131,072 runs a launch.
  static constexpr size_t kScratchBytes = 4 * kMiB;

  static Result<std::unique_ptr<Workspace>> create(const Api& api);

  bool alive() const { return api_.buffer_id(memory_) == id_; }

  CUdeviceptr table() const { return memory_; }
  CUdeviceptr scratch() const { return memory_ + kTableBytes; }

  // A failure of one of these is remembered, and the driver not asked again.
  Result<CUfunction> kernel();
  Result<IpcBuffer> ipc_buffer();
  Result<uintptr_t> map(int owner, const IpcBuffer& ipc_buffer);

  // Call these two only while `alive` is true.
  void close_imports();
  void release();

 private:
  struct Import {
    uint64_t id;
    Result<uintptr_t> address;
  };

  Workspace(const Api& api, CUdeviceptr memory)
      : api_(api), memory_(memory), id_(api.buffer_id(memory)) {}
  Result<CUfunction> load_kernel();
  Result<IpcBuffer> create_ipc_buffer();

  const Api& api_;
  const CUdeviceptr memory_;
  const uint64_t id_;
  CUmodule module_ = nullptr;
  std::optional<Result<CUfunction>> kernel_;
  std::optional<Result<IpcBuffer>> ipc_buffer_;
  std::map<std::pair<int, uint64_t>, Import> imports_;  // By owner, and its address there.
};

}  // namespace pinion::cuda
