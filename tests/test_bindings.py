"""The ways in which a program, or a tool, reaches MPI. test_applications.py has mpi4py."""

import sys

import pytest
from hosts import LIBRARY, ranks
from jobs import PROGRAMS, pinion, program, run


@pytest.mark.parametrize("binding", ["HEADER", "MODULE", "F08"])
def test_fortran(job, host, binding):
    if host.tool("bin/impi_info"):
        pytest.skip("Intel MPI's runtime package has no Fortran headers or modules")
    binary = program(host, "bindings.F90", f"-D{binding}", "-fallow-argument-mismatch", "-w")
    result = job(2, pinion(), binary)
    result.assert_clean()
    assert result.total("bytes_sent_shm") == 2 * 7 * 4


@pytest.mark.parametrize("order", [1, -1], ids=["pinion-first", "profiler-first"])
def test_a_profiler_stacks(job, host, order):
    preloads = [str(LIBRARY), str(program(host, "profiler.c", "-shared", "-fPIC"))][::order]
    result = job(2, {**pinion(), "LD_PRELOAD": ":".join(preloads)}, program(host, "messages.c"),
                 "small_sends_do_not_wait")
    result.assert_cases_passed()
    assert result.out.count("profiler: 3000 sends") == 2
    assert result.total("bytes_sent_shm") == 2 * 3000 * 4


def test_calls_through_the_librarys_handle_bypass_pinion_and_the_statistics_say_so(job, host):
    # The handle of a module gives the definitions of the MPI that it is linked to.
    module = program(host, "messages.c", "-shared", "-fPIC")
    script = f"""import ctypes
mpi = ctypes.CDLL({str(module)!r}, ctypes.RTLD_GLOBAL)
assert mpi.MPI_Init(None, None) == mpi.MPI_Finalize() == 0"""
    result = job(2, pinion(), sys.executable, "-c", script)
    result.assert_clean()
    assert len(result.counters) == 2 and result.total("bytes_sent_shm") == 0
    assert "bypassed (the program called MPI_Init through" in result.notes["MPI_COMM_WORLD"]


def test_an_unknown_abi_gets_its_calls_untouched(tmp_path):
    (tmp_path / "mpi.c").write_text("""
        int MPI_Abi_get_version(int* major, int* minor) { return *minor = 0, *major = 1, 0; }
        int PMPI_Init(void* count, void* words) { return 0; }
        int PMPI_Initialized(int* flag) { return *flag = 1, 0; }
        int PMPI_Bcast(long a, long b, long c, long d, long e) { return a + b + c + d + e; }
        int MPI_Init() __attribute__((alias("PMPI_Init")));
        int MPI_Bcast() __attribute__((alias("PMPI_Bcast")));""")
    (tmp_path / "main.c").write_text("""int MPI_Init(), MPI_Bcast();
        int main() { return MPI_Init(0, 0) + MPI_Bcast(1L, 2L, 3L, 4L, 5L); }""")
    build = "gcc -shared -fPIC mpi.c -o libmpi_abi.so && gcc main.c ./libmpi_abi.so"
    run(["sh", "-c", build], tmp_path).assert_clean()
    result = run(["./a.out"], tmp_path, pinion())
    assert (result.status, result.err) == (15, "")
    assert "does not know the ABI" in result.notes["MPI_COMM_WORLD"]


@pytest.mark.with_tool("bin/mpicc_abi")
def test_libmpi_abi_runs_untouched(host, tmp_path):
    compiler = host.tool("bin/mpicc_abi"), "-cc=gcc", PROGRAMS / "traffic.c", *host.link_flags
    run(compiler, tmp_path).assert_clean()
    result = run(host.launch(ranks(2, pinion(), "./a.out", 1, 2)), tmp_path)
    result.assert_clean()
    assert "digest" in result.out and result.total("bytes_sent_shm") == 0
    assert "does not know the ABI" in result.notes["MPI_COMM_WORLD"]
