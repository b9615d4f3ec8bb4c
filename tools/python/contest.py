"""Runs a benchmark on several MPI stacks in turns, and compares them like with like.

A hypervisor may move two cores between sharing a cache and not from one second to the next, which
changes a time fourfold. So each batch is filed under the placement that it ran in.
"""

import contextlib
import math
import platform
import statistics
import subprocess
import tempfile
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Optional

from hosts import LIBRARY, ROOT, Host, installed, ranks

SOURCES = ROOT / "tools/benchmarks"
FEWEST_BATCHES = 5  # For a median.


class JobFailed(SystemExit):
    """Unless it is caught, it ends the benchmark with the job's own messages."""


@dataclass(frozen=True)
class Stack:
    name: str
    host: Host
    variables: tuple[tuple[str, str], ...] = ()
    preloaded: bool = False

    def with_pinion(self) -> "Stack":
        return replace(self, name=f"Pinion on {self.name}", preloaded=True)

    def with_variable(self, name: str, value: str) -> "Stack":
        return replace(self, variables=(*self.variables, (name, value)))

    def run(self, count: int, *program: object, folder: Optional[str] = None,
            most_seconds: int = 600) -> str:
        """The job's output. Two ranks are bound to cores.

        Statistics would add their profile to each call, so the log shows that Pinion carries.
        """
        with tempfile.TemporaryDirectory() as scratch:
            variables: dict[str, object] = dict(self.variables)
            if self.preloaded:
                preloads = f"{variables.get('LD_PRELOAD', '')} {LIBRARY}".strip()
                variables.update(LD_PRELOAD=preloads, PINION_LOG="info")
            limited = ranks(count, variables, "timeout", "-s", "KILL", most_seconds, *program)
            job = subprocess.run(self.host.launch(limited, bind=count == 2), check=False,
                                 capture_output=True, stdin=subprocess.DEVNULL, text=True,
                                 cwd=folder or scratch)
        if job.returncode != 0:
            raise JobFailed(f"{job.stderr}{program[0]} failed on {self.name}")
        if self.preloaded and "MPI_COMM_WORLD: carried" not in job.stderr:
            raise SystemExit(f"{self.name} carried nothing")
        return job.stdout


@dataclass(frozen=True)
class Batch:
    time: float  # Microseconds.
    hops: tuple[float, float]  # Nanoseconds, before and after.


@dataclass(frozen=True)
class Placement:
    name: str
    least_hop: float
    most_hop: float

    def holds(self, batch: Batch) -> bool:
        return all(self.least_hop <= hop <= self.most_hop for hop in batch.hops)


ANY_PLACEMENT = Placement("any placement", 0, math.inf)


@dataclass
class Results:
    batches: dict[tuple[Stack, str], list[Batch]] = field(default_factory=lambda: defaultdict(list))

    def _hops(self) -> list[float]:
        return sorted(batch.hops[0] for batches in self.batches.values() for batch in batches)

    def placements(self) -> list[Placement]:
        hops = self._hops()
        low, high = hops[len(hops) // 20], hops[-1 - len(hops) // 20]
        if high <= 2 * low:
            return [ANY_PLACEMENT]
        middle = math.sqrt(low * high)
        return [Placement("near cores", 0, middle), Placement("distant cores", middle, math.inf)]

    def hop(self, placement: Placement) -> float:
        return statistics.median(hop for hop in self._hops()
                                 if placement.least_hop <= hop <= placement.most_hop)

    def times(self, stack: Stack, row: str, placement: Placement) -> list[float]:
        return [batch.time for batch in self.batches[stack, row] if placement.holds(batch)]

    def time(self, stack: Stack, row: str, placement: Placement) -> float:
        """The median; not a number if too few batches ran so."""
        times = self.times(stack, row, placement)
        return statistics.median(times) if len(times) >= FEWEST_BATCHES else math.nan


def in_turns(stacks: Sequence[Stack], runs: int) -> list[Stack]:
    return [stack for run in range(runs) for stack in (stacks[::-1] if run % 2 else stacks)]


@contextlib.contextmanager
def built(stacks: Sequence[Stack], source: Path) -> Iterator[Mapping[Host, Path]]:
    with tempfile.TemporaryDirectory() as folder:
        yield {host: host.compile(source, Path(folder, host.name), "-O3")
               for host in {stack.host for stack in stacks}}


def outputs(stacks: Sequence[Stack], source: Path, arguments: Sequence[object], runs: int,
            count: int = 2) -> Iterator[tuple[Stack, str]]:
    """Builds a program for each MPI, and runs it on the stacks in turns.

    The runs ask for each placement in turn, which rows.c heeds.
    """
    with built(stacks, source) as programs:
        for job, stack in enumerate(in_turns(stacks, runs)):
            placed = stack.with_variable("CORES", ("near", "distant")[job // len(stacks) % 2])
            yield stack, placed.run(count, programs[stack.host], *arguments)


def measure(stacks: Sequence[Stack], rows: Sequence[str], runs: int, count: int = 2,
            source: str = "rows.c") -> Results:
    results = Results()
    for stack, output in outputs(stacks, SOURCES / source, rows, runs, count):
        for line in output.splitlines():
            row, time, before, after = line.split()
            results.batches[stack, row].append(Batch(float(time), (int(before), int(after))))
    return results


def debians() -> list[Stack]:
    """The MPIs that Pinion is preloaded on."""
    return [Stack(host.name, host) for host in installed() if host.prefix is None]


def both_ways(stacks: Sequence[Stack]) -> list[Stack]:
    return [each for stack in stacks for each in (stack, stack.with_pinion())]


def print_speed_ups(title: str, results: Results, stacks: Sequence[Stack],
                    rows: Mapping[str, str]) -> None:
    """Each of `stacks` alone and with Pinion."""
    for placement in results.placements():
        lines = [["microseconds", *(word for stack in stacks
                                    for word in (stack.name, "Pinion", "speed-up"))]]
        for row, label in rows.items():
            lines.append([label])
            for stack in stacks:
                alone, own = (results.time(each, row, placement) for each in both_ways([stack]))
                lines[-1] += figure(alone), figure(own), figure(alone / own)
        print_table(f"{title}, {placement.name}", lines)


def figure(number: float) -> str:
    """Three significant digits."""
    if not math.isfinite(number) or number <= 0:
        return "-"
    return f"{number:,.{max(0, 2 - math.floor(math.log10(number)))}f}"


def size_name(size: int) -> str:
    for unit, name in ((1 << 20, "MiB"), (1 << 10, "KiB")):
        if size >= unit and size % unit == 0:
            return f"{size // unit} {name}"
    return f"{size} B"


def print_table(title: str, lines: Sequence[Sequence[str]]) -> None:
    """The first line is the head."""
    widths = [max(map(len, column)) for column in zip(*lines)]
    print(f"\n{title}")
    for first, *rest in lines:
        print("  ".join([first.ljust(widths[0]), *map(str.rjust, rest, widths[1:])]), flush=True)


def processor() -> str:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    names = [line.partition(": ")[2] for line in lines if line.startswith("model name")]
    return names[0] if names else platform.machine()
