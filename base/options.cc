#include "base/options.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <initializer_list>

#include "base/option_values.h"

namespace pinion {
namespace {

using Text = std::string_view;

template <class Target, class Value>
bool assign(Target& target, const std::optional<Value>& value) {
  if (value) target = *value;
  return value.has_value();
}

// `names` lists the enumerators in their order.
template <class Enum>
bool choose(Enum& target, Text text, std::initializer_list<Text> names) {
  const auto* found = std::find(names.begin(), names.end(), normalized(text));
  if (found != names.end()) target = static_cast<Enum>(found - names.begin());
  return found != names.end();
}

std::optional<Userfaultfd> parse_userfaultfd(Text text) {
  if (normalized(text) == "auto") return Userfaultfd::kAuto;
  const std::optional<bool> on = parse_switch(text);
  if (!on) return std::nullopt;
  return *on ? Userfaultfd::kOn : Userfaultfd::kOff;
}

bool set_folder(std::string& target, Text text) {
  target = parse_folder(text);
  return true;
}

std::optional<LaneChoice> parse_lanes(Text text) {
  const std::string list = normalized(text);
  if (list == "auto") return LaneChoice{};
  LaneChoice lanes{.automatic = false, .shm = false, .verbs = false};
  if (list == "host") return lanes;
  for (Text rest = list; !rest.empty();) {
    const Text name = rest.substr(0, rest.find_first_of(", \t"));
    rest.remove_prefix(std::min(name.size() + 1, rest.size()));
    if (name == "shm") {
      lanes.shm = true;
    } else if (name == "verbs") {
      lanes.verbs = true;
    } else if (!name.empty()) {
      return std::nullopt;
    }
  }
  return lanes.shm || lanes.verbs ? std::optional(lanes) : std::nullopt;
}

// Decimal, or hexadecimal after 0x.
std::optional<unsigned> parse_number(Text text, unsigned least, unsigned most) {
  const std::string word = normalized(text);
  const bool hexadecimal = word.starts_with("0x");
  const char* last = word.data() + word.size();
  unsigned number = 0;
  const auto [end, error] =
      std::from_chars(word.data() + (hexadecimal ? 2 : 0), last, number, hexadecimal ? 16 : 10);
  if (error != std::errc() || end != last || number < least || number > most) return std::nullopt;
  return number;
}

// As in "mlx5_0:1,mlx5_2".
std::optional<std::vector<PortName>> parse_ports(Text text) {
  std::vector<PortName> ports;
  for (Text rest = text; !rest.empty();) {
    const Text whole = rest.substr(0, rest.find_first_of(", \t\r\n"));
    rest.remove_prefix(std::min(whole.size() + 1, rest.size()));
    if (whole.empty()) continue;
    const Text name = whole.substr(0, whole.find(':'));
    const auto port = name == whole ? 0 : parse_number(whole.substr(name.size() + 1), 1, UINT8_MAX);
    if (name.empty() || !port) return std::nullopt;
    ports.push_back({std::string(name), static_cast<int>(*port)});
  }
  return ports.empty() ? std::nullopt : std::optional(ports);
}

// A value that Pinion cannot use, such as "auto", is UCX's business and changes nothing.
void take_site_default(Text name, Text value, VerbsOptions& options) {
  if (name == "UCX_NET_DEVICES") {
    options.site_excludes = trimmed(value).starts_with('^');
    assign(options.site_ports, parse_ports(trimmed(value).substr(options.site_excludes ? 1 : 0)));
  } else if (name == "UCX_IB_GID_INDEX") {
    assign(options.gid_index, parse_number(value, 0, 255));
  } else if (name == "UCX_IB_PKEY") {
    assign(options.partition, parse_number(value, 1, 0xffff));
  } else if (name == "UCX_IB_SL") {
    assign(options.service_level, parse_number(value, 0, 15));
  } else if (name == "UCX_IB_TRAFFIC_CLASS") {
    assign(options.traffic_class, parse_number(value, 0, 255));
  }
}

constexpr const char* kSwitch = "on, off (also 1, true, yes and 0, false, no)";
constexpr const char* kFolder = "a folder, or off (also 0, false, no)";

constexpr std::array kTable = {
    OptionSpec{"PINION_ENABLE", kSwitch, "on",
               "off passes every call straight to the host MPI. Set it alike on all ranks.",
               [](Text t, Options& o) { return assign(o.enable, parse_switch(t)); }},
    OptionSpec{"PINION_LANES", "auto, host, or a list of shm, verbs", "auto",
               "The lanes that carry messages. A named lane that cannot start is an error; verbs "
               "alone is used within a node too; host forwards all traffic.",
               [](Text t, Options& o) { return assign(o.lanes, parse_lanes(t)); }},
    OptionSpec{"PINION_PROGRESS_THREAD", kSwitch, "on",
               "off lets only the program's own threads touch its buffers, except during a call "
               "of a host MPI that has no progress hook.",
               [](Text t, Options& o) { return assign(o.progress_thread, parse_switch(t)); }},
    OptionSpec{"PINION_WAIT", "auto, spin, sleep", "auto",
               "How a rank spends a long wait. auto follows the host MPI's settings, and yields "
               "the core on a node that has more ranks than processors.",
               [](Text t, Options& o) {
                 return choose(o.wait, t, {"auto", "spin", "sleep"});
               }},
    OptionSpec{
        "PINION_COLLECTIVES", "node, all, host", "node",
        "Pinion performs collectives within a node (node), across nodes too (all), or leaves "
        "them all to the host MPI (host). Ranks that differ use the least of their values.",
        [](Text t, Options& o) {
          return choose(o.collectives, t, {"node", "all", "host"});
        }},
    OptionSpec{"PINION_CUDA_ORDER", "blocking-streams, default-stream", "blocking-streams",
               "A message in device memory follows the earlier work of the default stream and of "
               "every blocking stream (blocking-streams), or of the default stream only "
               "(default-stream).",
               [](Text t, Options& o) {
                 return choose(o.cuda_order, t, {"blocking-streams", "default-stream"});
               }},
    OptionSpec{"PINION_CUDA_FORWARD", "auto, staged", "auto",
               "A call that goes to the host MPI keeps its device buffers if that MPI says that it "
               "takes them (auto), or always works on copies in host memory (staged).",
               [](Text t, Options& o) {
                 return choose(o.cuda_always_stage, t, {"auto", "staged"});
               }},
    OptionSpec{"PINION_DEREG", "lazy, free, eager", "lazy",
               "When memory is deregistered: when its pages go or on eviction (lazy), also when "
               "the program frees the block (free), or after each transfer (eager).",
               [](Text t, Options& o) {
                 return choose(o.dereg, t, {"lazy", "free", "eager"});
               }},
    OptionSpec{"PINION_USERFAULTFD", "auto, on, off", "auto",
               "Whether userfaultfd watches registered memory, so that more of it can be cached. "
               "auto leaves it out where a GPU may use HMM, whose kernels fail on watched memory.",
               [](Text t, Options& o) { return assign(o.userfaultfd, parse_userfaultfd(t)); }},
    OptionSpec{"PINION_ALLOC_MEM", "pool, register, host", "pool",
               "MPI_Alloc_mem gives pooled memory that is registered on first use (pool), memory "
               "that is registered until MPI_Free_mem (register), or the host MPI's own (host).",
               [](Text t, Options& o) {
                 return choose(o.alloc_mem, t, {"pool", "register", "host"});
               }},
    OptionSpec{
        "PINION_HEAP", "private, shared", "private",
        "shared takes large malloc blocks and MPI_Alloc_mem from memory that the node's ranks "
        "map, so that a large message moves in one copy. fork then copies those blocks.",
        [](Text t, Options& o) {
          return choose(o.heap, t, {"private", "shared"});
        }},
    OptionSpec{"PINION_CACHE_MAX_BYTES", "a size, such as 65536, 64M, 64MB or 1.5GiB",
               "from RAM, the ranks on the node and ulimit -l",
               "The most memory that the registration cache keeps pinned.",
               [](Text t, Options& o) { return assign(o.cache_max_bytes, parse_size(t)); }},
    OptionSpec{"PINION_CACHE_MAX_REGIONS", "a count, such as 1000 or 16K",
               "from the ranks on the node", "The most registrations that the cache keeps.",
               [](Text t, Options& o) { return assign(o.cache_max_regions, parse_size(t)); }},
    OptionSpec{"PINION_STATS", kFolder, "off",
               "Each rank keeps its counters and its MPI profile there, in stats.RANK.json. The "
               "folder is made if missing.",
               [](Text t, Options& o) { return set_folder(o.stats, t); }},
    OptionSpec{"PINION_TRACE", kFolder, "off",
               "Each rank records its registrations there, and the host MPI's, with backtraces; "
               "also its statistics. pinion report reads them.",
               [](Text t, Options& o) { return set_folder(o.trace, t); }},
    OptionSpec{
        "PINION_CHECK", "on, off, strict (also 1, true, yes and 0, false, no)", "off",
        "Finds deadlocks, datatypes and collectives that differ between ranks, misused buffers "
        "and changed payloads. Findings go to stderr, with backtraces. With strict, a finding "
        "also makes the exit status non-zero.",
        [](Text t, Options& o) {
          o.check_is_strict = normalized(t) == "strict";
          return assign(o.check, o.check_is_strict ? true : parse_switch(t));
        }},
    OptionSpec{
        "PINION_CHECK_SUPPRESS", "a file", "none",
        "Lists findings to leave out, one a line, as in: overlapping receives: exchange_halo",
        [](Text t, Options& o) { return o.suppressions = trimmed(t), true; }},
    OptionSpec{"PINION_LOG", "error, info, debug", "error",
               "info says once which lanes and witnesses are in use, and why; debug says it for "
               "every rank, and adds each fallback.",
               [](Text t, Options& o) {
                 return choose(o.log, t, {"error", "info", "debug"});
               }},
    OptionSpec{"PINION_INIT_TIMEOUT", "seconds, from 1 to 86400", "20",
               "How long MPI_Init waits for every rank to show that it has Pinion.",
               [](Text t, Options& o) { return assign(o.init_timeout_seconds, parse_seconds(t)); }},
    OptionSpec{
        "PINION_CONNECT_TIMEOUT", "seconds, from 1 to 86400", "30",
        "How long a rank may leave a handshake on verbs unanswered before it counts as lost.",
        [](Text t, Options& o) {
          return assign(o.verbs.connect_timeout_seconds, parse_seconds(t));
        }},
    OptionSpec{"PINION_VERBS_DEVICE",
               "a list of devices, each with or without a port, such as mlx5_0:1,mlx5_1",
               "UCX_NET_DEVICES, or the fastest that are active",
               "The adapters that a node's ranks are spread over, and large messages striped over.",
               [](Text t, Options& o) { return assign(o.verbs.ports, parse_ports(t)); }},
    OptionSpec{
        "PINION_VERBS_GID_INDEX", "from 0 to 255",
        "UCX_IB_GID_INDEX, or RoCE v2 first, and IPv4 first",
        "The entry of the port's GID table that is this rank's address.",
        [](Text t, Options& o) { return assign(o.verbs.gid_index, parse_number(t, 0, 255)); }},
    OptionSpec{
        "PINION_VERBS_PKEY", "from 0x1 to 0xffff", "UCX_IB_PKEY, or the first with full membership",
        "The InfiniBand partition. The membership bit does not matter.",
        [](Text t, Options& o) { return assign(o.verbs.partition, parse_number(t, 1, 0xffff)); }},
    OptionSpec{
        "PINION_VERBS_SERVICE_LEVEL", "from 0 to 15", "UCX_IB_SL, or 0",
        "The InfiniBand service level, or on RoCE the VLAN priority.",
        [](Text t, Options& o) { return assign(o.verbs.service_level, parse_number(t, 0, 15)); }},
    OptionSpec{
        "PINION_VERBS_TRAFFIC_CLASS", "from 0 to 255",
        "UCX_IB_TRAFFIC_CLASS, or the port's, or 106 on RoCE v2",
        "The traffic class of routed packets: on RoCE v2, four times the DSCP.",
        [](Text t, Options& o) { return assign(o.verbs.traffic_class, parse_number(t, 0, 255)); }},
};

const char* nearest_name(Text name) {
  const std::string wanted = normalized(name);
  const auto distance = [&](const OptionSpec& spec) {
    const std::string known = normalized(spec.name);
    // Prefers a variable whose name starts with the given one, or the other way round, to one that
    // is merely spelt alike.
    const bool shares_stem = known.starts_with(wanted) || wanted.starts_with(known);
    return std::pair(!shares_stem, edit_distance(wanted, known));
  };
  const auto nearer = [&](const auto& a, const auto& b) { return distance(a) < distance(b); };
  return std::min_element(kTable.begin(), kTable.end(), nearer)->name;
}

void parse_variable(Text name, Text value, ParsedOptions& parsed) {
  const auto* spec = std::find_if(kTable.begin(), kTable.end(),
                                  [&](const OptionSpec& known) { return name == known.name; });
  if (spec == kTable.end()) {
    parsed.warnings.push_back("ignoring the unknown variable " + printable(name) +
                              "; did you mean " + nearest_name(name) + "?");
  } else if (!trimmed(value).empty() && !spec->parse(value, parsed.options) &&
             parsed.error.empty()) {
    parsed.error = std::string(name) + "=\"" + printable(value) +
                   "\" is not valid; valid values: " + spec->values;
  }
}

}  // namespace

std::span<const OptionSpec> option_table() { return kTable; }

ParsedOptions parse_options(const char* const* environment) {
  constexpr Text kPrefix = "pinion_";
  ParsedOptions parsed;
  std::vector<std::pair<Text, Text>> own;
  for (; environment != nullptr && *environment != nullptr; ++environment) {
    const Text entry = *environment;
    const size_t equals = entry.find('=');
    if (equals == Text::npos) continue;
    const Text name = entry.substr(0, equals);
    const Text value = entry.substr(equals + 1);
    if (normalized(name.substr(0, kPrefix.size())) == kPrefix) own.emplace_back(name, value);
    take_site_default(name, value, parsed.options.verbs);
  }
  for (const auto& [name, value] : own) parse_variable(name, value, parsed);
  return parsed;
}

}  // namespace pinion
