"""Times Pinion beside its peers, interleaved, and prints the ratios."""

import argparse
from collections.abc import Callable

import bench_applications
import bench_growth
import bench_heap
import bench_imb
import bench_memory
import bench_mixed
import bench_observers
import bench_report
import bench_routes
import bench_rows
import bench_sizes
import bench_stock
from contest import processor
from hosts import installed

PARTS: dict[str, Callable[[int], None]] = {
    "rows": bench_rows.report,
    "heap": bench_heap.report,
    "sizes": bench_sizes.report_sizes,
    "collectives": bench_sizes.report_collectives,
    "threads": bench_sizes.report_threads,
    "crowded": bench_sizes.report_crowded,
    "mixed": bench_mixed.report,
    "routes": bench_routes.report,
    "growth": bench_growth.report,
    "stock": bench_stock.report_benchmarks,
    "imb": bench_imb.report,
    "scaling": bench_applications.report,
    "applications": bench_stock.report_applications,
    "memory": bench_memory.report,
    "observers": bench_observers.report,
    "report": bench_report.report,
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="tools/bench", description=__doc__)
    parser.add_argument("--runs", type=int, default=15, help="of each contestant")
    parser.add_argument("--only", choices=[*PARTS, "ping-pong"], help="one part; ping-pong is rows")
    parser.add_argument("--mpi", choices=[host.name for host in installed()],
                        help="with --only growth: Pinion on this MPI only")
    arguments = parser.parse_args()
    if arguments.runs < 1:
        parser.error("--runs must be at least 1")
    if arguments.mpi and arguments.only != "growth":
        parser.error("--mpi needs --only growth")
    only = "rows" if arguments.only == "ping-pong" else arguments.only
    print(f"{processor()}; medians of {arguments.runs} interleaved runs.")
    if arguments.mpi:
        bench_growth.report(arguments.runs, arguments.mpi)
        return
    for name, report in PARTS.items():
        if only in (None, name):
            report(arguments.runs)


if __name__ == "__main__":
    main()
