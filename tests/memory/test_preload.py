"""The library as a file, and as a guest in programs that know nothing of it."""

import re
import shutil
import sys

import pytest
from hosts import LIBRARY, ROOT, ranks
from jobs import PRELOAD, pinion, plain_program, program, run

HOOKS = {"malloc", "calloc", "realloc", "free", "posix_memalign", "aligned_alloc", "memalign",
         "valloc", "pvalloc", "mmap", "mmap64", "munmap", "mremap", "madvise", "brk", "sbrk",
         "shmat", "__asan_default_options", "cudaFree", "cudaFreeAsync", "cudaFreeAsync_ptsz",
         "cudaFreeHost", "cudaDeviceReset", "cuMemFree_v2", "cuMemFreeAsync", "cuMemFreeAsync_ptsz",
         "cuMemFreeHost", "cuDevicePrimaryCtxReset_v2", "cuCtxDestroy_v2",
         "MPIX_Query_cuda_support", "MPIX_GPU_query_support", "ibv_reg_mr", "ibv_reg_mr_iova",
         "ibv_reg_mr_iova2", "ibv_reg_dmabuf_mr", "ibv_rereg_mr", "ibv_dereg_mr",
         "pinion_prove_witnesses", "dlsym", "dlvsym", "__gmon_start__", "__cxa_finalize",
         "reallocarray", "free_sized", "free_aligned_sized", "malloc_usable_size", "mprotect",
         "malloc_trim", "__register_atfork", "pthread_attr_setstack"}

BUSY_PYTHON = """
import mmap, os, subprocess, threading
blocks = [bytearray(1 << size) for size in range(24)]
region = mmap.mmap(-1, 1 << 20, mmap.MAP_PRIVATE)
region.resize(1 << 22)
region.madvise(mmap.MADV_DONTNEED)
thread = threading.Thread(target=blocks.clear)
thread.start()
thread.join()
print(subprocess.check_output(["echo", "child"]), len(region))
"""


@pytest.mark.parametrize("command", [
    ["bash", "-c", "for i in 1 2; do echo $(seq 30000 | sort -r | head -$i); done; ls /proc/$$/task"
                   " | wc -l; ls /proc/$$/fd; exit 7"],
    [sys.executable, "-c", BUSY_PYTHON],
], ids=["bash", "python"])
def test_a_program_without_mpi_is_unharmed(tmp_path, command):
    alone = run(command, tmp_path)
    assert alone.out and not alone.err
    assert run(command, tmp_path, pinion(log="debug", lanes="nonsense", heap="shared")) == alone
    assert list(tmp_path.iterdir()) == []


def test_the_launcher_may_be_preloaded_too(host, tmp_path):
    result = run(host.launch(ranks(2, {}, program(host, "messages.c"))), tmp_path, pinion())
    result.assert_cases_passed()
    assert result.total("bytes_sent_shm") > 0


def test_an_mpi_that_is_opened_locally_is_found(job, host):
    module = program(host, "messages.c", "-shared", "-fPIC")
    script = f"import ctypes; ctypes.CDLL({str(module)!r}).main(1, (ctypes.c_char_p * 2)(b'x'))"
    result = job(2, pinion(), sys.executable, "-c", script)
    result.assert_cases_passed()
    assert result.total("bytes_sent_shm") > 0 and result.total("bytes_forwarded") == 0


def test_a_serial_stand_in_for_mpi_still_gets_its_calls(tmp_path):
    (tmp_path / "stub.c").write_text("int MPI_Init(int* count, char*** words) { return 5; }")
    (tmp_path / "main.c").write_text("int MPI_Init(); int main() { return MPI_Init(0, 0); }")
    build = "gcc -shared -fPIC stub.c -o libstub.so && gcc main.c ./libstub.so"
    run(["sh", "-c", build], tmp_path).assert_clean()
    assert run(["./a.out"], tmp_path, PRELOAD).status == 5


