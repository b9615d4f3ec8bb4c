#include "tools/pinion/doctor/pair.h"

#include <sched.h>
#include <sys/socket.h>

#include <array>

namespace pinion::doctor {
namespace {

class SocketBootstrap final : public transport::Bootstrap {
 public:
  SocketBootstrap(int own_rank, const Descriptor& socket)
      : Bootstrap(own_rank, 2), socket_(socket) {}

 private:
  // If the other rank has ended, the parent ends this one.
  void gather_bytes(const void* own, void* all, size_t size, const Meanwhile& meanwhile) override {
    auto* slots = static_cast<std::byte*>(all);
    std::memcpy(slots + rank * size, own, size);
    send(socket_.get(), own, size, MSG_NOSIGNAL);
    while (recv(socket_.get(), slots + (1 - rank) * size, size, MSG_DONTWAIT) < 0) {
      meanwhile();
      sched_yield();
    }
  }

  const Descriptor& socket_;
};

Answer be_rank(Rank& rank, LaneName lane, const std::function<Answer(Rank&)>& body) {
  constexpr std::string_view kOff = "off (";
  const std::string note = rank.note_on(lane);
  if (note.starts_with(kOff)) {
    return Failure{note.substr(kOff.size(), note.size() - kOff.size() - 1)};
  }
  rank.bootstrap.first_rank_with(false);  // The other rank's own cause comes first.
  if (!rank.fabric.connects(std::array{0, 1})) return Failure{"the lane does not join two ranks"};
  Answer answer = body(rank);
  if (!answer) return answer;
  rank.barrier();
  rank.engine.quiesce();
  rank.barrier();
  return answer;
}

}  // namespace

std::vector<std::byte> pattern(size_t size, int seed) {
  constexpr size_t kPrime = 251;
  std::vector<std::byte> bytes(size);
  for (size_t i = 0; i < size; ++i) bytes[i] = static_cast<std::byte>((i + seed) % kPrime + 1);
  return bytes;
}

Rank::Rank(transport::Bootstrap& between, const Options& options)
    : bootstrap(between),
      memory(pool, options.dereg, options.userfaultfd),
      fabric(bootstrap, options, memory),
      devices(driver, pool),
      engine(fabric.routes(), devices, fabric.presence()) {}

std::string Rank::note_on(LaneName lane) const {
  for (const auto& [topic, sentence] : fabric.notes()) {
    if (topic == (lane == LaneName::kShm ? "shm" : "verbs")) return sentence;
  }
  return {};
}

std::optional<Failure> Rank::swap(const Buffer& out, const Buffer& in,
                                  const cache::MemoryType& type) {
  transport::Transfer send;
  transport::Transfer receive;
  send.buffer = out;
  receive.buffer = in;
  send.envelope.source = self();
  receive.envelope.source = send.peer = receive.peer = other();
  send.memory = receive.memory = type;
  engine.receive(receive);
  engine.send(send, false);
  while (!send.done() || !receive.done()) {
    if (!engine.progress()) sched_yield();
  }
  if (send.failure || receive.failure) return send.failure ? *send.failure : *receive.failure;
  barrier();
  return std::nullopt;
}

void Rank::barrier() {
  bootstrap.first_rank_with(false, [&] { engine.progress(); });
}

Answer on_pair(LaneName lane, const Settings& settings, const std::function<Answer(Rank&)>& body) {
  Options options = settings.options;
  options.lanes = {false, lane == LaneName::kShm, lane == LaneName::kVerbs};
  std::array ends = {-1, -1};
  if (socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends.data()) != 0) {
    return Failure::from_errno("socketpair");
  }
  const std::array sockets = {Descriptor(ends[0]), Descriptor(ends[1])};
  const auto start = [&](int index) {
    SocketBootstrap bootstrap(index, sockets[index]);
    Rank rank(bootstrap, options);
    return be_rank(rank, lane, body);
  };
  const Result<Words> answers = in_children(2, start, settings.seconds);
  if (!answers) return answers.failure();
  return (*answers)[(*answers)[0].empty() ? 1 : 0];
}

}  // namespace pinion::doctor
