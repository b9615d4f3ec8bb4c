"""Common operations between two ranks: Pinion beside the best of all other stacks at each."""

import math
import statistics

from contest import Placement, Results, Stack, figure, measure, print_table
from hosts import installed

ROWS = {
    "pingpong:8": "Ping-pong, 8 B",
    "pingpong:1024": "1 KiB",
    "pingpong:16384": "16 KiB",
    "pingpong:262144": "256 KiB",
    "pingpong:4194304": "4 MiB",
    "touched:16384": "Touched, 16 KiB",
    "touched:262144": "256 KiB",
    "touched:4194304": "4 MiB",
    "window:8": "8 B in windows of 64",
    "strided:65536": "8,192 doubles at stride 8",
    "reverse:8": "4,096 receives, reversed",
    "allreduce:8": "Allreduce, one double",
    "allreduce:1048576": "Allreduce, 1 MiB",
    "alltoall:262144": "Alltoall, 256 KiB a peer",
    "faces:32768": "Halo, 6 of 32 KiB, touched",
    "persistent:512": "The same of 512 B, persistent",
    "swapped:131072": "Sendrecv, 128 KiB, touched",
    "turns:1048576": "Bcast, 1 MiB, touched",
    "allgatherv:65536": "Allgatherv, 64 KiB, touched",
    "iallreduce:8": "Iallreduce and its wait",
}
# Once a process has freed a larger block, glibc keeps the pages of those that a row frees. So one
# of these rows runs first, as in a new process, and the other last.
FRESH_PAGES, KEPT_PAGES = "churn:1048576", "churn:1048584"
# Few programs allocate for each message, so these rows are not in the mean.
ALLOCATION_ROWS = {
    "allocate:1048576": "(Allocate and free 1 MiB)",
    FRESH_PAGES: "(Allocate, exchange, free)",
    KEPT_PAGES: "(The same; pages kept)",
}
COPIED = 262144
LIMITS = {f"memcpy:{COPIED}": "memcpy", f"across:{COPIED}": "process_vm_readv"}
OVER_UCX = (("OMPI_MCA_pml", "ucx"), ("OMPI_MCA_pml_ucx_tls", "any"),
            ("OMPI_MCA_pml_ucx_devices", "any"), ("UCX_TLS", "sm,self"))


def peers() -> list[Stack]:
    hosts = [host for host in installed() if not host.has_standard_abi]
    return [Stack(host.name, host) for host in hosts] + [
        Stack("openmpi+ucx", host, OVER_UCX) for host in hosts if host.name == "openmpi"]


def print_placement(results: Results, placement: Placement, own: Stack,
                    others: list[Stack]) -> None:
    lines = [["microseconds", *(stack.name for stack in others), "Pinion", "best/Pinion"]]
    ratios = []
    for row, label in {**ROWS, **ALLOCATION_ROWS}.items():
        times = [results.time(stack, row, placement) for stack in others]
        own_time = results.time(own, row, placement)
        best = math.nan if any(map(math.isnan, times)) else min(times)
        if row in ROWS:
            ratios.append(best / own_time)
        lines.append([label, *map(figure, times), figure(own_time), figure(best / own_time)])
    hop = results.hop(placement)
    print_table(f"Two ranks, {placement.name}; {own.name}", lines)
    if any(map(math.isnan, ratios)):
        print("Some stacks seldom ran so; more --runs would fill the gaps.")
    else:
        print(f"Without the rows in brackets: geometric mean"
              f" {statistics.geometric_mean(ratios):.2f}, least {min(ratios):.2f}.")
    latency = results.time(own, "pingpong:8", placement) * 1000
    print(f"A bare ping-pong on two cache lines takes {hop:.0f} ns one way;"
          f" Pinion takes {figure(latency / hop)} times that.")
    speeds = [f"{name} {figure(COPIED / 1000 / results.time(own, row, placement))} GB/s"
              for row, name in LIMITS.items()]
    print(f"One core copies 256 KiB by {', '.join(speeds)}.")


def compare_rows(own: Stack, others: list[Stack], runs: int) -> None:
    rows = dict.fromkeys([FRESH_PAGES, *ROWS, *LIMITS, *ALLOCATION_ROWS])
    results = measure([own, *others], list(rows), runs)
    for placement in results.placements():
        print_placement(results, placement, own, others)


def report(runs: int) -> None:
    compare_rows(peers()[0].with_pinion(), peers(), runs)
