// Each file that implements MPI calls enters them into the table.
#pragma once

#include "interpose/mpi/abi/calls.h"

namespace pinion::mpi::PINION_ABI {

void implement_lifecycle(CallTable& table);
void implement_memory(CallTable& table);
void implement_constructors(CallTable& table);
void implement_type_constructors(CallTable& table);
void implement_send_receive(CallTable& table);
void implement_sendrecv(CallTable& table);
void implement_probes(CallTable& table);
void implement_single_requests(CallTable& table);
void implement_request_arrays(CallTable& table);
void implement_sessions(CallTable& table);
void implement_buffer_calls(CallTable& table);
void implement_collectives(CallTable& table);
void implement_local_calls(CallTable& table);
void implement_one_sided(CallTable& table);
void implement_partitioned(CallTable& table);
void implement_unbuffered_calls(CallTable& table);
void implement_files(CallTable& table);
void implement_observer();

}  // namespace pinion::mpi::PINION_ABI
