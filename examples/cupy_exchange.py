"""Passes CuPy arrays to mpi4py, round a ring and through a reduction.

    mpirun -n 2 env LD_PRELOAD=/path/to/libpinion.so python3 -m mpi4py cupy_exchange.py
"""

import cupy
from mpi4py import MPI


def exchange(world: MPI.Intracomm, count: int) -> None:
    rank, ranks = world.Get_rank(), world.Get_size()
    previous = (rank - 1) % ranks
    ramp = cupy.arange(count, dtype=cupy.float64)
    mine, theirs, total = ramp + rank, cupy.zeros_like(ramp), cupy.zeros_like(ramp)
    cupy.cuda.get_current_stream().synchronize()  # mpi4py leaves that to its caller.
    world.Sendrecv(mine, dest=(rank + 1) % ranks, recvbuf=theirs, source=previous)
    world.Allreduce(mine, total)
    if not cupy.array_equal(theirs, ramp + previous):
        raise SystemExit(f"rank {rank} received the wrong {count} numbers")
    if not cupy.array_equal(total, ranks * ramp + sum(range(ranks))):
        raise SystemExit(f"rank {rank} has the wrong {count} sums")
    if rank == 0:
        print(f"ok {count} numbers")


if __name__ == "__main__":
    for length in (1, 1000, 1 << 22):
        exchange(MPI.COMM_WORLD, length)
