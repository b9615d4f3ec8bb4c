"""PINION_HEAP=shared: what moves in one copy, and that the program cannot tell."""

import pytest
from adapters import on_double
from hosts import LIBRARY, ROOT, ranks
from jobs import pinion, program, run
from ways import ALLOCATORS

HEAP = pinion(heap="shared")
PLACED = {**HEAP, "EXPECT_HEAP": 1}
A_MESSAGE = "a_protected_buffer_can_be_sent"
POOL_CASES = ("from_nothing_to_gibibytes", "alignment_hint", "misuse_is_an_error",
              "a_loop_takes_no_new_faults", "from_several_threads", "as_a_window")


def test_the_cases_hold_without_pinion(job, host):
    job(2, {}, program(host, "heap.c")).assert_cases_passed()


def test_the_default_is_private(job, host):
    result = job(2, pinion(), program(host, "heap.c"))
    result.assert_cases_passed()
    assert result.total("bytes_mapped") == 0 < result.total("bytes_sent_shm")


@pytest.mark.parametrize("tunables", ["", "glibc.malloc.hugetlb=1"], ids=["plain", "huge-pages"])
def test_the_program_cannot_tell(job, host, tunables):
    result = job(2, {**PLACED, "GLIBC_TUNABLES": tunables}, program(host, "heap.c"))
    result.assert_cases_passed()
    assert result.total("bytes_mapped") > result.total("bytes_sent_shm") // 2


@pytest.mark.parametrize("source, count", [
    ("messages.c", 2), ("messages.c", 3), ("requests.c", 2), ("datatypes.c", 2), ("threads.c", 2)])
def test_messages(job, host, source, count):
    result = job(count, HEAP, program(host, source))
    result.assert_cases_passed()
    assert result.total("bytes_mapped") > 0


def test_the_pool(job, host):
    result = job(2, HEAP, program(host, "pool.c"), *POOL_CASES)
    result.assert_cases_passed(*POOL_CASES)
    assert result.total("bytes_mapped") > 100 << 20


@pytest.mark.parametrize("count", [2, 3])
def test_collectives(job, host, count):
    cases = "right_data", "the_same_bits_everywhere_and_every_time", "sums_of_columns"
    result = job(count, HEAP, program(host, "collectives.c", f"-I{ROOT}"), *cases)
    result.assert_cases_passed(*cases)
    assert result.total("bytes_mapped") > result.total("bytes_sent_shm") // 4


@pytest.mark.parametrize("with_heap", [0, 1])
def test_one_end_is_enough(host, tmp_path, with_heap):
    command = program(host, "memory.c"), "malloc_keeps_the_pages"
    groups = [ranks(1, HEAP if rank == with_heap else pinion(), *command) for rank in range(2)]
    result = run(host.launch(*groups), tmp_path)
    result.assert_cases_passed()
    assert result.total("bytes_mapped") > 0


@pytest.mark.only_on("mpich")
@pytest.mark.parametrize("allocator", ALLOCATORS.values(), ids=ALLOCATORS)
def test_beside_another_allocator(job, host, allocator):
    binary = program(host, "heap.c")
    result = job(2, {**PLACED, "LD_PRELOAD": f"{LIBRARY}:{allocator}"}, binary)
    result.assert_cases_passed()
    assert result.total("bytes_mapped") > 0

    first = {**HEAP, "LD_PRELOAD": f"{allocator}:{LIBRARY}"}
    job(2, first, binary, A_MESSAGE, "fork_gives_a_snapshot").assert_cases_passed()
    result = job(2, first, program(host, "pool.c"), *POOL_CASES)
    result.assert_cases_passed()
    assert result.total("bytes_mapped") > 0 and "MPI_Alloc_mem only" in result.notes["heap"]


@pytest.mark.only_on("mpich")
@pytest.mark.parametrize("flags, wrapper, cause", [
    (["-fsanitize=address"], ["env", "ASAN_OPTIONS=detect_leaks=0"], "a sanitizer"),
    ([], ["valgrind", "--tool=none", "--quiet", "--log-file=/dev/null"], "Valgrind"),
    ([], ["prlimit", f"--as={8 << 30}"], "ulimit -v"),
], ids=["asan", "valgrind", "ulimit-v"])
def test_it_stands_aside(job, host, flags, wrapper, cause):
    result = job(2, HEAP, *wrapper, program(host, "heap.c", *flags), A_MESSAGE)
    assert result.status == 0 and not result.said() and cause in result.notes["heap"]
    assert result.total("bytes_mapped") == 0 < result.total("bytes_sent_shm")


@pytest.mark.only_on("mpich")
def test_the_programs_allocator_serves_beyond_the_limit_on_files(job, host):
    cases = "calloc_gives_zeros", "realloc_keeps_contents", A_MESSAGE
    result = job(2, PLACED, "prlimit", f"--fsize={32 << 20}", program(host, "heap.c"), *cases)
    result.assert_cases_passed(*cases)
    assert result.total("bytes_mapped") > 0


@pytest.mark.only_on("openmpi")
def test_a_registration_outlasts_free_and_malloc(job, host):
    command = program(host, "memory.c"), "malloc_unmaps_the_pages"
    private, shared = (job(2, on_double(heap=heap, userfaultfd="off"), *command)
                       for heap in ("private", "shared"))
    for result in private, shared:
        result.assert_cases_passed()
    assert shared.total("registrations") <= 4 and private.total("registrations") >= 20


@pytest.mark.only_on("openmpi")
def test_no_registration_outlasts_its_pages(job, host):
    cases = ("realloc_keeps_contents", "fork_gives_a_snapshot", "madvise_drops_contents",
             "a_fixed_mapping_replaces_pages", "mremap_moves_pages")
    result = job(2, {**on_double(heap="shared"), "EXPECT_HEAP": 1}, program(host, "heap.c"), *cases)
    result.assert_cases_passed(*cases)
    assert result.total("cache_hits") > 0 and result.total("invalidations") >= 6
