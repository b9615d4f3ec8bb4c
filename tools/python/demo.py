"""Stock NetPIPE without and with Pinion. tools/demo runs this."""

import os
import shlex
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from hosts import GUEST, LIBRARY, ROOT, Host, installed, ranks, read_counters

SIZES = (8, 1024, 16384, 262144, 1048576)
RUNS = 5

# Every large buffer is mapped anew at the same address, which a stale registration gets wrong.
CHURN: dict[str, object] = {"MALLOC_MMAP_THRESHOLD_": 65536}
CHURN_ARGUMENTS = ("-i", "-p", "3", "-n", "2", "-l", "131072", "-u", "524288")


def run(command: list[str], folder: Path) -> str:
    done = subprocess.run(command, cwd=folder, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE,
                          stderr=subprocess.STDOUT, text=True,
                          env={**os.environ, "RDMA_GUEST_OUT": str(folder)})
    if done.returncode != 0 or "Integrity check failed" in done.stdout:
        raise SystemExit(f"{done.stdout}\nThis failed: {shlex.join(command)}")
    return done.stdout


def total(stats: Path, counter: str) -> int:
    return sum(rank[counter] for rank in read_counters(stats))


def one_way_microseconds(host: Host, variables: dict[str, object], size: int,
                         folder: Path) -> float:
    arguments = ("-p", 0, "-l", size, "-u", size, "-n", 50_000_000 // (size + 5000), "-o", "times")
    run(host.launch(ranks(2, variables, host.netpipe, *arguments), bind=True), folder)
    return float((folder / "times").read_text().split()[2]) * 1e6


def show_shared_memory(host: Host, folder: Path) -> None:
    pinion: dict[str, object] = {"LD_PRELOAD": LIBRARY, "PINION_STATS": folder}
    print(f"\n{host.netpipe}, microseconds one way; medians of {RUNS} runs in turns")
    print(f"{'bytes':>10}{host.name:>12}{'with Pinion':>14}{'speed-up':>10}")
    for size in SIZES:
        runs = [(one_way_microseconds(host, {}, size, folder),
                 one_way_microseconds(host, pinion, size, folder)) for _ in range(RUNS)]
        alone, preloaded = (statistics.median(times) for times in zip(*runs))
        print(f"{size:>10}{alone:>12.2f}{preloaded:>14.2f}{alone / preloaded:>10.2f}", flush=True)
    output = run(host.launch(ranks(2, pinion, host.netpipe, "-i", "-p", 3, "-n", 5)), folder)
    print(f"With Pinion, {output.count('Integrity check passed')} integrity checks passed; it "
          f"carried {total(folder, 'bytes_sent_shm'):,} bytes and forwarded "
          f"{total(folder, 'bytes_forwarded'):,}.")


def show_rdma(host: Host, folder: Path) -> None:
    print(f"\n{host.netpipe} in a guest with Soft-RoCE: emulated, so counts and no times",
          flush=True)
    pinion = {"LD_PRELOAD": LIBRARY, "PINION_STATS": folder, "PINION_LANES": "verbs"}
    packets = "cat /sys/class/infiniband/rxe0/ports/1/hw_counters/sent_pkts"
    # The MPI's own traffic stays off the device, so that the packets are Pinion's.
    script = "set -e; export UCX_TLS=sm,self OMPI_MCA_pml=ob1 OMPI_MCA_btl=self,vader"
    for name, variables in (("alone", CHURN), ("pinion", {**CHURN, **pinion})):
        job = host.launch(ranks(2, variables, host.netpipe, *CHURN_ARGUMENTS))
        script += f"\n{shlex.join(job)} 2>&1 | tee {name}.log; {packets} >{name}.packets"
    run([str(GUEST), script], folder)
    for name, label in (("alone", "Alone, on shared memory"), ("pinion", "With Pinion, on verbs")):
        passed = (folder / f"{name}.log").read_text().count("Integrity check passed")
        print(f"{label}: {passed} integrity checks passed; the kernel counted "
              f"{int((folder / f'{name}.packets').read_text()):,} packets.")
    print(f"Pinion carried {total(folder, 'bytes_sent_verbs'):,} bytes, with "
          f"{total(folder, 'registrations')} registrations, {total(folder, 'cache_hits')} cache "
          f"hits and {total(folder, 'invalidations')} invalidations.")


def main() -> None:
    show = show_rdma if sys.argv[1:] == ["--rdma"] else show_shared_memory
    hosts = [host for host in installed() if host.netpipe]
    if not hosts:
        raise SystemExit("the demo needs Debian's MPIs and NetPIPE; try tools/bench")
    for host in hosts:
        with tempfile.TemporaryDirectory() as folder:
            show(host, Path(folder))
    command = shlex.quote(str(ROOT / "bazel-bin/tools/pinion/pinion"))
    print(f"\nOn your own job: {command} run -- mpirun -n 2 ./your_program")


if __name__ == "__main__":
    main()
