// The PINION_ variables. One table gives each its name, values, default, help and parser.
#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/log.h"

namespace pinion {

struct LaneChoice {
  bool automatic = true;  // A lane that cannot start is left out; a named one is an error.
  bool shm = true;
  bool verbs = true;

  bool operator==(const LaneChoice&) const = default;
};

enum class Dereg { kLazy, kFree, kEager };
enum class AllocMem { kPool, kRegister, kHost };
enum class HeapKind { kPrivate, kShared };
enum class Userfaultfd { kAuto, kOn, kOff };
enum class WaitMode { kAuto, kSpin, kSleep };
// Where Pinion performs collectives itself.
enum class CollectiveScope : uint8_t { kNode, kAll, kHost };
// Which of the program's earlier work on a GPU a message follows.
enum class CudaOrder { kBlockingStreams, kDefaultStream };

struct PortName {
  std::string device;
  int port = 0;  // 0: any.

  bool operator==(const PortName&) const = default;
};

// The site's UCX_ variables give the defaults.
struct VerbsOptions {
  std::vector<PortName> ports;       // Empty: the best.
  std::vector<PortName> site_ports;  // From UCX_NET_DEVICES, which may also name other interfaces.
  bool site_excludes = false;        // It lists those not to use.
  std::optional<unsigned> gid_index;
  std::optional<unsigned> partition;
  unsigned service_level = 0;
  std::optional<unsigned> traffic_class;
  size_t connect_timeout_seconds = 30;
};

struct Options {
  bool enable = true;
  LaneChoice lanes;
  bool progress_thread = true;
  WaitMode wait = WaitMode::kAuto;
  CollectiveScope collectives = CollectiveScope::kNode;
  CudaOrder cuda_order = CudaOrder::kBlockingStreams;
  bool cuda_always_stage = false;
  Dereg dereg = Dereg::kLazy;
  Userfaultfd userfaultfd = Userfaultfd::kAuto;
  AllocMem alloc_mem = AllocMem::kPool;
  HeapKind heap = HeapKind::kPrivate;
  std::optional<size_t> cache_max_bytes;
  std::optional<size_t> cache_max_regions;
  std::string stats;
  std::string trace;
  bool check = false;
  bool check_is_strict = false;
  std::string suppressions;
  LogLevel log = LogLevel::kError;
  size_t init_timeout_seconds = 20;
  VerbsOptions verbs;
};

struct OptionSpec {
  const char* name;
  const char* values;
  const char* default_value;
  const char* help;
  bool (*parse)(std::string_view text, Options& options);
};

std::span<const OptionSpec> option_table();

struct ParsedOptions {
  Options options;    // A variable with a bad value keeps its default.
  std::string error;  // One line about the first bad value, or empty.
  std::vector<std::string> warnings;
};

// Reads a null-terminated list of NAME=VALUE. An empty value means the default.
ParsedOptions parse_options(const char* const* environment);

}  // namespace pinion
