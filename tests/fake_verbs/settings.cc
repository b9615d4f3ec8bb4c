#include "tests/fake_verbs/settings.h"

#include <algorithm>
#include <climits>
#include <cstdarg>
#include <cstdio>
#include <cstdlib>
#include <utility>

namespace fake_verbs {
namespace {

using Words = std::vector<std::string>;
template <class T>
using Names = std::initializer_list<std::pair<const char*, T>>;

std::string variable(const char* name, const std::string& otherwise) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : otherwise;
}

Words split(const std::string& text, char separator) {
  Words words;
  for (size_t start = 0; start < text.size();) {
    const size_t end = std::min(text.find(separator, start), text.size());
    words.push_back(text.substr(start, end - start));
    start = end + 1;
  }
  return words;
}

std::pair<std::string, std::string> key_and_value(const std::string& setting) {
  const Words parts = split(setting, '=');
  if (parts.size() != 2) die("'%s' is not KEY=VALUE", setting.c_str());
  return {parts[0], parts[1]};
}

int64_t number(const std::string& text, int64_t least = 0, int64_t most = INT_MAX) {
  char* end = nullptr;
  const int64_t value = std::strtoll(text.c_str(), &end, 0);
  if (text.empty() || *end != '\0' || value < least || value > most) {
    die("'%s' is not a number from %ld to %ld", text.c_str(), least, most);
  }
  return value;
}

template <class T>
T named(const std::string& word, Names<T> names) {
  for (const auto& [name, value] : names) {
    if (word == name) return value;
  }
  die("'%s' has no meaning here", word.c_str());
}

Words table(const std::string& value) {
  Words entries = split(value, '+');
  if (entries.size() > kTableSize) die("'%s' has over %zu entries", value.c_str(), kTableSize);
  entries.resize(kTableSize);
  return entries;
}

void set_gids(Port& port, const std::string& value) {
  const Words entries = table(value);
  for (size_t i = 0; i < kTableSize; ++i) {
    port.gids[i] = named<Gid>(entries[i], {{"", Gid::kEmpty},
                                           {"empty", Gid::kEmpty},
                                           {"v1", Gid::kV1},
                                           {"v2ll", Gid::kV2LinkLocal},
                                           {"v2ip6", Gid::kV2Ip6},
                                           {"v2ip4", Gid::kV2Ip4}});
  }
}

void set_pkeys(Port& port, const std::string& value) {
  const Words entries = table(value);
  for (size_t i = 0; i < kTableSize; ++i) {
    port.pkeys[i] = entries[i].empty() ? 0 : number(entries[i], 0, UINT16_MAX);
  }
}

// False if the key is not one of a port.
bool set(Port& port, size_t index, const std::string& key, const std::string& value) {
  const Words values = split(value, '+');
  if (values.empty()) die("%s has no value", key.c_str());
  const std::string& own = values[std::min(index, values.size() - 1)];
  if (key == "link") {
    port.ethernet = named<bool>(own, {{"ib", false}, {"eth", true}});
    if (port.ethernet) port.mtu = IBV_MTU_1024;
    if (port.ethernet) set_gids(port, "v1+v2ll+v1+v2ip4");
  } else if (key == "state") {
    port.state = named<ibv_port_state>(own, {{"down", IBV_PORT_DOWN},
                                             {"init", IBV_PORT_INIT},
                                             {"armed", IBV_PORT_ARMED},
                                             {"active", IBV_PORT_ACTIVE}});
  } else if (key == "mtu") {
    port.mtu = named<ibv_mtu>(own, {{"256", IBV_MTU_256},
                                    {"512", IBV_MTU_512},
                                    {"1024", IBV_MTU_1024},
                                    {"2048", IBV_MTU_2048},
                                    {"4096", IBV_MTU_4096}});
  } else if (key == "fabric") {
    if (own.size() >= sizeof port.fabric) die("the name '%s' is too long", own.c_str());
    std::snprintf(port.fabric, sizeof port.fabric, "%s", own.c_str());
  } else if (key == "width") {
    port.width = number(own, 0, UINT8_MAX);
  } else if (key == "speed") {
    port.speed = number(own, 0, UINT8_MAX);
  } else if (key == "grh_required") {
    port.grh_required = number(own, 0, 1) != 0;
  } else if (key == "pkeys") {
    set_pkeys(port, value);
  } else if (key == "gids") {
    if (port.ethernet) set_gids(port, value);
  } else {
    return false;
  }
  return true;
}

void set(Shape& shape, const std::string& key, const std::string& value) {
  bool of_ports = false;
  for (size_t i = 0; i < shape.ports.size(); ++i) of_ports = set(shape.ports[i], i, key, value);
  if (of_ports) return;
  if (key == "name") {
    shape.name = value;
  } else if (key == "ports") {
    shape.ports.resize(number(value, 1, kMaxPorts));
  } else if (key == "numa") {
    shape.numa = number(value, -1);
  } else if (key == "max_msg_sz") {
    shape.max_msg_sz = number(value, 1, Shape{}.max_msg_sz);
  } else {
    *named<uint32_t*>(key, {{"inline", &shape.max_inline},
                            {"max_qp_wr", &shape.max_qp_wr},
                            {"max_srq", &shape.max_srq},
                            {"max_srq_wr", &shape.max_srq_wr},
                            {"max_cqe", &shape.max_cqe},
                            {"max_mr", &shape.max_mr},
                            {"max_qp", &shape.max_qp},
                            {"rd_atom", &shape.rd_atom}}) = number(value);
  }
}

Shape read_shape(const std::string& text, size_t index) {
  Shape shape{"mlx5_" + std::to_string(index), {Port{}}};
  for (int pass = 0; pass < 3; ++pass) {  // The other keys depend on `ports` and `link`.
    for (const std::string& setting : split(text, ',')) {
      const auto [key, value] = key_and_value(setting);
      if (pass == (key == "ports" ? 0 : key == "link" ? 1 : 2)) set(shape, key, value);
    }
  }
  return shape;
}

Faults read_faults(const std::string& text) {
  Faults faults;
  for (const std::string& setting : split(text, ',')) {
    const auto [key, value] = key_and_value(setting);
    if (key == "drop_datagrams") {
      const size_t dash = std::min(value.find('-'), value.size());
      faults.first_dropped = number(value.substr(0, dash), 1);
      if (dash + 1 < value.size()) faults.last_dropped = number(value.substr(dash + 1), 1);
    } else if (key == "stray_datagrams") {
      faults.stray_datagrams = number(value, 0, 1) != 0;
    } else if (key == "old_kernel") {
      faults.old_kernel = number(value, 0, 1) != 0;
    } else if (key == "no_channel") {
      faults.no_channel = number(value, 0, 1) != 0;
    } else {
      *named<uint64_t*>(key, {{"fail_send", &faults.fail_send},
                              {"fail_read", &faults.fail_read},
                              {"fail_striped_read", &faults.fail_striped_read},
                              {"stall_read", &faults.stall_read},
                              {"fatal", &faults.fatal},
                              {"queue_pairs", &faults.queue_pairs},
                              {"link_down", &faults.link_down}}) = number(value);
    }
  }
  return faults;
}

}  // namespace

Settings read_settings() {
  const std::string folder = variable("FAKE_VERBS_DIR", ".");
  char absolute[PATH_MAX];
  if (realpath(folder.c_str(), absolute) == nullptr) die("%s: %m", folder.c_str());
  Settings settings{absolute,
                    variable("OMPI_COMM_WORLD_RANK", variable("PMI_RANK", "0")),
                    {},
                    read_faults(variable("FAKE_VERBS_FAULTS", ""))};
  for (const std::string& device : split(variable("FAKE_VERBS_DEVICES", "link=ib"), ';')) {
    settings.devices.push_back(read_shape(device, settings.devices.size()));
  }
  return settings;
}

void die(const char* format, ...) {
  char line[512];
  va_list arguments;
  va_start(arguments, format);
  std::vsnprintf(line, sizeof line, format, arguments);
  va_end(arguments);
  std::fprintf(stderr, "fake verbs: %s\n", line);
  std::abort();
}

}  // namespace fake_verbs
