"""The ways in which a program, or a tool, reaches MPI. test_applications.py has mpi4py."""

import os
import re
import sys

import pytest
from hosts import LIBRARY, installed
from jobs import PROGRAMS, pinion, plain_program, program, run

SHARED = "-shared", "-fPIC"


@pytest.mark.parametrize("binding", ["HEADER", "MODULE", "F08"])
def test_fortran(job, host, binding):
    if host.tool("bin/impi_info"):
        pytest.skip("Intel MPI's runtime package has no Fortran headers or modules")
    if host.has_standard_abi:
        pytest.skip("MPICH has no Fortran bindings for the standard ABI")
    binary = program(host, "bindings.F90", f"-D{binding}", "-fallow-argument-mismatch", "-w")
    result = job(2, pinion(), binary)
    result.assert_clean()
    assert result.total("bytes_sent_shm") == 2 * (7 + 3) * 4  # Messages, and reductions.


@pytest.mark.only_on("mpich5")
def test_julia_however_it_names_a_function(job, host):
    if "JULIA" not in os.environ:
        pytest.skip("it needs the Julia that tools/matrix installs")
    result = job(2, pinion(), os.environ["JULIA"], PROGRAMS / "ring.jl",
                 host.prefix / "lib/libmpi.so.12")
    result.assert_cases_passed("ring")
    assert (result.total("bytes_sent_shm"), result.total("bytes_forwarded")) == (2 * 3 * 1000, 0)


@pytest.mark.parametrize("order", [1, -1], ids=["pinion-first", "profiler-first"])
def test_a_profiler_stacks(job, host, order):
    preloads = [str(LIBRARY), str(program(host, "profiler.c", "-shared", "-fPIC"))][::order]
    result = job(2, {**pinion(), "LD_PRELOAD": ":".join(preloads)}, program(host, "messages.c"),
                 "small_sends_do_not_wait")
    result.assert_cases_passed()
    assert result.out.count("profiler: 3000 sends") == 2
    assert result.total("bytes_sent_shm") == 2 * 3000 * 4


@pytest.mark.parametrize("order, place, name", [
    (1, "RTLD_NEXT", "MPI_Send"), (1, "RTLD_NEXT", "PMPI_Send"), (1, "mpi_handle()", "MPI_Send"),
    (-1, "mpi_handle()", "PMPI_Send")])
def test_a_profiler_looks_the_next_definition_up(job, host, order, place, name):
    tool = program(host, "profiler.c", *SHARED, f"-DFIND_IN={place}", f'-DFIND_NAME="{name}"')
    preloads = ":".join([str(LIBRARY), str(tool)][::order])
    result = job(2, {**pinion(), "LD_PRELOAD": preloads}, program(host, "messages.c"),
                 "small_sends_do_not_wait")
    result.assert_cases_passed()
    assert result.out.count("profiler: 3000 sends") == 2
    assert result.total("bytes_sent_shm") == 2 * 3000 * 4


@pytest.mark.parametrize("reach", ["handle", "deep-lazy", "deep-now"])
def test_calls_that_the_loader_leads_to_the_host_are_carried(job, host, reach):
    if reach != "handle":
        reach = program(host, "mpi_module.c", *SHARED, f"-Wl,-z,relro,-z,{reach[5:]}")
    result = job(2, {**pinion(), "REACH": reach}, program(host, "by_handle.c"))
    result.assert_cases_passed()
    assert result.total("bytes_sent_shm") >= 5 * 100 and result.total("bytes_forwarded") == 0


def python(job, script, variables=None):
    result = job(2, variables or pinion(), sys.executable, "-c",
                 f"import os\nfrom ctypes import CDLL\n{script}")
    result.assert_clean()
    return result


def test_an_interpreter_starts_mpi_through_its_handle(job, host):
    # The handle of a module gives the definitions of the MPI that it is linked to.
    result = python(job, f"""mpi = CDLL({str(program(host, "mpi_module.c", *SHARED))!r})
assert mpi.MPI_Init(None, None) == 0 and mpi.pass_round() >= 100 and mpi.MPI_Finalize() == 0""")
    assert result.total("bytes_sent_shm") == 2 * 4


@pytest.mark.parametrize("flags", [(), ("-DPROFILED",)], ids=["plain", "with-pmpi"])
def test_serial_stand_ins_beside_the_real_mpi(job, host, flags):
    def serial(number):
        stand_in = plain_program("mock_mpi.c", *SHARED, f"-DID={number}", *flags)
        return repr(str(plain_program("mock_mpi_user.c", *SHARED, "-DCONSTRUCTOR", stand_in)))

    # Open MPI's MPI_Init may make it global, and it then takes the place of later stand-ins.
    late_flags = os.RTLD_DEEPBIND if host.is_open_mpi else 0
    result = python(job, f"""early = CDLL({serial(10)})
real = CDLL({str(program(host, "mpi_module.c", *SHARED))!r})
assert real.pass_round() >= 100 and early.tail_call() == 10
late = CDLL({serial(20)}, {late_flags})
assert (late.tail_call(), early.tail_call()) == (20, 10)
assert real.pass_round() >= 100 and real.finish() == 0""")
    assert result.total("bytes_sent_shm") == 2 * 2 * 4
    assert sorted(re.findall(r"constructor (\d+)", result.out)) == ["10", "10", "20", "20"]


@pytest.mark.only_on("mpich")
def test_two_real_mpis_in_one_process(job, host):
    others = [each for each in installed() if each.name == "openmpi"]
    if not others:
        pytest.skip("it needs Debian's Open MPI too")
    launched, other = (repr(str(program(each, "mpi_module.c", *SHARED)))
                       for each in (host, *others))
    # Open MPI starts as a job of one rank in each process.
    result = python(job, f"""first, second = CDLL({launched}), CDLL({other})
assert second.pass_round() == 100 and first.pass_round() == 101 - int(os.environ["PMI_RANK"])
assert second.finish() == first.finish() == 0""", {**pinion(), "OMPI_MCA_btl": "self",
                                                   "OMPI_MCA_ess_singleton_isolated": 1})
    assert result.total("bytes_sent_shm") == 2 * 4

    result = python(job, f"""unused, second = CDLL({other}), CDLL({launched})
assert second.pass_round() == 101 - int(os.environ["PMI_RANK"]) and second.finish() == 0""")
    assert result.total("bytes_sent_shm") == 0
    assert "is a second MPI" in result.notes["MPI_COMM_WORLD"]


@pytest.mark.parametrize("version, mark, cause", [
    (1, "none", "behind which Pinion knows only MPICH"),
    (1, "ompi_mpi_comm_world", "behind which Pinion knows only MPICH"),
    (2, "MPII_Comm_get_attr", "does not know the ABI")])
def test_an_unknown_abi_gets_its_calls_untouched(tmp_path, version, mark, cause):
    (tmp_path / "mpi.c").write_text(f"enum {{ VERSION = {version} }}; int {mark};" + """
        int MPI_Abi_get_version(int* major, int* minor) { return *minor = 0, *major = VERSION, 0; }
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
    assert cause in result.notes["MPI_COMM_WORLD"]
