#include "interpose/mpi/abi/implement.h"

#include "interpose/mpi/setup/tables.h"

namespace pinion::mpi::PINION_ABI {

CallTable implement(const NativeLibrary& library) {
  native = Native(library);
  CallTable table{};
  if (native.create_group_privately == nullptr) return table;  // An unknown version.
  make_tables();
  implement_lifecycle(table);
  implement_memory(table);
  implement_constructors(table);
  implement_type_constructors(table);
  implement_send_receive(table);
  implement_sendrecv(table);
  implement_probes(table);
  implement_single_requests(table);
  implement_request_arrays(table);
  implement_sessions(table);
  implement_buffer_calls(table);
  implement_collectives(table);
  implement_local_calls(table);
  implement_one_sided(table);
  implement_partitioned(table);
  implement_unbuffered_calls(table);
  implement_files(table);
  implement_observer();
  return table;
}

}  // namespace pinion::mpi::PINION_ABI
