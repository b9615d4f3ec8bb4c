"""Runs tools/benchmarks/memory.cc under the preload, and compares its rows."""

import json
import subprocess

from hosts import LIBRARY, ROOT

# A label, Pinion's row, and the row that it is compared with.
COMPARISONS = [
    ("cache get and put, 1 region", "pinion_cache/1", "ucx_cache/1", "UCX"),
    ("cache get and put, 10,000 regions", "pinion_cache/10000", "ucx_cache/10000", "UCX"),
    ("malloc and free of 64 B", "hooked_malloc/threads:1", "glibc_malloc/threads:1", "glibc"),
    ("the same on two threads", "hooked_malloc/threads:2", "glibc_malloc/threads:2", "glibc"),
    ("Alloc_mem and Free_mem of 64 B", "alloc_mem/64", "glibc_malloc/threads:1", "glibc, 64 B"),
    ("the same of 1 MiB", "alloc_mem/1048576", "glibc_malloc/threads:1", "glibc, 64 B"),
]

# A label, and the rows with and without a trace.
TRACING = [
    ("a registration, less the pinning", "traced_registration", "registration"),
    ("cache get and put, 1 region", "traced_cache/1", "pinion_cache/1"),
]


def report(runs: int) -> None:
    runs *= 10  # Many short ones, since a shared core changes its speed from moment to moment.
    output = subprocess.run(
        ["env", f"LD_PRELOAD={LIBRARY}", str(ROOT / "bazel-bin/tools/benchmarks/memory"),
         "--benchmark_format=json", "--benchmark_enable_random_interleaving=true",
         f"--benchmark_repetitions={runs}", "--benchmark_min_time=0.003"],
        check=True, stdout=subprocess.PIPE).stdout
    times = {row["run_name"]: float(row["cpu_time"]) for row in json.loads(output)["benchmarks"]
             if row.get("aggregate_name") == "median"}
    print(f"\nMemory, nanoseconds; medians of {runs} interleaved runs.")
    print(f"{'':<36}{'Pinion':>8}{'other':>8}{'ratio':>8}")
    for label, own, other, name in COMPARISONS:
        print(f"{label:<36}{times[own]:>8.1f}{times[other]:>8.1f}"
              f"{times[own] / times[other]:>8.2f}   {name}")
    guard = f"{times['kernel_guard']:>8.1f}" if "kernel_guard" in times else "no userfaultfd"
    print(f"{'kernel guard, before each get':<36}{guard}")

    print(f"\n{'PINION_TRACE':<36}{'on':>8}{'off':>8}{'added':>8}")
    for label, on, off in TRACING:
        print(f"{label:<36}{times[on]:>8.1f}{times[off]:>8.1f}{times[on] - times[off]:>8.1f}")
    print(f"{'noting a known buffer, in each call':<36}{times['traced_posting']:>8.1f}")