def test_glibcs_debugging_allocator_still_gets_its_calls(tmp_path):
    # It exports malloc under no default version, so dlsym(RTLD_NEXT) would pass it by.
    (tmp_path / "main.c").write_text("""#include <malloc.h>
        int main() { return malloc_usable_size(malloc(9)); }""")
    run(["gcc", "main.c"], tmp_path).assert_clean()

    def usable_size(preloads):
        return run(["env", "MALLOC_CHECK_=3", f"LD_PRELOAD={preloads}", "./a.out"], tmp_path).status

    if usable_size("libc_malloc_debug.so.0") != 9:
        pytest.skip("this glibc has no libc_malloc_debug.so")
    assert usable_size(f"{LIBRARY}:libc_malloc_debug.so.0") == 9


@pytest.mark.parametrize("compiler, sanitizer", [("gcc", "address"), ("gcc", "thread"),
                                                 ("clang", "address"), ("clang", "thread")])
def test_a_sanitizer_starts_with_pinions_dlsym(tmp_path, compiler, sanitizer):
    binary = plain_program("next_munmap.c", f"-fsanitize={sanitizer}", compiler=compiler)
    alone = run([binary], tmp_path)
    if alone.status != 0:
        pytest.skip("this sanitizer fails on this kernel by itself")
    assert alone.out and run(["env", f"LD_PRELOAD={LIBRARY}", binary], tmp_path) == alone


def test_a_program_with_address_sanitizer_runs(job, host):
    binary = program(host, "messages.c", "-fsanitize=address")
    sanitizer = {"ASAN_OPTIONS": "detect_leaks=0"}
    if host.prefix and job(2, sanitizer, binary, "probes").status != 0:
        pytest.skip("this MPI fails under AddressSanitizer by itself")
    result = job(2, {**pinion(), **sanitizer}, binary)
    result.assert_cases_passed()
    assert result.total("bytes_sent_shm") > 0


def test_early_calls_and_unwrapped_extensions_reach_the_host(job, host):
    binary = program(host, "early_and_unwrapped.c")
    alone, result = job(2, {}, binary), job(2, pinion(), binary)
    result.assert_cases_passed()
    assert result.total("bytes_sent_shm") == 2 and sorted(result.out) == sorted(alone.out)


def test_the_hosts_own_patcher_still_reaches_glibc(job, host):
    binary = program(host, "host_patcher.c")
    ucx = {"OMPI_MCA_pml": "ucx", "OMPI_MCA_pml_ucx_tls": "any", "OMPI_MCA_pml_ucx_devices": "any"}
    if job(1, ucx, binary).out != "patched\n":
        pytest.skip("this MPI does not patch glibc")
    assert job(1, {**ucx, **PRELOAD}, binary).out == "patched\n"


def test_it_needs_only_glibc(tmp_path):
    needed = re.findall(r"NEEDED.*\[(.*)\]", run(["readelf", "-d", LIBRARY], tmp_path).out)
    assert needed and all(re.match(r"lib(c|m|dl|pthread)\.so|ld", name) for name in needed)


def test_it_exports_only_hooks_and_mpi_calls(tmp_path):
    listing = run(["nm", "--dynamic", "--defined-only", LIBRARY], tmp_path).out
    names = set(re.findall(r" [^A] (\w+)", listing))
    calls = {name for name in names if name.startswith("MPI")} - HOOKS
    assert names == HOOKS | calls | {"P" + name for name in calls}
    assert "MPI_Send" in calls and "MPI_Get_version" not in calls


def test_an_installed_tree_works_after_a_move(host, tmp_path):
    assert run([ROOT / "tools/install", "first"], tmp_path).status == 0
    moved = shutil.move(tmp_path / "first", tmp_path / "second")
    assert "PINION_LANES" in run([moved / "bin/pinion", "options"], tmp_path).out
    variables = {**pinion(), "LD_PRELOAD": moved / "lib/libpinion.so"}
    result = run(host.launch(ranks(2, variables, program(host, "requests.c"))), tmp_path)
    result.assert_cases_passed()
    assert result.total("bytes_sent_shm") > 0
