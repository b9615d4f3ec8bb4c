"""The shared heap: what large messages gain by it, and what computation pays for it."""

import tempfile
from pathlib import Path

import bench_rows
from bench_applications import build_fft, figures, printed
from bench_stock import Figures, compare
from contest import SOURCES, Stack, debians


def with_heap(stack: Stack) -> Stack:
    return stack.with_variable("PINION_HEAP", "shared")


def intels_heaps(peers: list[Stack]) -> list[Stack]:
    """Intel MPI has a shared heap for MPI_Alloc_mem, and a library that gives malloc to it."""
    return [Stack(f"{peer.name}+heap", peer.host,
                  (("I_MPI_SHM_HEAP", "1"), ("LD_PRELOAD", str(proxy))))
            for peer in peers if (proxy := peer.host.tool("lib/libmpi_shm_heap_proxy.so"))]


def computation(stack: Stack, program: Path) -> Figures:
    names = "A stencil, s", "A table, s", "Temporaries, s", "Their peak memory, MiB"
    return dict(zip(names, map(float, stack.run(2, program).split())))


def report(runs: int) -> None:
    peers = bench_rows.peers()
    bench_rows.compare_rows(with_heap(peers[0]).with_pinion(), peers + intels_heaps(peers), runs)
    [stack] = (with_heap(stack) for stack in debians() if stack.host.is_open_mpi)
    with tempfile.TemporaryDirectory() as folder:
        fft = build_fft(stack, Path(folder))
        compute = stack.host.compile(SOURCES / "compute.c", Path(folder, "compute"), "-O3")
        compare(stack, runs, [lambda each: figures("FFTW", printed(each.run(2, fft))),
                              lambda each: computation(each, compute)])
        print("\nWith transparent huge pages for all large blocks:")
        compare(stack.with_variable("GLIBC_TUNABLES", "glibc.malloc.hugetlb=1"), runs,
                [lambda each: computation(each, compute)])
