"""The hooks and the registration cache against really pinned pages: io_uring's, at native speed."""

import functools
import os
import re
import shutil
import subprocess

import pytest
from command import PINION
from hosts import BUILT, ROOT
from jobs import PRELOAD, plain_program, run
from ways import ALLOCATORS, NEVER_CACHED, NEVER_STALE, WAYS, allocator_for, plugin

PINNING = str(BUILT / "tests/pinning/libpinning.so")
BROKEN = str(BUILT / "tests/pinning/libpinning_no_invalidation.so")
PROVE_WITNESSES = "--prove-witnesses"  # How `pinion doctor` calls itself under the preload.
ROUNDS = 20  # Of the loops in neighbours.c.

# Each allocator gives pages back at once.
EAGER_PURGE = {"MALLOC_CONF": "dirty_decay_ms:0,muzzy_decay_ms:0", "MIMALLOC_DECOMMIT_DELAY": 0,
               "MIMALLOC_PURGE_DELAY": 0, "TCMALLOC_AGGRESSIVE_DECOMMIT": "t"}

without_userfaultfd = pytest.mark.parametrize("refused", [False, True],
                                              ids=["userfaultfd", "symbols-only"])


@functools.cache
def has_userfaultfd():
    return subprocess.run([plain_program("has_userfaultfd.c")]).returncode == 0


@pytest.fixture
def pinned(tmp_path):
    """Runs a program. Returns its Result, with its counters in `counts`."""

    def run_pinned(source, case, preload=(PINNING,), refused=False, flags=(), wrapper=(),
                   compiler="gcc", seconds=120, **variables):
        if not refused and not has_userfaultfd():
            pytest.skip("this machine refuses userfaultfd")
        binary = plain_program(source, f"-I{ROOT}", "-luring", *flags, compiler=compiler)
        refusal = [plain_program("refuse.c"), "userfaultfd"] if refused else []
        command = [*wrapper, *refusal, "env", f"LD_PRELOAD={':'.join(preload)}", binary, case]
        result = run(command, tmp_path, {**plugin(), **variables}, seconds)
        if result.out.startswith("skipped: "):
            pytest.skip(result.out.removeprefix("skipped: ").strip())
        if "through HMM" in result.out:
            pytest.skip("this machine's GPU rules userfaultfd out")
        assert result.status != 0 or ("userfaultfd off" in result.out) == refused, result.out
        result.counts = {name: int(n) for name, n in re.findall(r"^(\w+)=(\d+)$", result.out, re.M)}
        return result

    return run_pinned


@without_userfaultfd
@pytest.mark.parametrize("way", WAYS)
def test_every_way_is_safe(pinned, way, refused):
    result = pinned("ways_pinned.c", way, [PINNING, *allocator_for(way)], refused)
    result.assert_clean()
    if way in NEVER_CACHED:
        assert result.counts["cache_hits"] == 0
    elif not refused:
        assert result.counts["cache_hits"] > 0 and result.counts["invalidations"] > 0


@pytest.mark.parametrize("way", [way for way in WAYS if way not in NEVER_STALE])
def test_every_way_corrupts_data_without_invalidation(pinned, way):
    assert "failed: sent_current_bytes" in pinned("ways_pinned.c", way,
                                                  [BROKEN, *allocator_for(way)]).err


@without_userfaultfd
@pytest.mark.parametrize("allocator", ALLOCATORS)
def test_an_allocator_that_comes_first_is_safe(pinned, allocator, refused):
    result = pinned("ways_pinned.c", f"{allocator}_purges", [ALLOCATORS[allocator], PINNING],
                    refused)
    result.assert_clean()
    assert "symbol hooks off" in result.out
    assert (result.counts["cache_hits"] == 0) == refused  # With no witness, the cache is off.


def test_without_the_madvise_hook_caching_narrows_to_the_pool(pinned):
    preload = [str(plain_program("raw_madvise.c", "-shared", "-fPIC")), PINNING]
    assert pinned("neighbours.c", "repeat_from_mmap", preload).counts["cache_hits"] == 0
    assert pinned("neighbours.c", "repeat_from_pool", preload).counts["registrations"] == 1


@pytest.mark.parametrize("case, refused, registrations", [
    ("repeat_from_mmap", False, 1),
    ("repeat_from_mmap", True, 2 * ROUNDS),
    ("repeat_from_pool", False, 1),
    ("repeat_from_pool", True, 1),
    ("repeat_from_the_malloc_family", False, 8),
    ("repeat_from_the_malloc_family", True, 8),
])
def test_repeated_transfers_hit(pinned, case, refused, registrations):
    result = pinned("neighbours.c", case, refused=refused)
    result.assert_clean()
    assert result.counts["registrations"] == registrations


