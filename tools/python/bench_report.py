"""Times `pinion report` on made-up traces of a million and of ten million events."""

import json
import random
import re
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

import trace_file
from hosts import BUILT, LIBRARY, output_of

COMMAND = BUILT / "tools/pinion/pinion"
EVENTS = 1_000_000, 10_000_000
RANKS = 4
STACKS = 2000
FRAMES = 24
LIVE = 10_000  # The regions that a rank holds.
MOST_RUNS = 5  # The longer report takes seconds.


def prologue(draw: random.Random) -> bytes:
    """Stacks through Pinion's own library, which stands for a program with debug information."""
    bias = 1 << 40
    [build_id] = re.findall(r"Build ID: (\w+)", output_of("readelf", "-n", LIBRARY))
    returns = [bias + int(start, 16) + int(size, 16) // 2 for start, size in
               re.findall(r"^(\w+) (\w+) [tT] ", output_of("nm", "-S", LIBRARY), re.M)]
    return b"".join([trace_file.module(bytes(LIBRARY), bytes.fromhex(build_id), bias, 1 << 30),
                     trace_file.name(1, b"MPI_Isend"),
                     *(trace_file.stack(number + 1, draw.choices(returns, k=FRAMES))
                       for number in range(STACKS))])


def write_traces(folder: Path, events: int) -> None:
    """Each rank cycles through more buffers than its cache holds, from stacks drawn at random."""
    draw = random.Random(1)
    start = prologue(draw)
    pairs = events // RANKS // 2
    body = bytearray()
    for step in range(pairs + LIVE):
        for action, reason, index in ((trace_file.DEREGISTER, trace_file.EVICTION, step - LIVE),
                                      (trace_file.REGISTER, trace_file.FIRST_USE, step)):
            if 0 <= index < pairs:
                body += trace_file.event(action, reason, step * 50_000, 20_000,
                                         (1 + index % (2 * LIVE)) << 20, 1 << 20,
                                         1, draw.randint(1, STACKS))
    for rank in range(RANKS):
        with open(folder / f"trace.{rank}.{1:016x}.pinion", "wb") as file:
            file.writelines([trace_file.header(1, rank, RANKS), start, body,
                             trace_file.end((pairs + LIVE) * 50_000)])


def measure(folder: Path) -> tuple[float, float]:
    """Seconds and peak MiB. A child of Python's would inherit its peak, so `time` is the parent."""
    before = time.perf_counter()
    done = subprocess.run(["time", "--format=%M", str(COMMAND), "report", str(folder)], check=True,
                          stdout=subprocess.DEVNULL, stderr=subprocess.PIPE)
    return time.perf_counter() - before, int(done.stderr) / 1024


def report(runs: int) -> None:
    runs = min(runs, MOST_RUNS)
    print(f"\npinion report on {RANKS} ranks with {STACKS:,} stacks of {FRAMES} frames; "
          f"medians of {runs} runs.")
    print(f"{'events':>12}{'seconds':>10}{'ns each':>10}{'peak MiB':>10}")
    for events in EVENTS:
        with tempfile.TemporaryDirectory(prefix="pinion-bench-") as name:
            write_traces(Path(name), events)
            read = json.loads(output_of(COMMAND, "report", name, "--json"))["traces"]
            if sum(trace["events"] for trace in read) != events:
                raise SystemExit("pinion report did not read every event")
            samples = [measure(Path(name)) for _ in range(runs)]
        seconds = statistics.median(sample[0] for sample in samples)
        peak = statistics.median(sample[1] for sample in samples)
        print(f"{events:>12,}{seconds:>10.2f}{seconds / events * 1e9:>10.0f}{peak:>10.0f}")
