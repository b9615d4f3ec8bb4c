// Decodes the arguments of a send or a receive, and decides who performs it.
#pragma once

#include "base/data/buffer.h"
#include "cache/memory_types.h"
#include "interpose/mpi/abi/abi.h"
#include "transport/engine/packets.h"

namespace pinion::mpi::PINION_ABI {

enum class Mode : uint8_t { kStandard, kSynchronous, kBuffered, kReady, kReceive };

struct Arguments {
  Mode mode;
  const void* data;
  long long count;
  Datatype type;
  int rank;
  int tag;
  Comm comm;
};

enum class Route : uint8_t {
  kCarried,
  kForwarded,
  kNowhere,      // MPI_PROC_NULL.
  kInvalid,      // The native MPI gets the call, and raises the error that it would without Pinion.
  kUnsupported,  // A datatype on a carried communicator that Pinion cannot lay out.
};

struct Plan {
  explicit Plan(const Arguments& given);

  // For the receive of a matched message, which has a route already.
  Plan(const Arguments& given, Route known_route, uint64_t context);

  // Whether the call can go to the native MPI just as it is.
  bool is_native() const {
    return route != Route::kCarried && route != Route::kUnsupported && !memory.device &&
           !(buffered_here && route == Route::kForwarded);
  }
  bool receives() const { return arguments.mode == Mode::kReceive; }

  // Adds a send to the statistics if it is the native MPI that moves the bytes.
  void count_forwarded() const;

  Arguments arguments;
  Route route = Route::kForwarded;
  bool buffered_here = false;  // A buffered send whose copy is Pinion's to make.
  Buffer buffer;
  cache::MemoryType memory;
  transport::Envelope envelope;
  transport::Peer peer = 0;

 private:
  void describe_buffer();
  void classify_buffer();
};

}  // namespace pinion::mpi::PINION_ABI
