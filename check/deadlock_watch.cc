#include "check/deadlock_watch.h"

#include <netdb.h>
#include <netinet/in.h>
#include <poll.h>
#include <sys/socket.h>

#include <cstring>

namespace pinion::check {
namespace {

using namespace std::chrono_literals;

// So that neither end waits long for one that has stopped.
void limit_waits(const Descriptor& socket) {
  const timeval limit{1, 0};
  for (const int option : {SO_SNDTIMEO, SO_RCVTIMEO}) {
    setsockopt(socket.get(), SOL_SOCKET, option, &limit, sizeof limit);
  }
}

Descriptor connect_to(const JudgeAddress& judge) {
  const char* host = judge.host == own_host_name() ? "127.0.0.1" : judge.host.data();
  addrinfo wanted{};
  wanted.ai_family = AF_INET;
  wanted.ai_socktype = SOCK_STREAM;
  addrinfo* found = nullptr;
  if (getaddrinfo(host, std::to_string(judge.port).c_str(), &wanted, &found) != 0)
    return Descriptor();
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> list(found, freeaddrinfo);
  for (const addrinfo* each = found; each; each = each->ai_next) {
    Descriptor link(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
    limit_waits(link);
    if (connect(link.get(), each->ai_addr, each->ai_addrlen) == 0) return link;
  }
  return Descriptor();
}

std::string list_of(const std::vector<int>& ranks) {
  std::string text;
  for (size_t first = 0, last = 0; first < ranks.size(); first = ++last) {
    while (last + 1 < ranks.size() && ranks[last + 1] == ranks[last] + 1) ++last;
    text.append(text.empty() ? "" : ", ").append(std::to_string(ranks[first]));
    if (last > first)
      text.append(last == first + 1 ? ", " : " to ").append(std::to_string(ranks[last]));
  }
  return text;
}

// In a large job most ranks just wait for the few that matter, in one collective. So those in
// point-to-point calls come first.
bool report_deadlock(const WaitGraph& graph, WaitGraph::Deadlock deadlock) {
  constexpr size_t kMostShown = 16;
  std::string details = deadlock.ranks.size() == 1
                            ? "rank " + list_of(deadlock.ranks) + " waits for itself"
                            : "ranks " + list_of(deadlock.ranks) + " wait for each other";
  if (!deadlock.mismatch.empty())
    details += ", since their collective calls differ: " + deadlock.mismatch;
  std::stable_partition(deadlock.ranks.begin(), deadlock.ranks.end(), [&](int rank) {
    return graph.at(rank).waits[0].operations[0].kind != Operation::Kind::kCollective;
  });
  std::vector<Exhibit> exhibits;
  for (const int rank :
       std::span(deadlock.ranks).first(std::min(deadlock.ranks.size(), kMostShown))) {
    for (const Wait& wait : graph.at(rank).waits) exhibits.push_back(wait.exhibit);
  }
  return report(Fault::kDeadlock, details + "; the job ends", exhibits);
}

}  // namespace

std::array<char, 72> own_host_name() {
  std::array<char, 72> name{};
  gethostname(name.data(), name.size() - 1);
  return name;
}

Result<Court> Court::open(bool for_other_machines) {
  Descriptor listener(::socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  sockaddr_in place{};
  place.sin_family = AF_INET;
  place.sin_addr.s_addr = htonl(for_other_machines ? INADDR_ANY : INADDR_LOOPBACK);
  auto* generic = reinterpret_cast<sockaddr*>(&place);
  socklen_t size = sizeof place;
  if (bind(listener.get(), generic, size) != 0 || listen(listener.get(), SOMAXCONN) != 0 ||
      getsockname(listener.get(), generic, &size) != 0) {
    return Failure::from_errno("cannot listen on a TCP port");
  }
  return Court{std::move(listener), {own_host_name(), ntohs(place.sin_port), random_number()}};
}

DeadlockWatch::DeadlockWatch(const JudgeAddress& judge, Descriptor court, int ranks, Look look,
                             std::function<void()> end_job)
    : judge_(judge),
      court_(std::move(court)),
      period_(std::max<Clock::duration>(WaitGraph::kPeriod, ranks * 1ms)),
      look_(std::move(look)),
      end_job_(std::move(end_job)) {
  witness_thread_.emplace("pinion-blocked", [this] { testify(); });
  if (court_) judge_thread_.emplace("pinion-deadlock", [this] { this->judge(); });
}

DeadlockWatch::~DeadlockWatch() {
  stop_.raise();
  if (court_) shutdown(court_.get(), SHUT_RDWR);
}

void DeadlockWatch::testify() {
  while (!stop_.wait_for(period_)) {
    const auto blocked = look_();
    // The judge ends last, so that the others can still hear from it.
    if (blocked && tell_judge(*blocked) && !court_) end_job_();
  }
}

bool DeadlockWatch::tell_judge(const BlockedRank& blocked) const {
  const Descriptor link = connect_to(judge_);
  const std::string message =
      std::string(reinterpret_cast<const char*>(&judge_.secret), sizeof judge_.secret) +
      blocked.encode();
  char verdict = 0;
  return link &&
         send(link.get(), message.data(), message.size(), MSG_NOSIGNAL) == std::ssize(message) &&
         shutdown(link.get(), SHUT_WR) == 0 && recv(link.get(), &verdict, 1, 0) == 1;
}

std::optional<BlockedRank> DeadlockWatch::hear(const Descriptor& witness) const {
  limit_waits(witness);
  uint64_t secret = 0;
  if (recv(witness.get(), &secret, sizeof secret, MSG_WAITALL) != sizeof secret ||
      secret != judge_.secret) {
    return std::nullopt;
  }
  std::string message;
  std::array<char, 16 * kKiB> chunk{};
  ssize_t got = 0;
  while ((got = recv(witness.get(), chunk.data(), chunk.size(), 0)) > 0)
    message.append(chunk.data(), got);
  return got == 0 ? BlockedRank::decode(message) : std::nullopt;
}

void DeadlockWatch::judge() {
  WaitGraph graph(period_);
  std::optional<Clock::time_point> end;
  std::vector<int> suppressed;
  for (Clock::time_point next_look; !stop_.wait_for({});) {
    pollfd source{court_.get(), POLLIN, 0};
    poll(&source, 1, end ? 50 : -1);
    if (const Descriptor witness(accept4(court_.get(), nullptr, nullptr, SOCK_CLOEXEC)); witness) {
      auto blocked = hear(witness);
      if (blocked && end) send(witness.get(), "!", 1, MSG_NOSIGNAL);
      if (blocked) graph.add(std::move(*blocked), Clock::now());
    }
    const Clock::time_point now = Clock::now();
    if (end && now > *end) return end_job_();
    if (end || now < next_look) continue;
    next_look = now + period_ / 2;
    const auto deadlock = graph.find_deadlock(now);
    if (!deadlock || deadlock->ranks == suppressed) continue;
    if (report_deadlock(graph, *deadlock)) {
      end = Clock::now() + 2 * period_;
    } else {
      suppressed = deadlock->ranks;
    }
  }
}

}  // namespace pinion::check
