#include "interpose/mpi/native/native.h"

namespace pinion::mpi::PINION_ABI {

Native::Native(const NativeLibrary& loaded)
    : Handles(loaded),
      library(new NativeLibrary(loaded)),
      create_group_privately(reinterpret_cast<decltype(create_group_privately)>(
          loaded.function(kPrivateCommFunction))),
      stream_progress(extension<int(int)>("PMPIX_Stream_progress")),
      opal_progress(extension<void()>("opal_progress")),
      is_revoked(extension<int(Comm, int*)>("PMPIX_Comm_is_revoked")) {
  for (size_t call = 0; call < kCalls.size(); ++call) {
    calls[call] = loaded.function(kCalls[call].name);
  }
  for (size_t call = 0; call < kCalls.size(); ++call) {  // Either name of a persistent collective.
    const std::string_view name = kCalls[call].name;
    if (!name.starts_with("PMPIX_") || !name.ends_with("_init")) continue;
    void*& standard = calls[has_large_form(static_cast<Call>(call - 2)) ? call - 2 : call - 1];
    standard = calls[call] = standard ? standard : calls[call];
  }
#define PINION_FIND_MEMBER(name, parameters) \
  name = reinterpret_cast<decltype(name)>(loaded.function("PMPI_" #name));
  PINION_NATIVE_FUNCTIONS(PINION_FIND_MEMBER)
#undef PINION_FIND_MEMBER
}

}  // namespace pinion::mpi::PINION_ABI
