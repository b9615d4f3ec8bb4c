"""Patterns that mix Pinion's calls with the host's, on each MPI alone and with Pinion."""

import math
import statistics
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from contest import (ANY_PLACEMENT, FEWEST_BATCHES, SOURCES, Placement, Results, Stack, both_ways,
                     built, figure, in_turns, measure, outputs, print_table)
from hosts import ROOT, installed

# The targets. A host with a progress hook calls Pinion while a rank waits in it; on the others a
# thread has to be woken.
MOST_RATIO = 1.2
MOST_MICROSECONDS = 40
MOST_PERCENT = 0.3  # Of a computation, for a posted receive.
PROGRESS_HOOKS = "opal_progress_register", "MPIX_Async_start"

SMALL, MEDIUM, LARGE = 8, 128 << 10, 4 << 20
HOST_CALLS = "gather", "allgatherv", "maxloc", "fence", "split", "write_all", "ibarrier"
CARRIED_CALLS = "recv", "barrier", "test", "iprobe_steps"


def rows_of(patterns: Sequence[str], calls: Sequence[str], *sizes: int) -> list[str]:
    return [f"{pattern}{'/' if call else ''}{call}:{size}"
            for pattern in patterns for call in calls for size in sizes]


ROWS = [
    *rows_of(["irecv"], ["gather"], SMALL, 16 << 10, LARGE),
    *rows_of(["irecv"], HOST_CALLS, MEDIUM),
    *rows_of(["irecv_ssend"], HOST_CALLS, SMALL),
    *rows_of(["irecv_strided"], ["gather"], MEDIUM),
    *rows_of(["isend"], ["gather"], SMALL, MEDIUM, LARGE),
    *rows_of(["issend"], ["allgatherv"], SMALL, MEDIUM),
    *rows_of(["isend_strided"], ["gather"], 1024, 1 << 20),
    *rows_of(["isend_strided"], ["maxloc", "fence", "ibarrier"], MEDIUM),
    *rows_of(["burst"], ["gather", "fence"], 1024),
    *rows_of(["busy_irecv", "busy_isend_strided"], ["gather"], MEDIUM),
    *rows_of(["irecv_computing"], ["gather"], SMALL, MEDIUM, 1 << 20),
    *rows_of(["lock", "locks"], CARRIED_CALLS, SMALL),
    *rows_of(["lock"], ["recv"], MEDIUM),
    *rows_of(["epoch"], ["barrier"], SMALL, MEDIUM),
    *rows_of(["iallreduce"], CARRIED_CALLS, SMALL, 1 << 20),
    *rows_of(["waitall", "waitany", "halo"], [""], SMALL, 32 << 10),
    *rows_of(["plain"], HOST_CALLS, SMALL),
    *rows_of(["wildcard"], ["gather", "allgatherv", "maxloc", "fence"], SMALL),
    *rows_of(["plain", "wildcard"], ["allgatherv"], MEDIUM),
]
FLOODS = rows_of(["flood"], ["barrier", "gather", "win_test"], 1000)
SEEDS, ROUNDS = (1, 2, 3), 4  # Of the random programs.
BATCHES = 30  # Of a row, over all runs.
SLOW_SHARE = 5  # The floods and the other slow parts get one in this many runs.


@dataclass(frozen=True)
class Comparison:
    row: str
    placement: Placement
    alone: list[float]  # Microseconds, of each batch.
    own: list[float]

    def ratio(self) -> float:
        return statistics.median(self.own) / statistics.median(self.alone)

    def difference(self) -> float:
        return statistics.median(self.own) - statistics.median(self.alone)

    def share_of_allowance(self, has_hook: bool) -> float:
        """Above 1, the row misses its target."""
        if has_hook:
            return (self.ratio() - 1) / (MOST_RATIO - 1)
        return self.difference() / MOST_MICROSECONDS

    def cells(self) -> list[str]:
        return [figure(statistics.median(self.alone)), figure(statistics.median(self.own)),
                f"{self.ratio():.2f}", f"{self.difference():+,.1f}",
                f"{statistics.mean(self.own) / statistics.mean(self.alone):.2f}"]


COLUMNS = "alone", "Pinion", "ratio", "difference", "ratio of means"


def compare(results: Results, stack: Stack, rows: Sequence[str],
            placements: Sequence[Placement], fewest: int) -> list[Comparison]:
    """Leaves out a row of which fewer than `fewest` batches ran in a placement."""
    found = [Comparison(row, placement, results.times(stack, row, placement),
                        results.times(stack.with_pinion(), row, placement))
             for placement in placements for row in rows]
    return [each for each in found if min(len(each.alone), len(each.own)) >= fewest]


def has_progress_hook(stack: Stack) -> bool:
    [(_, output)] = outputs([stack], SOURCES / "has_symbol.c", PROGRESS_HOOKS, runs=1, count=1)
    return bool(output.strip())


