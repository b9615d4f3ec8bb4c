"""What the MPI profile, the trace and the checks add to a call."""

import statistics
from collections import defaultdict
from dataclasses import replace

from contest import SOURCES, debians, figure, outputs, print_table

SETTINGS = {"PINION_STATS": "stats", "PINION_TRACE": "traces", "PINION_CHECK": "on"}


def report(runs: int) -> None:
    for host in debians():
        plain = host.with_pinion()
        stacks = [plain, *(replace(plain.with_variable(name, value), name=name)
                           for name, value in SETTINGS.items())]
        times: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
        for stack, output in outputs(stacks, SOURCES / "observers.c", [], runs):
            for line in output.splitlines():
                pattern, _, time = line.partition(":")
                times[pattern][stack.name].append(float(time))
        lines = [["nanoseconds", *(stack.name for stack in stacks)]]
        lines += [[pattern, *(figure(statistics.median(by_stack[stack.name])) for stack in stacks)]
                  for pattern, by_stack in times.items()]
        print_table("The profile, the trace and the checks", lines)
