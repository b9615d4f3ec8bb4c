// The buffers of the calls that involve no other rank. The numbers are the places of arguments.

#include "interpose/mpi/setup/implement.h"
#include "interpose/mpi/staging/staged_call.h"

namespace pinion::mpi::PINION_ABI {
namespace {

void reduce_local(Invocation& call) {
  call.buffer(Flow::kIn, 0, call.count(2), call.get<Datatype>(3));
  call.buffer(Flow::kInOut, 1, call.count(2), call.get<Datatype>(3));
}

// Only the part of the packed buffer that this call touches gets a shadow. In the external forms
// the name of the representation comes first.
void packing(Invocation& call, bool unpacking, size_t data_at, size_t packed_at, long long room,
             long long position) {
  const long long count = call.count(data_at + 1);
  const auto type = call.get<Datatype>(data_at + 2);
  long long size = call.buffer(unpacking ? Flow::kOut : Flow::kIn, data_at, count, type);
  if (position < 0 || size == 0) return;
  if (data_at != 0 && packed_at != 0) {
    Aint each = 0;
    native.Pack_external_size(call.get<const char*>(0), 1, type, &each);
    size = count * each;
  }
  call.buffer(unpacking ? Flow::kIn : Flow::kOut, packed_at, std::min(room - position, size),
              native.byte, position);
}

void pack(Invocation& call) {
  call.belongs_to(call.get<Comm>(6));
  packing(call, false, 0, 3, call.count(4), call.position(5));
}

void unpack(Invocation& call) {
  call.belongs_to(call.get<Comm>(6));
  packing(call, true, 3, 0, call.count(1), call.position(2));
}

// The external forms have wide sizes and positions even without _c.
long long wide_position(const Invocation& call, size_t at) {
  const auto* position = call.get<const Aint*>(at);
  return position ? *position : -1;
}

void pack_external(Invocation& call) {
  packing(call, false, 1, 4, call.get<Aint>(5), wide_position(call, 6));
}

void unpack_external(Invocation& call) {
  packing(call, true, 4, 1, call.get<Aint>(2), wide_position(call, 3));
}

}  // namespace

void implement_local_calls(CallTable& table) {
  set_shape<Call::Reduce_local, reduce_local>(table);
  set_shape<Call::Pack, pack>(table);
  set_shape<Call::Unpack, unpack>(table);
  set_shape<Call::Pack_external, pack_external>(table);
  set_shape<Call::Unpack_external, unpack_external>(table);
}

}  // namespace pinion::mpi::PINION_ABI
