"""Stock applications give their known answers, with Pinion carrying and stderr as without it.

Each runs with the shared heap too, and those that are quick under PINION_CHECK.
CHECK_APPLICATIONS=1 asks that of all.
"""

import os
import re
import subprocess

import pytest
from applications import CP2K, LAMMPS, cp2k_is_right, hpcc_is_right, lammps_is_right, prepare_hpcc
from jobs import PROGRAMS, pinion

pytestmark = pytest.mark.alone


def run_both_ways(job, is_right, least_bytes, *command, quick=False, finalizes=True):
    results = []
    checked = [pinion(check="on")] if quick or os.environ.get("CHECK_APPLICATIONS") else []
    for variables in {}, *checked, pinion(heap="shared"), pinion():
        results.append(job(2, {**variables, "OMP_NUM_THREADS": 1}, *command))
        assert is_right(results[-1].out), results[-1].out
        assert results[-1].status == 0 or not finalizes, results[-1].out
        assert sorted(results[-1].err.splitlines()) == sorted(results[0].err.splitlines())
    with_heap, result = results[-2:]
    assert with_heap.total("bytes_mapped") >= least_bytes // 8
    assert result.total("bytes_sent_shm") >= least_bytes and result.total("bytes_forwarded") == 0
    return result


@pytest.mark.only_on("openmpi")
def test_cp2k(job):
    assert run_both_ways(job, cp2k_is_right, 1 << 20, *CP2K).total("alloc_mem_calls") > 10000


@pytest.mark.only_on("openmpi")
def test_lammps(job):
    run_both_ways(job, lammps_is_right, 10 << 20, *LAMMPS, quick=True)


@pytest.mark.only_on("openmpi")
def test_hpc_challenge(job, tmp_path):
    prepare_hpcc(tmp_path)
    run_both_ways(job, lambda out: hpcc_is_right(tmp_path), 100 << 20, "hpcc")


@pytest.mark.with_tool("*/osu-micro-benchmarks")
@pytest.mark.parametrize("name, least_bytes", [
    ("pt2pt/osu_latency", 1 << 20), ("pt2pt/osu_bibw", 1 << 20), ("pt2pt/osu_latency_mt", 1 << 20),
    ("pt2pt/persistent/osu_bw_persistent", 1 << 20), ("collective/osu_allreduce", 0),
    ("collective/osu_ialltoallw", 0),
])
def test_osu_with_validation(job, host, name, least_bytes):
    def is_right(out):
        return len(re.findall(r"Pass$", out, re.M)) >= 5 and "Fail" not in out

    binary = host.tool("*/osu-micro-benchmarks") / "mpi" / name
    threads = ["-t", "2:2"] if name.endswith("_mt") else []
    # The threaded one ends without MPI_Finalize, so the launcher may kill its slower rank.
    run_both_ways(job, is_right, least_bytes, binary, "-c", "-m", "4096:262144", "-i", 5, "-x", 1,
                  *threads, finalizes=not threads)


@pytest.mark.with_tool("bin/IMB-MPI1")
def test_intel_mpi_benchmarks(job, host):
    run_both_ways(job, lambda out: "All processes entering MPI_Finalize" in out, 1 << 20,
                  host.tool("bin/IMB-MPI1"), "-iter", 10, "-msglog", "18", "PingPong", "Exchange")


def test_mpi4py(job, host):
    python = host.tool("bin/python") or ("/usr/bin/python3" if host.name == "openmpi" else None)
    if not python or subprocess.run([python, "-c", "import mpi4py"]).returncode != 0:
        pytest.skip("no mpi4py is built for this MPI")
    script = PROGRAMS / "mpi4py_program.py"
    run_both_ways(job, lambda out: out.startswith("total 1251558008 on"), 1 << 20, python, script,
                  quick=True)