@without_userfaultfd
@pytest.mark.parametrize("case", ["part_of_a_region_made_inaccessible", "fork_system_and_exec",
                                  "remap_and_realloc_keep_working", "releases_in_a_signal_handler",
                                  "hooked_calls_on_a_live_block",
                                  "transfers_beside_ceaseless_releases"])
def test_the_program_goes_on_as_usual(pinned, case, refused):
    result = pinned("neighbours.c", case, refused=refused)
    result.assert_clean()
    assert result.counts["registrations"] > 1 and result.counts["registration_failures"] == 0


def test_hooks_fire_before_constructors_and_after_exit(pinned):
    result = pinned("neighbours.c", "releases_after_exit", flags=["-DEARLY"])
    result.assert_clean()
    assert "after exit" in result.out


@without_userfaultfd
@pytest.mark.parametrize("order", [{}, {"PATCH_FIRST": 1}], ids=["pinion-first", "ucx-first"])
def test_another_patcher_keeps_its_events(pinned, order, refused):
    result = pinned("neighbours.c", "beside_another_patcher", refused=refused, **order)
    result.assert_clean()
    assert "symbol hooks proved" in result.out and result.counts["invalidations"] >= ROUNDS - 1


@without_userfaultfd
@pytest.mark.parametrize("compiler", ["gcc", "clang"])
def test_address_sanitizer(pinned, compiler, refused):
    result = pinned("neighbours.c", "allocate_use_free", refused=refused, compiler=compiler,
                    flags=["-fsanitize=address"], wrapper=["setarch", "-R"],
                    ASAN_OPTIONS="quarantine_size_mb=0")
    result.assert_clean()
    assert refused or result.counts["invalidations"] > ROUNDS / 2


@pytest.mark.parametrize("limit, outcome", [(64, "registration_failures"), (8192, "evictions")])
def test_a_locked_memory_limit_means_eviction_or_copying(pinned, limit, outcome):
    wrapper = ["prlimit", f"--memlock={limit << 10}"]
    if os.geteuid() == 0:
        wrapper += ["setpriv", "--bounding-set=-ipc_lock"]
    result = pinned("neighbours.c", "a_gibibyte_of_distinct_buffers", wrapper=wrapper)
    result.assert_clean()
    assert result.counts[outcome] > 400  # Neighbours merge, and are evicted together.


@without_userfaultfd
def test_stress(pinned, refused):
    releases = int(os.environ.get("STRESS_RELEASES", 20000))
    result = pinned("stress.c", releases, refused=refused, seconds=120 + releases // 1000)
    result.assert_clean()
    assert result.counts["invalidations"] > releases / 4


def test_stress_fails_without_invalidation(pinned):
    assert "current_bytes" in pinned("stress.c", 2000, [BROKEN]).err


@pytest.mark.parametrize("order", [1, -1], ids=["pinion-first", "allocator-first"])
@pytest.mark.parametrize("allocator", ALLOCATORS)
def test_stress_with_another_allocator(pinned, allocator, order):
    result = pinned("stress.c", 5000, [PINNING, ALLOCATORS[allocator]][::order], **EAGER_PURGE)
    result.assert_clean()
    assert result.counts["invalidations"] > 500


def test_stress_with_an_allocator_linked_in(pinned):
    result = pinned("stress.c", 5000, flags=["-l:libjemalloc_pic.a", "-lm", "-lstdc++"],
                    **EAGER_PURGE)
    result.assert_clean()
    assert "symbol hooks off" in result.out and result.counts["invalidations"] > 1000


def test_the_witnesses_are_silent_under_valgrind(tmp_path):
    if not shutil.which("valgrind"):
        pytest.skip("needs Valgrind")
    result = run(["valgrind", "--quiet", "--error-exitcode=9", PINION, "doctor", PROVE_WITNESSES],
                 tmp_path, PRELOAD)
    result.assert_clean()
    assert "userfaultfd off (not under Valgrind" in result.out or "through HMM" in result.out


def test_stress_under_thread_sanitizer(pinned, tmp_path):
    library = ROOT / "bazel-tsan-bin/tests/pinning/libpinning.so"
    runtime = run(["gcc", "-print-file-name=libtsan.so"], tmp_path).out.strip()
    result = pinned("stress.c", 3000, [runtime, str(library)], flags=["-fsanitize=thread", "-g"],
                    wrapper=["setarch", "-R"])
    result.assert_clean()
    assert result.counts["invalidations"] > 500
