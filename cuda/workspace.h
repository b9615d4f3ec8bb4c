// What Pinion owns inside one context of the program's. The larger parts are made on first use.
//
// The program may destroy or reset the context at any time, and with it all of this. So nothing is
// used or freed before `alive` has found a small allocation under its old buffer id. Every other
// call needs the context to be current.
#pragma once

#include <map>
#include <memory>

#include "cuda/ipc.h"
#include "cuda/program_order.h"

namespace pinion::cuda {

// Device memory for the kernels of one stream.
struct Scratch {
  static constexpr size_t kTableBytes = 3 * kMiB;  // 98,304 runs a launch.
  static constexpr size_t kPackedBytes = kMiB;
  static constexpr size_t kSize = kTableBytes + kPackedBytes;

  CUdeviceptr table() const { return start; }
  CUdeviceptr packed() const { return start + kTableBytes; }

  CUdeviceptr start;
};

class Workspace {
 public:
  using Timelines = std::array<Timeline, 3>;

  // `create` comes next.
  Workspace(const Api& api, Timelines& timelines, CudaOrder cuda_order)
      : order(api, timelines[0], cuda_order),
        ipc(api),
        api_(api),
        streams_{Stream(api, timelines[1]), Stream(api, timelines[2])} {}
  CUresult create();

  bool alive() const { return api_.buffer_id(witness_) == id_; }

  Stream& stream(Direction direction) { return streams_[static_cast<size_t>(direction)]; }
  // A failure is remembered, and the driver not asked again.
  Result<Scratch> scratch(Direction direction);

  bool is_idle() const {
    return order.stream.is_idle() && streams_[0].is_idle() && streams_[1].is_idle();
  }
  // True if a timeline has moved.
  bool advance();

  uintptr_t borrow(size_t size);
  void give_back(uintptr_t block);

  // For a context that is gone.
  void fail_all_work();
  // Only while it is alive.
  void release();

  ProgramOrder order;
  Ipc ipc;
  std::map<int, Result<CUfunction>> kernels;  // By KernelSource::key.
  std::vector<CUmodule> modules;

 private:
  const Api& api_;
  CUdeviceptr witness_ = 0;
  bool witness_is_on_host_ = false;
  uint64_t id_ = 0;
  std::array<Stream, 2> streams_;
  std::optional<Result<CUdeviceptr>> scratch_;
  std::map<uintptr_t, size_t> block_sizes_;
  std::multimap<size_t, uintptr_t> spare_blocks_;
};

}  // namespace pinion::cuda
