"""The cache end to end, through MPI over Soft-RoCE, by what the guest's kernel counts."""

import re
import sys

import pytest
from guest import Guest, verbs
from hosts import LIBRARY, installed, ranks
from jobs import NO_INVALIDATION, plain_program, program
from ways import ALLOCATORS, WAYS, allocator_for, plugin

ROUNDS = 10  # Of the loops in memory.c.
LANE_PINS = 5  # The lane's own buffers.
GLIBC_WAYS = [way for way in WAYS if not allocator_for(way)]

# Options, the case of memory.c, and the registrations of both ranks. A buffer that is cached takes
# three: one where it is first sent from, and two where it is first received into, since the peer
# may read it only once it has been sent.
COUNTED = {
    "lazy": ({}, "malloc_keeps_the_pages", 3),
    "free": ({"dereg": "free"}, "malloc_keeps_the_pages", 3 * ROUNDS),
    "eager": ({"dereg": "eager"}, "malloc_keeps_the_pages", 8 * ROUNDS),
    "pool": ({}, "alloc_mem_loop", 3),
    "pool_and_free": ({"dereg": "free"}, "alloc_mem_loop", 3 * ROUNDS),
    "register": ({"alloc_mem": "register"}, "alloc_mem_loop", 4 * ROUNDS),
    "host_and_free": ({"alloc_mem": "host", "dereg": "free"}, "alloc_mem_loop", 3 * ROUNDS),
    "two_buffers": ({}, "reused_buffers", 6),
    "one_region": ({"cache_max_regions": 1}, "reused_buffers", 6 * ROUNDS),
    "room_for_one": ({"cache_max_bytes": "300K"}, "reused_buffers", 6 * ROUNDS),
    "room_for_none": ({"cache_max_bytes": "64K"}, "reused_buffers", 0),
}


def jobs_for(host):
    memory = program(host, "memory.c")
    ways = program(host, "ways_mpi.c", "-luring")
    refusal = plain_program("refuse.c"), "userfaultfd"
    limited = "prlimit", f"--memlock={8 << 20}", "setpriv", "--bounding-set=-ipc_lock"
    module = program(host, "memory.c", "-shared", "-fPIC")
    opened_locally = f"import ctypes; ctypes.CDLL({str(module)!r}).main(" \
                     "2, (ctypes.c_char_p * 3)(b'x', b'malloc_unmaps_the_pages'))"
    groups = {
        "ways": ranks(2, {**verbs(), **plugin()}, ways, *GLIBC_WAYS),
        "ways_by_symbols": ranks(2, {**verbs(), **plugin()}, *refusal, ways, *GLIBC_WAYS),
        "ways_broken": ranks(2, {**verbs(), **NO_INVALIDATION}, ways, "munmap_by_syscall"),
        "hits_checked": ranks(2, verbs(check="on"), memory, "reused_buffers"),
        "ways_mended": ranks(2, {**verbs(check="on"), **NO_INVALIDATION}, ways,
                             "munmap_by_syscall"),
        "limited": ranks(2, verbs(), *limited, memory, "many_distinct_buffers"),
        "opened_locally": ranks(2, verbs(), sys.executable, "-c", opened_locally),
    }
    for name, library in ALLOCATORS.items():
        variables = {**verbs(), "LD_PRELOAD": f"{LIBRARY}:{library}"}
        groups[name] = ranks(2, variables, ways, f"{name}_purges")
    for name, (options, case, _) in COUNTED.items():
        groups[name] = ranks(2, verbs(**options), memory, case)
    return {name: host.launch(group) for name, group in groups.items()}


# Open MPI, because under Debian's MPICH the patch that UCX puts on mremap breaks two of the ways.
@pytest.fixture(scope="module")
def guest(tmp_path_factory):
    hosts = [host for host in installed() if host.name == "openmpi"]
    if not hosts:
        pytest.skip("needs Debian's Open MPI")
    return Guest(jobs_for(hosts[0]), tmp_path_factory.mktemp("guest"))


@pytest.mark.parametrize("way", WAYS)
def test_every_way_is_safe(guest, way):
    for job in [way.removesuffix("_purges")] if allocator_for(way) else ["ways", "ways_by_symbols"]:
        result = guest[job]
        assert f"ok {way}\n" in result.out, result.err
        assert result.total("bytes_sent_verbs") > 0 and result.total("invalidations") > 0
        if re.search(f"skipped: .*\nok {way}\n", result.out):
            pytest.skip("the guest's kernel lacks it")


def test_a_way_corrupts_data_without_invalidation(guest):
    assert "failed: holds(" in guest["ways_broken"].err


def test_the_checks_see_frames_change_that_no_hook_saw(guest):
    guest["hits_checked"].assert_cases_passed()
    assert guest["hits_checked"].total("cache_hits") > ROUNDS
    assert guest["ways_mended"].status == 0 and "has moved" in guest["ways_mended"].said()[0]


@pytest.mark.parametrize("name", COUNTED)
def test_registrations_as_the_kernel_counts_them(guest, name):
    expected = COUNTED[name][2]
    guest[name].assert_cases_passed()
    assert guest[name].pins == 2 * LANE_PINS + expected
    assert guest[name].total("registrations") == expected


def test_what_cannot_be_pinned_is_copied(guest):
    result = guest["room_for_none"]
    assert result.total("bytes_streamed") == result.total("bytes_sent_verbs") > 0


def test_an_ordinary_users_limit_means_eviction(guest):
    guest["limited"].assert_cases_passed()
    assert guest["limited"].total("evictions") > 10
    assert guest["limited"].total("bytes_streamed") == 0


def test_an_mpi_that_is_opened_locally_has_the_cache(guest):
    result = guest["opened_locally"]
    result.assert_cases_passed()
    assert result.total("cache_hits") == 5 * ROUNDS
    assert result.total("invalidations") >= 2 * (ROUNDS - 1)
