"""Each MPI alone and with Pinion: every size of message, collectives, threads, a crowded node."""

import math
import subprocess

from contest import Results, Stack, both_ways, debians, measure, print_speed_ups, size_name
from hosts import ROOT

CURVES = ROOT / "docs/curves.svg"
# Powers of two, and the bytes beside those at which a way of sending may end.
SIZES = sorted([1 << shift for shift in range(27)] + [33, 255, 8191, 16385, 65537])
COLLECTIVES = {"barrier:0": "Barrier"} | {
    f"{kind}:{size}": f"{kind.capitalize()}, {size_name(size)}"
    for kind in ("bcast", "reduce", "allreduce", "allgather", "alltoall")
    for size in (8, 4096, 65536, 1 << 20)}
MESSAGES = {"pingpong:8": "Ping-pong, 8 B", "pingpong:16384": "16 KiB", "pingpong:1048576": "1 MiB",
            "window:8": "8 B in windows of 64", "window:65536": "64 KiB in windows of 64",
            "sendrecv:262144": "Sendrecv, 256 KiB",
            "halo:262144": "Write, exchange, read 256 KiB"}
EXCHANGES = MESSAGES | COLLECTIVES | {"locked:8": "Lock, get 8 B, unlock"}


def draw(results: Results, stacks: list[Stack]) -> None:
    script = ["set terminal svg size 1000,380 font 'sans,12' background 'white'",
              f"set output '{CURVES.name}'", "set logscale x 2", "set xtics 64",
              "set format x '%.0b %BB'", "set key top left", "set grid"]
    placement = max(results.placements(), key=lambda each: sum(
        each.holds(batch) for batches in results.batches.values() for batch in batches))
    for index, stack in enumerate(stacks):
        times = [(size, results.time(stack, f"pingpong:{size}", placement)) for size in SIZES]
        script += [f"$times{index} << END",
                   *(f"{size} {time}" for size, time in times if not math.isnan(time)), "END"]
    script.append(f"set multiplot layout 1,2 title 'Ping-pong, {placement.name}'")
    for setting, column in (("set logscale y; set ylabel 'microseconds one way'", "2"),
                            ("unset logscale y; set ylabel 'GB/s'", "($1/$2/1000)")):
        curves = [f"$times{index} using 1:{column} with lines linewidth 2 linetype {index // 2 + 1}"
                  f" dashtype {2 - index % 2} title '{stack.name}' noenhanced"
                  for index, stack in enumerate(stacks)]
        script += setting, "plot " + ", ".join(curves)
    script.append("unset multiplot")
    subprocess.run(["gnuplot"], input="\n".join(script), text=True, check=True, cwd=CURVES.parent)
    print(f"The curves are in {CURVES}.")


def compare(title: str, stacks: list[Stack], rows: dict[str, str], runs: int,
            count: int = 2) -> Results:
    results = measure(both_ways(stacks), list(rows), runs, count)
    print_speed_ups(title, results, stacks, rows)
    return results


def report_sizes(runs: int) -> None:
    rows = {f"pingpong:{size}": size_name(size) for size in SIZES}
    draw(compare("Ping-pong", debians(), rows, runs), both_ways(debians()))


def report_collectives(runs: int) -> None:
    compare("Exchanges and collectives of two ranks", debians(), EXCHANGES, runs)


def report_threads(runs: int) -> None:
    stacks = [stack.with_variable("THREAD_MULTIPLE", "1") for stack in debians()]
    compare("MPI_THREAD_MULTIPLE", stacks, MESSAGES | {"allreduce:8": "Allreduce, 8 B"}, runs)


def report_crowded(runs: int) -> None:
    """MPICH never yields its core, and would take minutes to lose."""
    stacks = [stack for stack in debians() if stack.host.is_open_mpi]
    compare("Eight ranks", stacks, EXCHANGES, runs, count=8)
