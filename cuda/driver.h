// Finds the CUDA driver, if the program has loaded one, before or after MPI_Init.
//
// Pinion never initialises a driver. In a build without the toolkit's header there is never one.
// Thread-safe.
#pragma once

#include <atomic>
#include <string>

#include "base/loader/loader_mark.h"
#include "base/options.h"
#include "cuda/gpu.h"

namespace pinion::cuda {

class Driver {
 public:
  explicit Driver(CudaOrder order = CudaOrder::kBlockingStreams) : order_(order) {}

  // Null while there is no driver. Once there is one, it stays.
  Gpu* gpu() {
    Gpu* gpu = known();
    return gpu || absent() ? gpu : search();
  }

  // A quick test that takes no lock. True means that no driver is loaded. False may also mean that
  // the loaded objects have to be searched again.
  bool absent() const { return searched_.holds(); }

  // Sets the mark that `absent` tests, from the native MPI's start until `clear_mark`. See
  // LoaderMark::set.
  void mark_absence(const link_map* programs_last) {
    searched_.set(programs_last);
    if (search() != nullptr) searched_.clear();
  }
  void clear_mark() { searched_.clear(); }

  // What `gpu` last returned. It does not search.
  Gpu* known() const { return gpu_.load(std::memory_order_acquire); }

  // Whether device pointers will work. It loads the driver if the program has not done so yet.
  bool usable();

  // Whether a driver is loaded and says that no GPU of this process uses HMM (hooks/hmm.h). The
  // driver can say so only after the program's cuInit.
  bool rules_out_hmm();

  // Whether a driver is loaded, or the node has a GPU that the program may start later.
  bool may_come();

  // The PCI address of the GPU that this process uses or is likely to, as the node's rank of that
  // number. Empty unless a driver is loaded. It does not start the driver.
  std::string likely_gpu(int local_rank);

  std::string describe();

 private:
  Gpu* search();
  void adopt_loaded_driver();

  [[maybe_unused]] const CudaOrder order_;
  std::atomic<Gpu*> gpu_{nullptr};
  std::atomic<uint64_t> objects_seen_{0};
  LoaderMark searched_;
};

}  // namespace pinion::cuda
