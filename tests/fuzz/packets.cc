// A libFuzzer target for the engine's decoder: an input is a series of steps, in which the program
// starts transfers and a peer sends any packet at all. The engine may refuse one, which ends the
// input; it must never touch memory beyond a transfer's buffer.
//
// The engine's sources are included, so that one command builds it; tests/project/test_fuzz.py has
// that.

#include <fuzzer/FuzzedDataProvider.h>

#include <list>

// NOLINTBEGIN(bugprone-suspicious-include)
#include "base/data/copy.cc"
#include "base/data/layout.cc"
#include "base/locked_memory.cc"
#include "base/system.cc"
#include "cache/device_regions.cc"
#include "cache/pool.cc"
#include "cache/registration_cache.cc"
#include "hooks/releases.cc"
#include "transport/engine/contests.cc"
#include "transport/engine/device/deliveries.cc"
#include "transport/engine/device/device_access.cc"
#include "transport/engine/device/late_sends.cc"
#include "transport/engine/device/pipeline.cc"
#include "transport/engine/device/pipeline_receiver.cc"
#include "transport/engine/device/pipeline_sender.cc"
#include "transport/engine/eager.cc"
#include "transport/engine/engine.cc"
#include "transport/engine/matcher.cc"
#include "transport/engine/outbox.cc"
#include "transport/engine/rendezvous.cc"
#include "transport/engine/spooler.cc"
// NOLINTEND(bugprone-suspicious-include)

namespace pinion {

// The pool calls these only once a shared heap has started.
void* cache::heap::Heap::allocate_chunk(size_t, size_t) { std::abort(); }
void cache::heap::Heap::deallocate_chunk(void*) { std::abort(); }

namespace {

using namespace transport;

struct Refused {};

// Its device memory is the host's, where the sanitizer watches.
class HostGpu final : public cuda::Gpu {
  using Outcome = std::optional<Failure>;

  MemoryType query(uintptr_t) override { return {}; }
  std::optional<Allocation> allocation_at(uintptr_t) override { return std::nullopt; }
  Result<Descriptor> export_dma_buf(const MemoryType&, Range) override { return Failure{}; }
  std::string pci_address(const MemoryType&) override { return {}; }
  cuda::Ticket follow_program(const MemoryType&) override { return next_ticket(); }
  cuda::Ticket start(const cuda::Copy& copy) override {
    std::byte* packed = pointer_to(copy.packed.address);
    copy.direction == cuda::Direction::kPack ? copy.device.pack(copy.position, copy.size, packed)
                                             : copy.device.unpack(copy.position, copy.size, packed);
    return next_ticket();
  }
  cuda::Ticket start(const cuda::Combination&) override { return {}; }
  std::optional<cuda::Ticket> start_behind_program(const cuda::Copy&) override {
    return std::nullopt;
  }
  bool copy_by_cpu(const cuda::Copy&) override { return false; }
  bool advance() override {
    return timeline_.reached.exchange(timeline_.queued) != timeline_.queued;
  }
  void prepare_for_scattered(const MemoryType&) override {}
  bool can_combine(const MemoryType&, Arithmetic) override { return false; }
  uintptr_t borrow(const MemoryType&, size_t) override { return 0; }
  void give_back(const MemoryType&, uintptr_t) override {}
  void pin(const MemoryType&, Range) override {}
  cuda::IpcBuffer ipc_buffer(const MemoryType&) override {
    return {1, address_of(ipc_buffer_.data())};
  }
  uintptr_t map(const MemoryType&, int, const cuda::IpcBuffer&) override {
    return address_of(ipc_buffer_.data());
  }
  void close_imports() override {}
  Outcome flush_remote_writes(const MemoryType&) override { return std::nullopt; }
  void release() override {}
  void note_fallback(const std::string&, const Failure&) override {}

  cuda::Ticket next_ticket() { return {&timeline_, ++timeline_.queued}; }

  cuda::Timeline timeline_;
  std::vector<std::byte> ipc_buffer_ = std::vector<std::byte>(cuda::IpcBuffer::kSize);
};

class FuzzedLane final : public NodeLane {
 public:
  explicit FuzzedLane(FuzzedDataProvider& input)
      : NodeLane({Reach::kNode, 16, 24, counters.bytes_sent_shm, 4, 32}), input_(input) {}

