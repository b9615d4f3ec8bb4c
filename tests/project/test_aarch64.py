"""A cross build for aarch64, in an emulated guest whose pages are larger than 4 KiB.

AARCH64_SYSTEM is what tools/guest/prepare-aarch64 prints.
"""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from diagnoses import Diagnosis
from guest import Guest, verbs
from hosts import ROOT, output_of, ranks
from jobs import pinion, plain_program, run
from ways import NEVER_CACHED, NEVER_STALE, WAYS, allocator_for

SYSTEM = os.environ.get("AARCH64_SYSTEM")
pytestmark = [pytest.mark.skipif(not SYSTEM, reason="it is slow; tools/matrix runs it"),
              pytest.mark.alone]

BAZEL = os.environ.get("BAZEL", "bazel")
COMPILER = f"{SYSTEM}/bin/gcc"
PAGE_SIZE = 16 << 10
PRODUCT = "//:libpinion.so", "//tools/pinion:pinion"
PINNING = "//tests/pinning:libpinning.so", "//tests/pinning:libpinning_no_invalidation.so"
# Programs and their cases; none means all.
ON_SHARED_MEMORY = {
    "messages": [], "requests": [], "datatypes": [], "threads": [],
    "collectives": ["right_data", "the_same_bits_everywhere_and_every_time",
                    "a_barrier_waits_for_every_rank", "communicators_take_turns_with_the_flags",
                    "a_late_reader_gets_every_broadcast", "sums_of_columns",
                    "every_type_and_operation"]}


def cross_built(*labels):
    subprocess.run([BAZEL, "build", "--noshow_progress", f"--repo_env=CC={COMPILER}",
                    "--platform_suffix=aarch64", "--symlink_prefix=bazel-aarch64-", *labels],
                   cwd=ROOT, check=True)
    return [ROOT / "bazel-aarch64-bin" / label.replace(":", "/").lstrip("/") for label in labels]


def compiled(source, *flags):
    return plain_program(source, f"-I{ROOT}", *flags, compiler=COMPILER)


def copied(folder, *files):
    """The guest sees only its folder. The command looks for the library in ../lib."""
    (folder / "lib").mkdir(exist_ok=True)
    return [shutil.copy(file, folder / "lib") for file in files]


@pytest.fixture(scope="module")
def unit_tests():
    tests = cross_built(*output_of(BAZEL, "query", "kind(cc_test, //... - //tests/...)").split())
    assert len({test.name for test in tests}) == len(tests) > 0
    return tests


def assert_all_passed(results):
    failed = [result.out + result.err for result in results
              if result.status != 0 or "[  PASSED  ]" not in result.out]
    assert not failed, "\n".join(failed)


def test_unit_tests(unit_tests, tmp_path):
    jobs = {Path(test).name: [test] for test in copied(tmp_path, *unit_tests)}
    assert_all_passed(Guest(jobs, tmp_path, aarch64=SYSTEM).values())


def test_unit_tests_that_are_told_of_64_kib_pages(unit_tests, tmp_path):
    """QEMU reports that size and aligns mappings to it. The kernel below is this machine's."""
    emulator = ["qemu-aarch64", "-p", 64 << 10, "-L", f"{SYSTEM}/root"]
    told = run([*emulator, "-E", "LD_SHOW_AUXV=1", f"{SYSTEM}/root/bin/true"], tmp_path).out
    assert re.search(r"AT_PAGESZ: +65536", told)
    assert_all_passed(run([*emulator, test], tmp_path) for test in unit_tests)


