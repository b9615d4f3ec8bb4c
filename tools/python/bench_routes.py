"""What a job on several nodes without verbs costs: its pairs through the host, and its neighbours.

The nodes are made of one machine, so the host MPI's path between them is its shared memory. That is
the hardest case, since a real network takes several times as long.
"""

import subprocess
import tempfile
from dataclasses import replace
from pathlib import Path

from contest import SOURCES, Results, Stack, debians, figure, measure, print_table

ROWS = {"pingpong:8": "Ping-pong, 8 B", "wildcard:8": "The same from any source",
        "pingpong:16384": "16 KiB", "pingpong:1048576": "1 MiB", "window:8": "8 B in windows of 64",
        "sendrecv:8": "Sendrecv, 8 B"}


def print_ratios(title: str, results: Results, pairs: list[tuple[Stack, Stack]]) -> None:
    for placement in results.placements():
        lines = [["microseconds", *(word for base, _ in pairs
                                    for word in (base.name, "mixed", "ratio"))]]
        for row, label in ROWS.items():
            lines.append([label])
            for pair in pairs:
                base, own = (results.time(each, row, placement) for each in pair)
                lines[-1] += figure(base), figure(own), figure(own / base)
        print_table(f"{title}, {placement.name}", lines)


def report(runs: int) -> None:
    with tempfile.TemporaryDirectory() as folder:
        preload = Path(folder, "other_node.so")
        subprocess.run(["gcc", "-shared", "-fPIC", SOURCES / "other_node.c", "-o", preload],
                       check=True)

        def mixed(stack: Stack, nodes: str) -> Stack:
            placed = stack.with_pinion().with_variable("LD_PRELOAD", str(preload))
            return replace(placed.with_variable("NODES", nodes), name=f"{stack.name} {nodes}")

        # The third rank sleeps, so the others have no reason to yield their cores.
        hosts = [each.with_variable("PINION_WAIT", "spin")
                 .with_variable("OMPI_MCA_mpi_yield_when_idle", "0") for each in debians()]
        for title, pairs in (
                ("A pair through the host", [(each, mixed(each, "010")) for each in hosts]),
                ("Neighbours", [(each.with_pinion(), mixed(each, "001")) for each in hosts])):
            stacks = [stack for pair in pairs for stack in pair]
            print_ratios(title, measure(stacks, list(ROWS), runs, 3, "routes.c"), pairs)