def target(has_hook: bool) -> str:
    return f"{MOST_RATIO} times" if has_hook else f"+{MOST_MICROSECONDS} us"


def print_host(stack: Stack, has_hook: bool, comparisons: Sequence[Comparison]) -> None:
    for placement in dict.fromkeys(each.placement for each in comparisons):
        lines = [[each.row, *each.cells(), "MISS" if each.share_of_allowance(has_hook) > 1 else ""]
                 for each in comparisons if each.placement == placement]
        print_table(f"Mixed patterns on {stack.name}, {placement.name}; target {target(has_hook)}",
                    [["microseconds", *COLUMNS, ""], *lines])
    compared = {each.row for each in comparisons}
    if gaps := [row for row in ROWS if row not in compared]:
        print(f"Too few batches ran in one placement; more --runs would fill in {' '.join(gaps)}.")


def summary_of(stack: Stack, has_hook: bool, comparisons: Sequence[Comparison]) -> list[str]:
    worst = max(comparisons, key=lambda each: each.share_of_allowance(has_hook))
    missed = {each.row for each in comparisons if each.share_of_allowance(has_hook) > 1}
    rows = {each.row for each in comparisons}
    return [stack.name, target(has_hook), f"{len(missed)} of {len(rows)}", worst.row,
            worst.placement.name, *worst.cells()]


def report_patterns(stacks: Sequence[Stack], runs: int) -> None:
    batched = [stack.with_variable("BATCHES", str(math.ceil(BATCHES / runs))) for stack in stacks]
    single = [stack.with_variable("BATCHES", "1") for stack in stacks]
    quick = measure(both_ways(batched), ROWS, runs, source="mixed.c")
    # A flood lasts so long that the cores may move during it.
    floods = measure(both_ways(single), FLOODS, math.ceil(runs / SLOW_SHARE), source="mixed.c")
    summary = [["microseconds", "target", "rows that miss", "worst row", "", *COLUMNS]]
    for stack, of_quick, of_floods in zip(stacks, batched, single):
        has_hook = has_progress_hook(stack)
        comparisons = compare(quick, of_quick, ROWS, quick.placements(), FEWEST_BATCHES)
        comparisons += compare(floods, of_floods, FLOODS, [ANY_PLACEMENT], 1)
        print_host(stack, has_hook, comparisons)
        summary.append(summary_of(stack, has_hook, comparisons))
    print_table("The worst mixed pattern on each MPI", summary)


def report_posted_receive(stacks: Sequence[Stack], runs: int) -> None:
    pairs: dict[Stack, list[list[float]]] = defaultdict(list)
    for stack, output in outputs(both_ways(stacks), SOURCES / "posted_receive.c", [], runs):
        pairs[stack] += [list(map(float, line.split())) for line in output.splitlines()]
    lines = [["", "work takes", "wake-ups a second without", "with", "their processor time", ""]]
    for stack, samples in pairs.items():
        percent = 100 * statistics.median(sample[3] / sample[0] - 1 for sample in samples)
        idle_time, idle_wake_ups, _, time, wake_ups, others_time = map(sum, zip(*samples))
        lines.append([stack.name, f"{percent:+.2f}%", f"{idle_wake_ups / idle_time:.0f}",
                      f"{wake_ups / time:.0f}", f"{others_time / time:.2%}",
                      "MISS" if stack.preloaded and percent >= MOST_PERCENT else ""])
    print_table("A rank that computes with a receive posted, and the process's other threads;"
                f" target under {MOST_PERCENT}%", lines)


def report_random_programs(stacks: Sequence[Stack], runs: int) -> None:
    timed = [stack.with_variable("TRAFFIC_TIME", "1") for stack in stacks]
    seconds: dict[tuple[Stack, int], list[float]] = defaultdict(list)
    with built(timed, ROOT / "tests/programs/traffic.c") as programs:
        for seed in SEEDS:
            for stack in in_turns(both_ways(timed), runs):
                output = stack.run(2, programs[stack.host], seed, ROUNDS)
                seconds[stack, seed].append(float(output.rpartition("seconds")[2]))
    lines = [["milliseconds", *(word for seed in SEEDS
                                for word in (f"seed {seed}", "Pinion", "ratio"))]]
    for stack in timed:
        lines.append([stack.name])
        for seed in SEEDS:
            alone, own = (statistics.median(seconds[each, seed]) for each in both_ways([stack]))
            lines[-1] += figure(1000 * alone), figure(1000 * own), f"{own / alone:.2f}"
    print_table(f"{ROUNDS} rounds of tests/programs/traffic.c, with its own checks", lines)


def report(runs: int) -> None:
    stacks = [Stack(host.name, host) for host in installed()]
    report_patterns(stacks, runs)
    report_posted_receive(stacks, math.ceil(runs / SLOW_SHARE))
    report_random_programs(stacks, math.ceil(runs / SLOW_SHARE))
