// The parameters of the collectives, which their blocking, nonblocking and persistent forms share.
#pragma once

#include "interpose/mpi/staging/call_buffers.h"

namespace pinion::mpi::PINION_ABI {

struct Barrier {
  Comm comm;
  void describe(CallBuffers&) const {}
};

struct Bcast {
  Elements elements;
  int root;
  Comm comm;
  void describe(CallBuffers& buffers) const;
};

// Here and below, `out` is what this rank gives and `in` what it gets. A side is Elements where all
// blocks are alike, Blocks in the calls that end in v, and TypedBlocks in those that end in w.
template <class Side>
struct Gather {
  Elements out;
  Side in;
  int root;
  Comm comm;
  void describe(CallBuffers& buffers) const;
};

template <class Side>
struct Scatter {
  Side out;
  Elements in;
  int root;
  Comm comm;
  void describe(CallBuffers& buffers) const;
};

template <class Side>
struct Allgather {
  Elements out;
  Side in;
  Comm comm;
  void describe(CallBuffers& buffers) const;
};

template <class Side>
struct Alltoall {
  Side out;
  Side in;
  Comm comm;
  void describe(CallBuffers& buffers) const;
};

template <class Side>
struct NeighborAllgather : Allgather<Side> {
  void describe(CallBuffers& buffers) const;
};

template <class Side>
struct NeighborAlltoall : Alltoall<Side> {
  void describe(CallBuffers& buffers) const;
};

// `Size` is Count, or Counts.
template <class Size>
struct Operands {
  Data out;
  Data in;
  Size count;
  Datatype type;
  Op operation;
};

struct Reduce {
  Operands<Count> operands;
  int root;
  Comm comm;
  void describe(CallBuffers& buffers) const;
};

struct Allreduce {
  Operands<Count> operands;
  Comm comm;
  void describe(CallBuffers& buffers) const;
};

struct Scan : Allreduce {};

struct Exscan : Allreduce {
  void describe(CallBuffers& buffers) const;
};

struct ReduceScatterBlock : Allreduce {
  void describe(CallBuffers& buffers) const;
};

struct ReduceScatter {
  Operands<Counts> operands;
  Comm comm;
  void describe(CallBuffers& buffers) const;
};

}  // namespace pinion::mpi::PINION_ABI
