// A context's IPC buffer, and its mappings of other ranks'. A failure is remembered, and the driver
// not asked again. Every call needs the context to be current.
#pragma once

#include <map>

#include "cuda/api.h"
#include "cuda/gpu.h"

namespace pinion::cuda {

class Ipc {
 public:
  explicit Ipc(const Api& api) : api_(api) {}

  Result<IpcBuffer> buffer();
  Result<uintptr_t> map(int owner, const IpcBuffer& ipc_buffer);

  void close_imports();
  void release();

 private:
  struct Import {
    uint64_t id;
    Range there;
    Result<uintptr_t> address;
  };

  Result<IpcBuffer> create_buffer();
  void close(const Import& import) const {
    if (import.address) call(api_.close_memory, *import.address);
  }

  const Api& api_;
  std::optional<Result<IpcBuffer>> buffer_;
  std::multimap<int, Import> imports_;  // By owner.
};

}  // namespace pinion::cuda
