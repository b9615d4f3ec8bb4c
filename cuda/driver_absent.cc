// The driver in a build without the CUDA Toolkit.

#include "cuda/driver.h"

namespace pinion::cuda {

Gpu* Driver::search() {
  searched_.renew(LoaderMark::now());
  return nullptr;
}

bool Driver::usable() { return false; }

bool Driver::rules_out_hmm() { return false; }

bool Driver::may_come() { return false; }

std::string Driver::likely_gpu(int) { return {}; }

std::string Driver::describe() { return "built without CUDA"; }

}  // namespace pinion::cuda
