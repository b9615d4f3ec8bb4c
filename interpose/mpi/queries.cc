// The extensions by which a program asks whether its MPI takes device pointers. They need no ABI,
// and may be called at any time.

#include "interpose/export.h"
#include "interpose/mpi/binding.h"
#include "interpose/process.h"

namespace pinion::mpi {
namespace {

bool pinion_takes_cuda(const std::optional<NativeLibrary>& library) {
  return library && process().options.enable && why_unknown(*library).empty() &&
         process().driver.usable();
}

}  // namespace

PINION_EXPORT int MPIX_Query_cuda_support() {
  const auto library = NativeLibrary::find();
  return pinion_takes_cuda(library) || (library && library->takes_cuda()) ? 1 : 0;
}

PINION_EXPORT int MPIX_GPU_query_support(int kind, int* supported) {
  constexpr int kCuda = 0;
  constexpr int kErrArg = 12;  // MPICH's MPI_ERR_ARG, since this call is an extension of MPICH.
  const auto library = NativeLibrary::find();
  void* native = library ? library->function("MPIX_GPU_query_support") : nullptr;
  if (kind != kCuda && native) return reinterpret_cast<int (*)(int, int*)>(native)(kind, supported);
  if (supported == nullptr) return kErrArg;
  *supported = kind == kCuda ? MPIX_Query_cuda_support() : 0;
  return 0;
}

}  // namespace pinion::mpi
