// Each file that implements MPI calls enters them into the table.
#pragma once

#include "interpose/mpi/calls.h"

namespace pinion::mpi::PINION_ABI {

void implement_lifecycle(CallTable& table);
void implement_memory(CallTable& table);
void implement_constructors(CallTable& table);
void implement_send_receive(CallTable& table);
void implement_sendrecv(CallTable& table);
void implement_probes(CallTable& table);
void implement_single_requests(CallTable& table);
void implement_request_arrays(CallTable& table);

}  // namespace pinion::mpi::PINION_ABI
