#include "interpose/mpi/native/native_settings.h"

#include <cstdlib>

#include "base/option_values.h"
#include "interpose/mpi/native/native.h"

namespace pinion::mpi::PINION_ABI {
namespace {

using Names = std::initializer_list<const char*>;

bool is_any_on(Names variables) {
  return std::ranges::any_of(variables, [](const char* name) {
    const char* value = std::getenv(name);
    return value != nullptr && parse_switch(value).value_or(false);
  });
}

// A value may be a list such as UCX's "intra:64k,inter:inf".
size_t largest_size_in(Names variables) {
  size_t largest = 0;
  for (const char* name : variables) {
    const char* value = std::getenv(name);
    for (std::string_view rest = value ? value : ""; !rest.empty();) {
      const std::string_view word = rest.substr(0, rest.find_first_of(",:"));
      rest.remove_prefix(std::min(word.size() + 1, rest.size()));
      largest =
          std::max(largest, normalized(word) == "inf" ? SIZE_MAX : parse_size(word).value_or(0));
    }
  }
  return largest;
}

// One of Open MPI's parameters, wherever it was set.
bool is_set_in_open_mpi(const char* symbol) {
  const auto* flag = static_cast<const bool*>(native.library->variable(symbol));
  return flag != nullptr && *flag;
}

std::string library_version() {
  constexpr size_t kLongest = 8192;  // MPICH's MPI_MAX_LIBRARY_VERSION_STRING, the largest.
  std::string text(kLongest, '\0');
  int length = 0;
  native.Get_library_version(text.data(), &length);
  return text.substr(0, length);
}

}  // namespace

NativeSettings NativeSettings::read() {
  NativeSettings settings;
  auto& [within_node, between_nodes, while_away] = settings.buffering;
  const std::string version = library_version();
  if (version.starts_with("Intel(R) MPI")) {  // As measured on version 2021.17.
    within_node = 64 * kMiB;                  // The limit lies between 34 and 50 MB.
    while_away = kMiB;
  } else if (version.starts_with("MVAPICH")) {
    within_node = 16 * kKiB;
  }
  const size_t anywhere = largest_size_in(
      {"UCX_RNDV_THRESH", "I_MPI_EAGER_THRESHOLD", "MPIR_CVAR_CH3_EAGER_MAX_MSG_SIZE"});
  within_node = std::max({within_node, anywhere,
                          largest_size_in({"OMPI_MCA_btl_vader_eager_limit",
                                           "OMPI_MCA_btl_sm_eager_limit", "MV2_SMP_EAGERSIZE"})});
  between_nodes =
      std::max({between_nodes, anywhere,
                largest_size_in({"OMPI_MCA_btl_tcp_eager_limit", "MV2_IBA_EAGER_THRESHOLD"})});

  settings.yields = is_set_in_open_mpi("ompi_mpi_yield_when_idle");
  settings.sleeps =
      is_any_on({"I_MPI_WAIT_MODE", "MV2_USE_BLOCKING", "MPIR_CVAR_ENABLE_HEAVY_YIELD",
                 "MVP_ENABLE_HEAVY_YIELD", "MPIR_CVAR_CH4_PROGRESS_THROTTLE"});
  settings.tolerates_faults = is_set_in_open_mpi("ompi_ftmpi_enabled") ||
                              is_any_on({"MPIR_CVAR_ENABLE_FT", "MPICH_ENABLE_FT", "MVP_ENABLE_FT",
                                         "OMPI_MCA_orte_enable_recovery"});
  return settings;
}

}  // namespace pinion::mpi::PINION_ABI