  bool send(Peer, const Header&, const Buffer& payload, size_t position, size_t size) override {
    payload.pack(position, size, std::vector<std::byte>(size).data());
    return input_.ConsumeBool();
  }

  // Small numbers name real transfers, so most words are drawn small.
  bool poll(Sink& sink) override {
    const Header header{word(), word(), static_cast<uint32_t>(word()),
                        input_.ConsumeIntegral<uint8_t>()};
    std::vector<uint64_t> words(input_.ConsumeIntegralInRange(0, 14));
    for (uint64_t& each : words) each = word();
    if (lost_) return false;
    lost_ = header.kind == UINT8_MAX;
    if (lost_) sink.on_lost(0, {}, true);
    if (!lost_) sink.on_packet(0, header, std::as_bytes(std::span(words)));
    return true;
  }

  Exposure expose(Range memory, cache::Access) override {
    return input_.ConsumeBool() ? Exposure{{memory.begin}} : Exposure{};
  }
  Read read(Peer, RemoteMemory, const Exposure& target, size_t offset, size_t size,
            uint64_t) override {
    std::memset(pointer_to(target.memory.address + offset), 0, size);
    return input_.ConsumeBool() ? Read::kDone : Read::kRefused;
  }
  void wake_peers(Clock::time_point) override {}
  void attend(Peer, uint64_t, Range) override {}
  bool is_attended(Peer, uint64_t) override { return false; }
  bool prefers_packets(Peer, uint64_t, size_t) override { return false; }
  uint64_t offer(Peer) override { return 0; }
  bool retract(Peer, uint64_t) override { return false; }
  bool claim(Peer, uint64_t) override { return true; }
  bool write(Peer, Range source, RemoteMemory) override {
    std::memcpy(std::vector<std::byte>(source.size() + 1).data(), pointer_to(source.begin),
                source.size());
    return true;
  }

 private:
  uint64_t word() {
    const auto small = input_.ConsumeIntegral<uint8_t>();
    return small < UINT8_MAX ? small : input_.ConsumeIntegral<uint64_t>();
  }

  FuzzedDataProvider& input_;
  bool lost_ = false;
};

struct Started {
  std::vector<std::byte> memory;
  Transfer transfer;
};

void start(Engine& engine, Started& started, FuzzedDataProvider& input) {
  const size_t size = input.ConsumeIntegral<uint8_t>();
  const size_t stride = input.ConsumeIntegralInRange(1, 2);
  Transfer& transfer = started.transfer;
  started.memory.resize(size * stride);
  transfer.buffer = Buffer::of(started.memory.data(), size);
  if (stride > 1 && size > 1) transfer.buffer.layout = Layout::repeat(Layout::bytes(1), size, 2);
  transfer.memory.device = size > 0 && input.ConsumeBool();
  input.ConsumeBool() ? engine.send(transfer, input.ConsumeBool()) : engine.receive(transfer);
}

}  // namespace

void log(LogLevel, const char*, ...) {}
void trace::Recorder::note(std::string_view, std::string_view) {}
void trace::Recorder::record(const Event&) {}
void fatal(const char*, ...) { throw Refused(); }

cuda::Gpu* cuda::Driver::search() {
  static HostGpu gpu;
  return gpu_ = &gpu;
}

}  // namespace pinion

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace pinion;
  static cuda::Driver driver;
  static cache::Pool pool;
  driver.gpu();
  FuzzedDataProvider input(data, size);
  FuzzedLane lane(input);
  DeviceAccess devices(driver, pool);
  std::list<Started> transfers;
  Presence presence;
  Clock::time_point now;
  const auto engine = std::make_unique<Engine>(Routes{&lane}, devices, presence);
  try {
    while (input.remaining_bytes() > 0) {
      if (input.ConsumeBool()) {
        engine->progress();
        engine->on_idle(now += std::chrono::milliseconds(1), Waiting::kYes);
      } else {
        start(*engine, transfers.emplace_back(), input);
      }
      // As a program frees the buffer of a transfer that is done.
      transfers.remove_if([](const Started& started) { return started.transfer.done(); });
    }
  } catch (const Refused&) {
  }
  return 0;
}
