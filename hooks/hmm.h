// Whether a GPU may reach the process's ordinary memory through HMM, Linux's heterogeneous memory
// management.
//
// NVIDIA's driver refuses a GPU's page fault on a mapping that has userfaultfd armed
// (uvm_hmm_vma_is_valid in uvm_hmm.c), which ends the GPU kernel with an illegal address. A program
// may load CUDA and launch a kernel between two MPI calls, so Pinion looks for a GPU in /sys and
// /dev, and does not only ask CUDA.
#pragma once

#include <cstdint>
#include <string>

namespace pinion::hooks {

enum class Hmm {
  kPossible,
  kDisabled,    // By the parameter uvm_disable_hmm of the module nvidia_uvm.
  kNoGpuFound,  // Also where /sys and /dev hide it.
};

// `root` is a prefix for the paths in /sys and /dev, for tests.
Hmm hmm_on_this_machine(const std::string& root = "");

// Looks for CUDA's driver among the loaded libraries. A hook must not call it.
class DriverSearch {
 public:
  // Cheap while the loader has added nothing. Takes no lock that a library's constructor holds.
  bool finds_driver();

 private:
  uint64_t objects_seen_ = 0;
  bool found_ = false;
};

}  // namespace pinion::hooks
