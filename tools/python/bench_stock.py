"""Programs that know nothing of Pinion, without and with the preload."""

import re
import statistics
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path

from applications import CP2K, LAMMPS, cp2k_is_right, hpcc_is_right, lammps_is_right, prepare_hpcc
from contest import SOURCES, Stack, both_ways, debians, figure, in_turns, print_table, size_name
from hosts import installed

# Figures by name. Each is a time, so that less is better.
Figures = dict[str, float]
SIZES = (8, 16384, 1 << 20)


def compare(stack: Stack, runs: int, trials: Sequence[Callable[[Stack], Figures]]) -> None:
    lines = [[stack.name, "alone", "Pinion", "speed-up"]]
    for trial in trials:
        figures: dict[str, dict[bool, list[float]]] = defaultdict(lambda: defaultdict(list))
        for each in in_turns(both_ways([stack]), runs):
            for name, value in trial(each).items():
                figures[name][each.preloaded].append(value)
        for name, values in figures.items():
            ratios = [alone / own for alone, own in zip(values[False], values[True])]
            medians = [statistics.median(each) for each in (values[False], values[True], ratios)]
            lines.append([name, *map(figure, medians)])
    print_table(f"Medians of {runs} pairs of runs; the speed-up is that of their ratios", lines)


def osu(name: str, column: int = 1, per_second: bool = False) -> Callable[[Stack], Figures]:
    def trial(stack: Stack) -> Figures:
        binary = f"{stack.host.tool('*/osu-micro-benchmarks')}/mpi/{name}"
        rows = [line.split() for line in stack.run(2, binary, "-m", "8:1048576").splitlines()]
        values = {int(row[0]): float(row[column]) for row in rows if row and row[0].isdigit()}
        # A rate is in messages a second, a bandwidth in bytes a microsecond.
        return {f"{Path(name).name}, {size_name(size)}, us a message":
                (1e6 if column == 2 else size) / values[size] if per_second else values[size]
                for size in SIZES}
    return trial


def netpipe(stack: Stack) -> Figures:
    figures = {}
    for size in SIZES:
        with tempfile.TemporaryDirectory() as folder:
            stack.run(2, stack.host.netpipe, "-p", 0, "-l", size, "-u", size, "-n",
                      100_000_000 // (size + 5000), "-o", "times", folder=folder)
            megabits = float(Path(folder, "times").read_text().split()[1])
        figures[f"NetPIPE, {size_name(size)}, us"] = size * 8e6 / (1 << 20) / megabits
    return figures


def start_up(stack: Stack) -> Figures:
    with tempfile.TemporaryDirectory() as folder:
        program = stack.host.compile(SOURCES / "start_up.c", Path(folder, "start_up"))
        return {"MPI_Init, ms": float(stack.run(2, program))}


def timed(name: str, stack: Stack, is_right: Callable[[str], bool], *command: object) -> Figures:
    start = time.perf_counter()
    output = stack.with_variable("OMP_NUM_THREADS", "1").run(2, *command)
    seconds = time.perf_counter() - start
    if not is_right(output):
        raise SystemExit(f"{name} gave a wrong answer on {stack.name}")
    return {f"{name}, s": seconds}


def hpcc(stack: Stack) -> Figures:
    with tempfile.TemporaryDirectory() as folder:
        prepare_hpcc(Path(folder))
        start = time.perf_counter()
        stack.with_variable("OMP_NUM_THREADS", "1").run(2, "hpcc", folder=folder)
        seconds = time.perf_counter() - start
        values = dict(re.findall(r"^(\w+)=(.*)", Path(folder, "hpccoutf.txt").read_text(), re.M))
        if not hpcc_is_right(Path(folder)):
            raise SystemExit(f"HPC Challenge failed on {stack.name}")
    return {"HPC Challenge, s": seconds,
            "  MPI RandomAccess, ns an update": 1 / float(values["MPIRandomAccess_GUPs"]),
            "  natural ring latency, us": float(values["NaturallyOrderedRingLatency_usec"]),
            "  random ring latency, us": float(values["RandomlyOrderedRingLatency_usec"])}


def report_benchmarks(runs: int) -> None:
    for stack in debians():
        compare(stack, runs, [netpipe, start_up])
    hosts = [host for host in installed() if host.tool("*/osu-micro-benchmarks")]
    if not hosts:
        print("\nSkipping the OSU benchmarks: tools/matrix installs them.")
    for host in hosts:
        compare(Stack(host.name, host), runs,
                [osu("pt2pt/osu_latency"), osu("pt2pt/osu_bw", per_second=True),
                 osu("pt2pt/osu_mbw_mr", column=2, per_second=True),
                 osu("collective/osu_allreduce")])


def report_applications(runs: int) -> None:
    for stack in debians():
        if stack.host.is_open_mpi:
            compare(stack, runs, [lambda each: timed("LAMMPS", each, lammps_is_right, *LAMMPS),
                                  lambda each: timed("CP2K", each, cp2k_is_right, *CP2K), hpcc])
