"""Whether time and memory follow the work: the cases of growth.c, at two sizes ten times apart."""

import math
import statistics
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import astuple, dataclass, field
from pathlib import Path
from typing import Optional

from contest import SOURCES, JobFailed, Stack, both_ways, built, figure, in_turns
from hosts import Host, installed

# The targets.
MOST_GROWTH = 2
NOISE = 1.1  # A growth that is within this factor of the yardstick's counts as the same.
MOST_RATIO = 1.5  # To the yardstick's time, and to its memory.

YARDSTICK = "openmpi"
STEP = 10  # From one size to the next.
MOST_SECONDS = 10  # Of a job.
# A job is slow beside a batch of the other parts, so an MPI gets one in this many of --runs.
YARDSTICK_SHARE, OTHERS_SHARE = 4, 15


@dataclass(frozen=True)
class Case:
    name: str
    size: int  # The larger one.
    ranks: int = 2
    too_slow_on: tuple[str, ...] = ()  # MPIs that run it only with Pinion.

    def sizes(self) -> list[int]:
        """The first only warms the job up."""
        return [self.size // STEP**2, self.size // STEP, self.size]


MPICHS = "mpich", "mpich5", "mvapich"
CASES = [
    Case("waitall", 80_000),
    Case("backlog", 100_000, too_slow_on=MPICHS),
    Case("listeners", 10_000),
    Case("turn", 30_000, ranks=3, too_slow_on=(*MPICHS, "intelmpi")),
    Case("strided", 300_000),
    Case("kept", 200_000),
    Case("churn_pair", 20_000),
    Case("churn_members", 2000),
    Case("churn_lists", 200),
    Case("wide", 1000),
    Case("resized", 30_000),
    Case("chain", 3000),
]


@dataclass(frozen=True)
class Cost:
    """At the larger size. Not numbers where no job finished."""
    milliseconds: float = math.nan
    growth: float = math.nan  # The time of a unit of work, over that at the smaller size.
    mib: float = math.nan

    def misses(self, yardstick: "Cost") -> list[str]:
        missed = {
            "growth": self.growth > max(MOST_GROWTH, NOISE * yardstick.growth),
            "time": self.milliseconds > MOST_RATIO * yardstick.milliseconds,
            "memory": self.mib > MOST_RATIO * yardstick.mib,
        }
        return [target for target in missed if missed[target]]


@dataclass
class Outcome:
    """Of one case on one stack."""
    costs: list[Cost] = field(default_factory=list)
    gap: str = ""  # Why there are no figures.
    error: str = ""  # What the job printed, if it failed before its time was up.

    def median(self) -> Cost:
        if self.gap:
            return Cost()
        columns: list[Sequence[float]] = list(zip(*map(astuple, self.costs)))
        return Cost(*(statistics.median(column) for column in columns))


def cost_of(case: Case, output: str) -> Cost:
    """Takes the slowest and the largest of the ranks, each of which prints a line for a size."""
    seconds: dict[int, float] = defaultdict(float)
    kib = 0
    for line in output.splitlines():
        size, elapsed, peak = line.split()
        seconds[int(size)] = max(seconds[int(size)], float(elapsed))
        kib = max(kib, int(peak))
    small, large = (seconds[size] for size in case.sizes()[1:])
    return Cost(1000 * large, large / (STEP * small), kib / 1024)


def add_job(outcome: Outcome, case: Case, stack: Stack, program: Path) -> None:
    if stack.host.name in case.too_slow_on and not stack.preloaded:
        outcome.gap = "is left out, since it takes too long"
        return
    start = time.monotonic()
    try:
        output = stack.run(case.ranks, program, case.name, *case.sizes(), most_seconds=MOST_SECONDS)
    except JobFailed as failure:
        if time.monotonic() - start >= MOST_SECONDS:
            outcome.gap = f"takes over {MOST_SECONDS} s"
        else:
            outcome.error = str(failure).strip()
            said = outcome.error.splitlines()[:-1]  # The last line is Stack.run's own.
            outcome.gap = f'fails with "{said[0]}"' if said else "fails without a message"
    else:
        outcome.costs.append(cost_of(case, output))


def measure(case: Case, jobs: Mapping[Stack, int],
            programs: Mapping[Host, Path]) -> dict[Stack, Outcome]:
    """`jobs` has the number for each stack. One that does not finish is not tried again."""
    outcomes = {stack: Outcome() for stack in jobs}
    for stack in in_turns(list(jobs), max(jobs.values())):
        outcome = outcomes[stack]
        if not outcome.gap and len(outcome.costs) < jobs[stack]:
            add_job(outcome, case, stack, programs[stack.host])
    return outcomes


def verdict(alone: Outcome, own: Outcome, yardstick: Outcome) -> str:
    if own.gap:
        return "no figures" if alone.error else "does not finish"
    if yardstick.gap:
        return "no yardstick"
    # The host MPI still builds each datatype and communicator, and has its own memory.
    shared = alone.median().misses(yardstick.median())
    return ", ".join(f"{target} (alone too)" if target in shared else target
                     for target in own.median().misses(yardstick.median()))


HEAD = ["Case", "N", "Alone, ms", "Pinion, ms", "Over Open MPI", "Growth alone", "Growth, Pinion",
        "Alone, MiB", "Pinion, MiB", "Over Open MPI", "Misses"]


def cells(alone: Cost, own: Cost, yardstick: Cost) -> list[str]:
    def ratio(number: float) -> str:
        return f"{number:.2f}" if math.isfinite(number) else "-"
    return [figure(alone.milliseconds), figure(own.milliseconds),
            ratio(own.milliseconds / yardstick.milliseconds),
            ratio(alone.growth), ratio(own.growth),
            figure(alone.mib), figure(own.mib), ratio(own.mib / yardstick.mib)]


def print_markdown(lines: Sequence[Sequence[str]]) -> None:
    """The first line is the head."""
    widths = [max(map(len, column)) for column in zip(*lines)]
    for line in lines[0], ["-" * width for width in widths], *lines[1:]:
        print(f"| {' | '.join(map(str.ljust, line, widths))} |")


def print_host(stack: Stack, yardstick: Stack, jobs: int,
               results: Mapping[Case, Mapping[Stack, Outcome]]) -> None:
    lines, gaps = [HEAD], []
    for case, outcomes in results.items():
        compared = [outcomes[each] for each in (stack, stack.with_pinion(), yardstick)]
        lines.append([f"`{case.name}`", f"{case.size:,}",
                      *cells(*(each.median() for each in compared)), verdict(*compared)])
        gaps += [f"- `{case.name}`: {each.name} {outcomes[each].gap}."
                 for each in both_ways([stack]) if outcomes[each].gap]
    print(f"\nGrowth on {stack.name}; jobs for each figure: {jobs}. Targets: a growth of"
          f" {MOST_GROWTH} or Open MPI's, and {MOST_RATIO} times its time and memory.\n")
    print_markdown(lines)
    if gaps:
        print("", *gaps, sep="\n")


def report(runs: int, only: Optional[str] = None) -> None:
    """`only` names the one MPI that Pinion runs on."""
    stacks = {host.name: Stack(host.name, host) for host in installed()}
    if YARDSTICK not in stacks:
        raise SystemExit("the part growth needs Debian's Open MPI, which is its yardstick")
    yardstick = stacks[YARDSTICK]
    chosen = [stacks[only]] if only else list(stacks.values())
    jobs = {stack: math.ceil(runs / (YARDSTICK_SHARE if stack.host == yardstick.host
                                     else OTHERS_SHARE))
            for stack in (yardstick, *both_ways(chosen))}
    with built(list(jobs), SOURCES / "growth.c") as programs:
        results = {case: measure(case, jobs, programs) for case in CASES}
    for stack in chosen:
        print_host(stack, yardstick, jobs[stack], results)
    # An MPI may have a limit of its own, such as MPICH's 2,048 communicators.
    errors = [f"{outcomes[stack.with_pinion()].error}, in the case {case.name}"
              for case, outcomes in results.items() for stack in chosen
              if outcomes[stack.with_pinion()].error and not outcomes[stack].error]
    if errors:
        raise SystemExit("\n".join(errors))
