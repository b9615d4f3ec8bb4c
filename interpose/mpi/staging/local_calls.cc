// The calls that take buffers and involve no other rank.

#include "interpose/mpi/abi/implement.h"
#include "interpose/mpi/staging/staged_call.h"

namespace pinion::mpi::PINION_ABI {
namespace {

struct ReduceLocal {
  Data in;
  Data in_and_out;
  Count count;
  Datatype type;
  Op operation;

  void describe(CallBuffers& buffers) const {
    buffers.add(Flow::kRead, {in, count, type});
    buffers.add(Flow::kUpdated, {in_and_out, count, type});
  }
};

struct Packing {
  // Of the packed buffer, only the part that this call touches is staged.
  void describe(CallBuffers& buffers, Flow elements_flow) const {
    buffers.add(elements_flow, elements);
    const auto unpacked = runtime && position >= 0 && !buffers.all().empty()
                              ? buffers.all()[0].first_block()
                              : std::nullopt;
    if (!unpacked) return;
    long long size = unpacked->size;
    if (representation) {
      Aint each = 0;
      native.Pack_external_size(representation, 1, elements.type, &each);
      size = elements.count.value * each;
    }
    buffers.add(elements_flow == Flow::kRead ? Flow::kWritten : Flow::kRead, packed,
                std::min(room - position, size), native.byte, position);
  }

  Elements elements;
  Data packed;
  long long room;
  long long position;
  const char* representation = nullptr;
};

struct Pack {
  Elements in;
  Data packed;
  Count room;
  Position position;
  Comm comm;

  void describe(CallBuffers& buffers) const {
    buffers.owner = comm;
    Packing{in, packed, buffers.use(room), buffers.use(position)}.describe(buffers, Flow::kRead);
  }
};

struct Unpack {
  Data packed;
  Count room;
  Position position;
  Elements out;
  Comm comm;

  void describe(CallBuffers& buffers) const {
    buffers.owner = comm;
    Packing{out, packed, buffers.use(room), buffers.use(position)}.describe(buffers,
                                                                            Flow::kWritten);
  }
};

// The external forms have wide sizes and positions even without _c.
struct PackExternal {
  const char* representation;
  Elements in;
  Data packed;
  Aint room;
  const Aint* position;

  void describe(CallBuffers& buffers) const {
    Packing{in, packed, room, position ? *position : -1, representation}.describe(buffers,
                                                                                  Flow::kRead);
  }
};

struct UnpackExternal {
  const char* representation;
  Data packed;
  Aint room;
  const Aint* position;
  Elements out;

  void describe(CallBuffers& buffers) const {
    Packing{out, packed, room, position ? *position : -1, representation}.describe(buffers,
                                                                                   Flow::kWritten);
  }
};

}  // namespace

void implement_local_calls(CallTable& table) {
  set_forwarded<Call::Reduce_local, ReduceLocal>(table);
  set_forwarded<Call::Pack, Pack>(table);
  set_forwarded<Call::Unpack, Unpack>(table);
  set_forwarded<Call::Pack_external, PackExternal>(table);
  set_forwarded<Call::Unpack_external, UnpackExternal>(table);
}

}  // namespace pinion::mpi::PINION_ABI