@pytest.fixture(scope="module")
def ways(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ways")
    sound, broken, program, refuse, plugin = copied(
        folder, *cross_built(*PINNING), compiled("ways_pinned.c", "-luring"), compiled("refuse.c"),
        compiled("plugin.c", "-shared", "-fPIC"))

    def job(way, library):
        preload = ":".join([library, *allocator_for(way)])
        return ["env", f"LD_PRELOAD={preload}", f"WAYS_PLUGIN={plugin}", program, way]

    jobs = {}
    for way in WAYS:
        jobs[f"{way}.userfaultfd"] = job(way, sound)
        jobs[f"{way}.symbols-only"] = [refuse, "userfaultfd", *job(way, sound)]
        if way not in NEVER_STALE:
            jobs[f"{way}.broken"] = job(way, broken)
    return Guest(jobs, folder, aarch64=SYSTEM)


def unless_skipped(result):
    if result.out.startswith("skipped: the kernel lacks it"):
        pytest.skip("the guest's kernel lacks it")
    return result


@pytest.mark.parametrize("witness", ["userfaultfd", "symbols-only"])
@pytest.mark.parametrize("way", WAYS)
def test_every_way_is_safe(ways, way, witness):
    result = unless_skipped(ways[f"{way}.{witness}"])
    result.assert_clean()
    assert "symbol hooks proved" in result.out
    assert ("userfaultfd off" in result.out) == (witness == "symbols-only"), result.out
    counts = {name: int(n) for name, n in re.findall(r"^(\w+)=(\d+)$", result.out, re.M)}
    if way in NEVER_CACHED:
        assert counts["cache_hits"] == 0
    elif witness == "userfaultfd":
        assert counts["cache_hits"] > 0 and counts["invalidations"] > 0


@pytest.mark.parametrize("way", [way for way in WAYS if way not in NEVER_STALE])
def test_every_way_corrupts_data_without_invalidation(ways, way):
    assert "failed: sent_current_bytes" in unless_skipped(ways[f"{way}.broken"]).err


@pytest.fixture(scope="module")
def jobs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("jobs")
    library, command = copied(folder, *cross_built(*PRODUCT))
    headers = Path(SYSTEM, "root/usr/include/aarch64-linux-gnu/mpich")

    def job(variables, name, *cases):
        program, = copied(folder, compiled(f"{name}.c", f"-I{headers}", "-lmpich"))
        return ["mpirun.mpich", *ranks(2, {**variables, "LD_PRELOAD": library}, program, *cases)]

    return Guest({
        "page_size": ["grep", "-m1", "KernelPageSize", "/proc/self/smaps"],
        **{name: job(pinion(), name, *cases) for name, cases in ON_SHARED_MEMORY.items()},
        "verbs": job(verbs(), "memory"),
        "static_data": job(verbs(), "patterns", "from_static_data"),
        "traced": job(pinion(trace="stats", check="strict"), "messages", "exchanges"),
        "report": [command, "report", f"{folder}/traced/stats"],
        "doctor": [command, "doctor", "--json"],
    }, folder, aarch64=SYSTEM)


def test_the_pages_are_large(jobs):
    assert int(jobs["page_size"].out.split()[1]) << 10 == PAGE_SIZE


@pytest.mark.parametrize("name", ON_SHARED_MEMORY)
def test_two_ranks_are_carried(jobs, name):
    jobs[name].assert_cases_passed(*ON_SHARED_MEMORY[name])
    assert jobs[name].total("bytes_sent_shm") > 0 and jobs[name].total("bytes_forwarded") == 0
    assert jobs[name].total("collectives") > 0


@pytest.mark.parametrize("name", ["verbs", "static_data"])
def test_two_ranks_are_carried_on_verbs(jobs, name):
    result = jobs[name]
    result.assert_cases_passed()
    assert result.total("bytes_sent_verbs") > 0 and result.total("bytes_forwarded") == 0
    assert result.total("cache_hits") > 0 and result.packets > 0


def test_the_command_reports_on_a_traced_and_checked_job(jobs):
    jobs["traced"].assert_cases_passed("exchanges")
    jobs["report"].assert_clean()
    assert "MPI_Sendrecv" in jobs["report"].out


def test_the_doctor_finds_the_lanes_and_the_witnesses(jobs):
    found = Diagnosis(jobs["doctor"])
    for name in "shm", "cross-memory", "witnesses":
        found.expect(name, "ok")
    assert found.uses["between_nodes"] == "verbs"
