// Starts the witnesses and proves each by releasing real pages. One that fails is not trusted.
#pragma once

#include <memory>
#include <optional>

#include "base/result.h"
#include "hooks/kernel_witness.h"

namespace pinion::hooks {

// At most one exists at a time; its owner is the consumer of `releases`.
class Witnesses {
 public:
  // If `against_kernel` gives a reason not to use userfaultfd, it is not even tried.
  explicit Witnesses(std::optional<Failure> against_kernel = std::nullopt);
  Witnesses(const Witnesses&) = delete;
  Witnesses& operator=(const Witnesses&) = delete;
  ~Witnesses();

  // Null unless userfaultfd passed its proof.
  KernelWitness* kernel() const { return kernel_.get(); }
  const std::optional<Failure>& kernel_failure() const { return kernel_failure_; }

  void stop_kernel(Failure reason) {
    kernel_.reset();
    kernel_failure_ = std::move(reason);
  }

  // Empty if the program's malloc, free, munmap, madvise and shmat all reach the hooks.
  const std::optional<Failure>& symbols_failure() const { return symbols_failure_; }

  // Whether madvise and shmat reach the hooks. Both can replace pages in ways that userfaultfd does
  // not report.
  bool blind_spots_covered() const { return blind_spots_covered_; }

 private:
  std::unique_ptr<KernelWitness> kernel_;
  std::optional<Failure> kernel_failure_;
  std::optional<Failure> symbols_failure_;
  bool blind_spots_covered_ = false;
};

}  // namespace pinion::hooks
