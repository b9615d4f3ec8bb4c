"""Ping-pong on each MPI, without and with Pinion."""

import platform
import statistics
import subprocess
import tempfile
from collections import defaultdict
from pathlib import Path

from hosts import LIBRARY, ROOT, Host, installed, ranks, read_counters

SOURCES = ROOT / "tools/benchmarks"
ROWS = {
    "8": "8 B",
    "1024": "1 KiB",
    "16384": "16 KiB",
    "262144": "256 KiB",
    "1048576": "1 MiB",
    "4194304": "4 MiB",
    "16384t": "16 KiB, touched",
    "1048576t": "1 MiB, touched",
}

Times = dict[str, float]


def output_of(*command: str) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, stdin=subprocess.DEVNULL,
                          text=True, timeout=300).stdout


def measure(host: Host, program: Path, with_pinion: bool) -> Times:
    with tempfile.TemporaryDirectory() as stats:
        variables = {"LD_PRELOAD": LIBRARY, "PINION_STATS": stats} if with_pinion else {}
        lines = output_of(*host.launch(ranks(2, variables, program, *ROWS), bind=True))
        carried = sum(rank["bytes_sent_shm"] for rank in read_counters(Path(stats)))
    if with_pinion and carried == 0:
        raise SystemExit(f"Pinion carried nothing on {host.name}")
    return {row: float(time) for row, time in map(str.split, lines.splitlines())}


def print_table(host: Host, pairs: list[tuple[Times, Times]]) -> None:
    print(f"\n{host.name:<18}{'alone':>10}{'Pinion':>10}{'speed-up':>10}   range")
    for row, label in ROWS.items():
        ratios = [alone[row] / pinion[row] for alone, pinion in pairs]
        alone_time = statistics.median(alone[row] for alone, _ in pairs)
        pinion_time = statistics.median(pinion[row] for _, pinion in pairs)
        print(f"{label:<18}{alone_time:>10.2f}{pinion_time:>10.2f}"
              f"{statistics.median(ratios):>10.2f}   {min(ratios):.2f} to {max(ratios):.2f}")


def processor() -> str:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    names = [line.partition(": ")[2] for line in lines if line.startswith("model name")]
    return names[0] if names else platform.machine()


def report(runs: int) -> None:
    pairs: dict[Host, list[tuple[Times, Times]]] = defaultdict(list)
    hops = []
    with tempfile.TemporaryDirectory() as folder:
        hop = f"{folder}/hop"
        output_of("gcc", "-O2", "-pthread", str(SOURCES / "cache_line_hop.c"), "-o", hop)
        programs = {host: host.compile(SOURCES / "ping_pong.c", Path(folder, str(index)), "-O3")
                    for index, host in enumerate(installed())}
        for run in range(runs):
            for host, program in programs.items():
                hops.append(int(output_of(hop)))
                order = (False, True) if run % 2 else (True, False)
                times = {pinion: measure(host, program, pinion) for pinion in order}
                pairs[host].append((times[False], times[True]))

    print(f"Ping-pong between two ranks, microseconds one way; medians of {runs} interleaved runs.")
    print("Touched: the payload is written before each send and read after each receive.")
    print(f"{processor()}; a cache line crossed between the cores in {min(hops)} to {max(hops)} ns,"
          f" median {statistics.median(hops):.0f}.")
    for host, results in pairs.items():
        print_table(host, results)
