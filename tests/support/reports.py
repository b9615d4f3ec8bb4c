"""Runs `pinion report`, and makes up files for it as format 1 of each kind lays them out."""

import json
import subprocess

import trace_file as layout
from hosts import BUILT

COMMAND = BUILT / "tools/pinion/pinion"
MIB = 1 << 20
BIAS = 1 << 40


def report(*arguments, **settings):
    """It fails on output that is not UTF-8."""
    settings = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **settings}
    return subprocess.run([COMMAND, "report", *map(str, arguments)], encoding="utf-8", timeout=60,
                          **settings)


def findings(*arguments):
    done = report(*arguments, "--json")
    assert done.returncode == 0, done.stderr
    found = json.loads(done.stdout)
    assert done.stderr.splitlines() == [f"pinion: {problem}" for problem in found["problems"]]
    return found


def kinds_of_advice(found):
    return [advice["kind"] for advice in found["advice"]]


def churn(rounds=10, stack=1):
    """Each round takes 3 us, and pins 1 MiB from MPI_Alloc_mem."""
    return b"".join(
        layout.event(layout.REGISTER, layout.ALLOC_MEM, 10_000 * step, 2000, MIB, MIB, 1, stack) +
        layout.event(layout.DEREGISTER, layout.FREE_MEM, 10_000 * step + 5000, 1000, MIB, MIB)
        for step in range(rounds))


def made_up_trace(job=1, rank=0, ranks=1, start_ns=0, before=b"", addresses=(0x1234,), rounds=10):
    return b"".join([layout.header(job, rank, ranks, start_ns), layout.name(1, b"MPI_Alloc_mem"),
                     before, layout.stack(1, addresses), churn(rounds), layout.end(100_000)])


def write_trace(folder, content, job=1, rank=0):
    path = folder / f"trace.{rank}.{job:016x}.pinion"
    path.write_bytes(content)
    return path


def write_statistics(folder, rank=0, ranks=1, setup=None, job=None, **counters):
    members = {"format": 1, "rank": rank, "ranks": ranks, "counters": counters,
               "setup": {"MPI_COMM_WORLD": "carried", **(setup or {})}}
    path = folder / f"stats.{rank}.json"
    path.write_text(json.dumps(members if job is None else {**members, "job": f"{job:016x}"}))
    return path
