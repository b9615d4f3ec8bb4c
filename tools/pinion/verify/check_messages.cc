// The checks of payloads, datatypes and collectives.

#include <algorithm>
#include <numeric>

#include "base/system.h"
#include "tools/pinion/text.h"
#include "tools/pinion/verify/checks.h"

namespace pinion::verify {
namespace {

enum class Order { kReceiveFirst, kSendFirst, kSynchronous, kFromAnySource };

// The bytes round the message must stay as they are.
void pass_message(Step& step, int distance, size_t size, Order order) {
  constexpr size_t kMargin = 67;
  constexpr unsigned char kUntouched = 0xa5;
  const World& world = step.world;
  const Bytes out = step.next_message(size);
  Bytes in(size + 2 * kMargin, kUntouched);
  const int sender = world.beside(-distance);
  Handle send = 0;
  Handle receive = 0;
  const auto start_send =
      World::bound(order == Order::kSynchronous ? "MPI_Issend" : "MPI_Isend", out.data(), size,
                   world.byte, world.beside(distance), 0, world.comm, &send);
  const auto start_receive = World::bound(
      "MPI_Irecv", &in[kMargin], size, world.byte,
      order == Order::kFromAnySource ? world.any_source : sender, 0, world.comm, &receive);
  order == Order::kSendFirst ? start_send() : start_receive();
  World::call("MPI_Barrier", world.comm);
  order == Order::kSendFirst ? start_receive() : start_send();
  World::call("MPI_Wait", &receive, world.no_status);
  World::call("MPI_Wait", &send, world.no_status);
  World::call("MPI_Barrier", world.comm);
  step.expect_from(sender, &in[kMargin], size, "");
  const auto kept = std::count(in.begin(), in.begin() + kMargin, kUntouched) +
                    std::count(in.end() - kMargin, in.end(), kUntouched);
  step.expect(kept == 2 * kMargin, "beside a buffer of " + size_text(size));
}

// Blocks of `length` bytes, which start at `starts`.
struct Blocks {
  size_t extent() const { return starts.back() + length; }
  Bytes packed(const Bytes& scattered) const {
    Bytes bytes;
    for (const int start : starts)
      bytes.insert(bytes.end(), &scattered[start], &scattered[start] + length);
    return bytes;
  }

  std::vector<int> starts;
  int length;
};

void pass_blocks(Step& step, int distance, const Blocks& blocks, Handle type, const char* name) {
  const World& world = step.world;
  const int sender = world.beside(-distance);
  World::call("MPI_Type_commit", &type);
  for (const bool scatters : {false, true}) {
    const Bytes out = step.next_message(blocks.extent());
    const Bytes wanted = blocks.packed(step.message_of(sender, blocks.extent()));
    Bytes in(scatters ? blocks.extent() : wanted.size());
    World::call("MPI_Sendrecv", out.data(), 1, type, world.beside(distance), 0, in.data(),
                scatters ? 1 : in.size(), scatters ? type : world.byte, sender, 0, world.comm,
                world.no_status);
    step.expect((scatters ? blocks.packed(in) : in) == wanted,
                formatted("in %s of %zu blocks of %s", name, blocks.starts.size(),
                          size_text(blocks.length).c_str()));
  }
  World::call("MPI_Type_free", &type);
}

void move_collectively(Step& step, size_t size) {
  const World& world = step.world;
  const int root = size % world.size;
  Bytes out = step.next_message(size);
  World::call("MPI_Bcast", out.data(), size, world.byte, root, world.comm);
  step.expect_from(root, out.data(), size, "in MPI_Bcast");

  size = std::min(size, 16 * kMiB / world.size);
  Bytes in(size * world.size);
  const auto expect_all = [&](const char* where) {
    for (int rank = 0; rank < world.size; ++rank)
      step.expect_from(rank, &in[rank * size], size, where);
  };
  out = step.next_message(size);
  World::call("MPI_Allgather", out.data(), size, world.byte, in.data(), size, world.byte,
              world.comm);
  expect_all("in MPI_Allgather");
  out = step.next_message(size);
  World::call("MPI_Gather", out.data(), size, world.byte, in.data(), size, world.byte, root,
              world.comm);
  if (world.rank == root) expect_all("in MPI_Gather");

  // What a rank has gathered, it hands back.
  World::call("MPI_Scatter", in.data(), size, world.byte, out.data(), size, world.byte, root,
              world.comm);
  step.expect_from(world.rank, out.data(), size, "in MPI_Scatter");

  // Each block is the sender's message, changed by the receiver's number.
  const Bytes own = step.next_message(size);
  out.resize(in.size());
  for (size_t at = 0; at < out.size(); ++at) out[at] = own[at % size] + at / size;
  World::call("MPI_Alltoall", out.data(), size, world.byte, in.data(), size, world.byte,
              world.comm);
  for (unsigned char& byte : in) byte -= world.rank;
  expect_all("in MPI_Alltoall");
}

void reduce_collectively(Step& step, size_t count) {
  constexpr int kPrime = 1021;
  const World& world = step.world;
  std::vector<int> out(count);
  std::vector<int> in(count);
  for (size_t at = 0; at < count; ++at) out[at] = at % kPrime + world.rank % 2;
  const auto expect_sum = [&](int ranks, const char* function) {
    bool is_right = true;
    for (size_t at = 0; at < count; ++at)
      is_right &= std::exchange(in[at], -1) == static_cast<int>(at % kPrime) * ranks + ranks / 2;
    step.expect(is_right, formatted("in %s of %zu integers", function, count));
  };
  World::call("MPI_Allreduce", out.data(), in.data(), count, world.integer, world.add, world.comm);
  expect_sum(world.size, "MPI_Allreduce");
  World::call("MPI_Scan", out.data(), in.data(), count, world.integer, world.add, world.comm);
  expect_sum(world.rank + 1, "MPI_Scan");
  World::call("MPI_Reduce", out.data(), in.data(), count, world.integer, world.add, 0, world.comm);
  if (world.rank == 0) expect_sum(world.size, "MPI_Reduce");
}

}  // namespace

// Protocols change at sizes near powers of two, whichever those are on this machine.
void check_payloads(Step& step) {
  for (const int distance : step.world.distances()) {
    for (size_t power = 1; power <= 4 * kMiB; power *= 2) {
      pass_message(step, distance, power - 1, Order::kReceiveFirst);
      pass_message(step, distance, power, Order::kSendFirst);
      pass_message(step, distance, power + 1, Order::kFromAnySource);
      pass_message(step, distance, power + power / 2, Order::kSynchronous);
    }
  }
}

void check_datatypes(Step& step) {
  const World& world = step.world;
  for (const int distance : world.distances()) {
    for (const auto& [count, length] :
         {std::pair{3, 5}, {500, 8}, {40000, 8}, {300, 1000}, {9, 100000}}) {
      Blocks blocks{std::vector<int>(count), length};
      Handle type = 0;
      for (int at = 0; at < count; ++at) blocks.starts[at] = at * 2 * length;
      World::call("MPI_Type_vector", count, length, 2 * length, world.byte, &type);
      pass_blocks(step, distance, blocks, type, "a vector");
      for (int at = 0; at < count; ++at) blocks.starts[at] += at % 3;
      World::call("MPI_Type_create_indexed_block", count, length, blocks.starts.data(), world.byte,
                  &type);
      pass_blocks(step, distance, blocks, type, "an indexed type");
    }
  }
}

void check_collectives(Step& step) {
  for (size_t size = 1; size <= kMiB; size = 4 * size + 1) {
    move_collectively(step, size);
    reduce_collectively(step, size);
  }
}

}  // namespace pinion::verify
