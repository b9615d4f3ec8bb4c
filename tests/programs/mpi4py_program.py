"""Objects, buffers, threads, collectives and windows through mpi4py. Rank 0 prints a total."""

from array import array
from concurrent.futures import ThreadPoolExecutor

from mpi4py import MPI

comm = MPI.COMM_WORLD.Dup()
rank, ranks = comm.rank, comm.size
after, before = (rank + 1) % ranks, (rank - 1) % ranks
assert MPI.Query_thread() == MPI.THREAD_MULTIPLE


def converse(tag):
    total = 0
    for size in (1, 1000, 200_000):
        send = comm.isend({"from": rank, "text": "x" * size}, after, tag)
        got = comm.recv(source=before, tag=tag)
        send.wait()
        assert got["from"] == before
        total += len(got["text"])
    return total


with ThreadPoolExecutor(4) as threads:
    total = sum(threads.map(converse, range(4)))

out, into = array("d", range(50_000)), array("d", [0]) * 25_000
strided = MPI.DOUBLE.Create_vector(25_000, 1, 2).Commit()
requests = [comm.Recv_init(into, before), comm.Send_init([out, 1, strided], after)]
MPI.Prequest.Startall(requests)
MPI.Request.Waitall(requests + [comm.Ibarrier()])
assert into == out[::2]
for handle in *requests, strided:
    handle.Free()

shares = array("i", [-1]) * (ranks * (ranks + 1) // 2)
counts = list(range(1, ranks + 1))
share = array("i", [rank]) * (rank + 1)
comm.Iallgatherv(share, [shares, counts]).Wait()
assert list(shares) == [peer for peer in range(ranks) for _ in range(peer + 1)]

window = MPI.Win.Allocate(4, comm=comm)
window.Fence()
window.Put(array("i", [rank]), after)
window.Fence()
assert memoryview(window.tomemory()).cast("i")[0] == before
window.Free()

comm.Send(b"too long", after, 9)
try:
    comm.Recv(bytearray(2), before, 9)
    raise AssertionError("no error for a truncated message")
except MPI.Exception as error:
    assert error.Get_error_class() == MPI.ERR_TRUNCATE

total = comm.allreduce(total + int(sum(into)))
comm.Free()
if rank == 0:
    print("total", total, "on", MPI.get_vendor()[0])
