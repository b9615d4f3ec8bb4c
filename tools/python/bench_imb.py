"""Intel's MPI Benchmarks on Intel MPI, alone and with Pinion."""

import math
import statistics
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from contest import (SOURCES, Batch, Placement, Results, Stack, both_ways, figure, in_turns,
                     print_table, size_name)
from hosts import installed

NONBLOCKING = ("Iallgather Iallgatherv Iallreduce Ialltoall Ialltoallv Ibarrier Ibcast Igather"
               " Igatherv Ireduce Ireduce_scatter Iscatter Iscatterv").split()
# With their benchmarks, if not the default ones. The "pure" forms do not compute before the wait.
SUITES = {"IMB-MPI1": list[str](), "IMB-NBC": [f"{name}_pure" for name in NONBLOCKING]}
# Every power of two up to 4 MiB. A size stops after 32 MiB, so that a benchmark is short beside the
# time that a placement lasts.
ARGUMENTS = "-msglog", "0:22", "-iter", "400,32", "-iter_policy", "dynamic"
TIMES = "t_max[usec]", "t[usec]"  # A table has one of these columns.
TARGET = 0.9


def batches_in(output: str) -> Iterator[tuple[str, Batch]]:
    """Each row is BENCHMARK:BYTES."""
    name, head, before = "", list[str](), 0.0
    times: dict[str, float] = {}
    for words in filter(None, map(str.split, output.splitlines())):
        if words[0] == "hop":
            after = float(words[1])
            yield from ((row, Batch(time, (before, after))) for row, time in times.items())
            times, before = {}, after
        elif words[:2] == ["#", "Benchmarking"]:
            name = words[2]
        elif "#repetitions" in words:
            head = words
        elif words[0].isdigit():
            values = dict(zip(head, words))
            time = float(next(values[column] for column in TIMES if column in values))
            times[f"{name}:{values.get('#bytes', 0)}"] = time


def print_placement(results: Results, placement: Placement, stack: Stack) -> None:
    ratios: dict[str, dict[int, float]] = defaultdict(dict)
    for row in dict.fromkeys(row for _, row in results.batches):
        alone, own = (results.time(each, row, placement) for each in both_ways([stack]))
        name, size = row.split(":")
        # A collective of no bytes takes less than IMB's two decimals can show.
        if not math.isnan(alone + own) and (int(size) > 0 or max(alone, own) >= 0.1):
            ratios[name][int(size)] = alone / own
    lines = [["speed-up", "geometric mean", "least", f"sizes below {TARGET}"]]
    for name, by_size in ratios.items():
        low = [f"{size_name(size)} ({ratio:.2f})"
               for size, ratio in by_size.items() if ratio < TARGET]
        lines.append([name, figure(statistics.geometric_mean(by_size.values())),
                      figure(min(by_size.values())), ", ".join(low)])
    print_table(f"Intel MPI with Pinion, {placement.name}", lines)
    every = [ratio for by_size in ratios.values() for ratio in by_size.values()]
    if every:
        print(f"Geometric mean {statistics.geometric_mean(every):.2f};"
              f" {sum(ratio < TARGET for ratio in every)} of {len(every)} are below {TARGET}.")


def report(runs: int) -> None:
    hosts = [host for host in installed() if host.tool("bin/IMB-MPI1")]
    if not hosts:
        print("\nSkipping Intel's MPI Benchmarks: tools/matrix installs them.")
    for host in hosts:
        with tempfile.TemporaryDirectory() as folder:
            probe = host.compile(SOURCES / "placement.c", Path(folder, "placement.so"),
                                 "-shared", "-fPIC")
            stack = Stack(host.name, host).with_variable("LD_PRELOAD", str(probe))
            results = Results()
            for each in in_turns(both_ways([stack]), runs):
                for suite, names in SUITES.items():
                    output = each.run(2, host.tool(f"bin/{suite}"), *ARGUMENTS, *names)
                    for row, batch in batches_in(output):
                        results.batches[each, row].append(batch)
        for placement in results.placements():
            print_placement(results, placement, stack)
