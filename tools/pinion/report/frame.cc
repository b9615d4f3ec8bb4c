#include "tools/pinion/report/frame.h"

#include <cxxabi.h>
#include <fnmatch.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <memory>
#include <span>

#include "tools/pinion/paths.h"
#include "tools/pinion/report/words.h"

namespace pinion::report {
namespace {

// clang-format off
// Without ".so" and what follows. A program may well have a libmpi_tools, so the names are narrow.
constexpr std::array kInfrastructure = {
    "libmpi", "libmpi_cxx", "libmpi_mpifh", "libmpi_usempi*", "libmpi_abi", "libmpi_ibm*",
    "libmpi_cray*", "libmpi_gnu*", "libmpi_intel*", "libmpi_nvidia*", "libmpi_gtl_*", "libmpich*",
    "libmpicxx", "libmpifort*", "libfmpich", "libopen-pal", "libopen-rte", "libmca_*", "mca_*",
    "libpmi", "libpmi2", "libpmix", "libevent_*", "libhwloc",
    "libuc[cmpst]", "libuc[cmst]_*", "libucx_*", "libhcoll", "libfabric", "lib*-fi", "libpsm2",
    "libibverbs", "librdmacm", "libmlx[45]", "libefa", "lib*-rdmav*", "libcuda", "libcudart",
    "libc", "libc-2*", "ld-*", "ld64", "linux-vdso", "libpthread*", "libdl", "libdl-2*", "libgcc_s",
    "libstdc++", "libc++", "libc++abi", "libgfortran", "libifcore*", "libgomp", "libomp",
    "libiomp5", "libjemalloc", "libtcmalloc*", "libmimalloc", "lib[at]san"};
constexpr std::array kForeignFunctions = {
    "_start", "MPI::*", "PMPI::*", "std::*", "__gnu_cxx::*"};
constexpr std::array kForeignSources = {"/usr/include/*", "*/include/c++/*"};
// clang-format on

// What gfortran puts between a module and its procedure.
constexpr std::string_view kOfModule = "_MOD_";

bool matches_any(std::span<const char* const> patterns, const std::string& text) {
  return std::any_of(patterns.begin(), patterns.end(),
                     [&](const char* pattern) { return fnmatch(pattern, text.c_str(), 0) == 0; });
}

bool is_infrastructure(std::string_view module) {
  const std::string_view name = file_name(module);
  const size_t suffix = name.find(".so");
  return suffix != std::string_view::npos &&
         matches_any(kInfrastructure, std::string(name.substr(0, suffix)));
}

}  // namespace

std::string Frame::name() const {
  if (!function.empty()) return function;
  return concat(file_name(module), module.empty() ? "" : "+", hex_text(offset));
}

std::string Frame::source_line() const {
  return concat(file_name(file), ":", std::to_string(line));
}

std::string Frame::describe() const {
  if (!file.empty()) return concat(name(), " at ", source_line());
  if (function.empty()) return name();
  return concat(function, " in ", file_name(module), "+", hex_text(offset));
}

bool is_mangled(std::string_view symbol) {
  return symbol.starts_with("_Z") ||
         (symbol.starts_with("__") && symbol.find(kOfModule, 2) != std::string_view::npos);
}

std::string demangled(std::string_view symbol) {
  std::string name(symbol.substr(0, symbol.find_first_of(".@", 1)));
  if (name.starts_with("_Z")) {
    const std::unique_ptr<char, decltype(&free)> plain(
        abi::__cxa_demangle(name.c_str(), nullptr, nullptr, nullptr), &free);
    return plain ? plain.get() : name;
  }
  if (is_mangled(name)) {
    return name.replace(name.find(kOfModule, 2), kOfModule.size(), "::").substr(2);
  }
  return name;
}

bool is_own(const Frame& frame) {
  return !frame.module.empty() && !is_infrastructure(frame.module) &&
         !matches_any(kForeignFunctions, frame.function) &&
         !matches_any(kForeignSources, frame.file);
}

}  // namespace pinion::report
