#include "tools/pinion/verify/results.h"

#include <algorithm>
#include <cmath>

#include "tools/pinion/paths.h"
#include "tools/pinion/text.h"
#include "tools/pinion/verify/protocol.h"

namespace pinion::verify {
namespace {

// A mean within this factor of 1 counts as no difference.
constexpr double kNoise = 1.05;
// The shared heap has costs too, so it must gain more.
constexpr double kWorthTheHeap = 1.15;
constexpr size_t kLeastForHeap = 32 * kKiB;

double median_of(std::vector<double> times) {
  std::ranges::sort(times);
  return (times[times.size() / 2] + times[(times.size() - 1) / 2]) / 2;
}

bool has_failed(const CheckResult& check) { return check.status == CheckResult::Status::kFailed; }

// It is tried only after all else has passed.
bool has_heap_failed(const std::vector<CheckResult>& checks) {
  return std::ranges::any_of(
      checks, [](const CheckResult& check) { return check.name == kHeap && has_failed(check); });
}

}  // namespace

double Timing::host_time() const { return median_of(host); }
double Timing::own_time() const { return median_of(own); }
double Timing::heap_time() const { return median_of(with_heap); }

bool Timing::is_clear() const {
  return std::ranges::max(own) < std::ranges::min(host) ||
         std::ranges::max(host) < std::ranges::min(own);
}

bool Results::is_right() const { return std::ranges::none_of(checks, has_failed); }

std::vector<std::pair<std::string, double>> Results::speed_ups() const {
  std::vector<std::pair<std::string, double>> means;
  for (auto first = timings.begin(), end = first; first != timings.end(); first = end) {
    double sum = 0;
    for (; end != timings.end() && end->group == first->group; ++end)
      sum += std::log(end->speed_up());
    means.emplace_back(first->group, std::exp(sum / (end - first)));
  }
  return means;
}

double Results::heap_gain() const {
  double sum = 0;
  size_t count = 0;
  for (const Timing& row : timings) {
    if (row.with_heap.empty() || row.bytes < kLeastForHeap || row.group == kBetweenNodes) continue;
    sum += std::log(row.own_time() / row.heap_time());
    ++count;
  }
  return count == 0 ? 0 : std::exp(sum / count);
}

std::string Results::verdict() const {
  if (has_heap_failed(checks)) {
    return "Do not use PINION_HEAP=shared here: a check has failed with it. Without it, all pass.";
  }
  if (!is_right()) return "Do not use Pinion here as it is set: a check has failed.";
  if (bytes_by_shm + bytes_by_verbs == 0) {
    return "The data is right, but Pinion carries none of it here: all goes through the host MPI.";
  }
  Words parts;
  for (const auto& [group, mean] : speed_ups()) {
    const std::string where = group == kCollectives ? "in collectives" : group;
    parts.push_back(mean < kNoise && mean > 1 / kNoise
                        ? "about the same " + where
                        : formatted("%.2f times %s", mean, where.c_str()));
  }
  if (parts.empty()) return "Pinion is right here. It was not timed.";
  const std::string heap =
      heap_gain() > 0
          ? formatted(" With the shared heap, its speed from %s up is %.2f times as high.",
                      size_text(kLeastForHeap).c_str(), heap_gain())
          : "";
  return "Pinion is right here. Its speed, against the host MPI's: " + joined(parts, ", ") + "." +
         heap;
}

std::vector<Setting> Results::settings() const {
  if (!is_right()) {
    if (has_heap_failed(checks)) {
      return {{"PINION_HEAP", "private", "Keep this default: the shared heap fails here."}};
    }
    const auto is_other = [](const CheckResult& check) {
      return has_failed(check) && check.name != kReleases;
    };
    if (std::ranges::none_of(checks, is_other) &&
        std::ranges::count(variables, "PINION_DEREG=eager") == 0) {
      return {{"PINION_DEREG", "eager", "Keep no memory registered; then verify again."}};
    }
    return {{"PINION_ENABLE", "off", "Leave everything to the host MPI."}};
  }
  const auto means = speed_ups();
  const std::map<std::string, double> by_group(means.begin(), means.end());
  const auto mean_of = [&](const char* group) {
    return by_group.contains(group) ? by_group.at(group) : 1;
  };
  const auto is_slower = [&](const char* group) { return mean_of(group) < 1 / kNoise; };
  const bool gains_between = bytes_by_verbs > 0 && mean_of(kBetweenNodes) > kNoise;
  if (bytes_by_shm + bytes_by_verbs == 0 || rounds < kTellingRounds) return {};
  const bool heap_wins = heap_gain() > kWorthTheHeap;
  if (is_slower(kWithinNode) && !gains_between && !heap_wins && mean_of(kCollectives) < kNoise) {
    return {{"PINION_LANES", "host", "Leave all messages to the host MPI, which is faster here."}};
  }
  std::vector<Setting> chosen;
  if (bytes_by_verbs > 0 && is_slower(kBetweenNodes)) {
    chosen.push_back({"PINION_LANES", "shm",
                      "Leave traffic between nodes to the host MPI, which is faster there."});
  }
  if (is_slower(kCollectives) && std::ranges::count(variables, "PINION_COLLECTIVES=host") == 0) {
    chosen.push_back({"PINION_COLLECTIVES", "host",
                      "Leave collectives to the host MPI, which is faster at them."});
  }
  if (heap_wins) {
    chosen.push_back({"PINION_HEAP", "shared",
                      "Copy large messages only once. Not for programs that fork often."});
  }
  return chosen;
}

}  // namespace pinion::verify
