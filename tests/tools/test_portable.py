"""The portable installation, where nothing but an old glibc and an MPI is installed; and the
sources against that glibc's headers. tools/matrix provides the glibcs."""

import json
import os
import re
import shutil
from collections import defaultdict
from pathlib import Path

import pytest
from compile_commands import has_toolkit, sources
from diagnoses import Diagnosis
from guest import Guest
from hosts import BUILT, CUDA_HEADERS, ROOT, installed, output_of
from jobs import program, run
from loaders import PORTABLE, old_loaders
from panels import STEPS, UNMAPPING, lines_of, marked
from traces import of_rank

pytestmark = pytest.mark.slow

NO_SYSROOT = pytest.param(None, id="none", marks=pytest.mark.skip(
    reason="it needs the old glibcs that tools/matrix installs"))


@pytest.fixture(scope="module", params=old_loaders() or [NO_SYSROOT], ids=lambda each: each.name)
def loader(request):
    return request.param


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    folder = tmp_path_factory.mktemp("portable")
    result = run([ROOT / "tools/install", "--portable", "first"], folder)
    assert result.status == 0, result.err
    return Path(shutil.move(folder / "first", folder / "moved"))


class BareSystem:
    """Makes the commands that run on one old glibc, with conda-forge's MPICH 5."""

    def __init__(self, loader, prefix, root):
        self.loader, self.prefix, self.root = loader, prefix, root
        self.mpich = next((host for host in installed() if host.name == "mpich5"), None)
        if not self.mpich:
            pytest.skip("it needs the MPICH 5 that tools/matrix installs")

    def build(self, source, *flags):
        return program(self.mpich, source, *self.loader.flags(), "-Wl,--allow-shlib-undefined",
                       *flags, "-ldl")

    def pinion(self, *arguments):
        """Without the MPI, whose folder has libraries that Pinion must not need."""
        return self._pinion([], arguments)

    def launch(self, *arguments, count=2, program=(), variables={}):
        """`pinion ARGUMENTS -- mpirun PROGRAM`."""
        settings = [word for pair in variables.items() for word in ("-genv", *pair)]
        return self._pinion([self.mpich.prefix], [*arguments, "--", self.mpich.launcher, *settings,
                                                  "-n", count, *program])

    def _pinion(self, shown, arguments):
        return [*self.loader.bare_system(self.root, *shown),
                *map(str, [self.prefix / "bin/pinion", *arguments])]


@pytest.fixture(scope="module")
def system(loader, prefix, tmp_path_factory):
    return BareSystem(loader, prefix, tmp_path_factory.mktemp("root"))


def test_the_command_needs_nothing_else(system, tmp_path):
    ordinary = BUILT / "tools/pinion/pinion"
    for words in ["--version"], ["manual"]:
        assert run(system.pinion(*words), tmp_path) == run([ordinary, *words], tmp_path)
    control = [*system.loader.bare_system(system.root), shutil.copy(ordinary, tmp_path)]
    assert "error while loading shared libraries" in run(control, tmp_path).err


def test_the_doctor_sees_the_hooks_notice_releases(system, tmp_path):
    found = Diagnosis(run(system.pinion("doctor", "--json"), tmp_path))
    assert found.healthy and found.uses["within_node"] == "shm"
    assert "symbol hooks proved" in found["witnesses"]["detail"]


@pytest.mark.parametrize("words", ["messages.c", "collectives.c right_data", "threads.c"])
def test_a_job_is_carried(system, tmp_path, words):
    source, *cases = words.split()
    binary = system.build(source, f"-I{ROOT}")
    result = run(system.launch("run", "--stats=stats", program=[binary, *cases]), tmp_path)
    result.assert_cases_passed()
    assert result.notes["MPI_COMM_WORLD"] == "carried" and result.total("bytes_sent_shm") > 0


def test_verify_finds_it_right(system, tmp_path):
    result = run(system.launch("verify", "--json", "--rounds=0"), tmp_path)
    result.assert_clean()
    verdict = json.loads(result.out)
    assert verdict["right"] and verdict["carried_bytes"]["shm"] > 50 << 20


@pytest.fixture(scope="module")
def guest(system, tmp_path_factory):
    """Jobs on Soft-RoCE, through the libibverbs that comes with the MPI."""
    traced = "run", "--stats=stats", "--trace=trace", "--lanes=verbs"
    verbs = {"LD_LIBRARY_PATH": system.mpich.prefix / "lib"}
    return Guest({
        "own": system.launch(*traced, count=1,
                             program=[system.build("own_verbs.c", "-O0", "-libverbs")]),
        "panels": system.launch(*traced, variables={**verbs, **UNMAPPING},
                                program=[system.build("panels.c", "-g"), "from_malloc"]),
    }, tmp_path_factory.mktemp("guest"))


def test_a_programs_own_calls_reach_libibverbs(guest):
    guest["own"].assert_cases_passed("entry_points", "late_deregistration")
    events = [event for event in of_rank(guest.folder / "own/trace", 0).events
              if event.stack.function() in ("entry_points", "late_deregistration")]
    assert [event.action for event in events] == [
        *3 * ["register"], *3 * ["refusal"], *3 * ["deregister"], "register", "deregister"]
    assert (events[-1].reason, events[-1].release.function()) == ("unmap", "first_owner")


def test_the_cache_sees_releases_and_the_report_names_their_lines(system, guest, tmp_path):
    result = guest["panels"]
    result.assert_cases_passed("from_malloc")
    assert result.total("bytes_sent_verbs") > 0 and result.total("invalidations") >= STEPS
    report = run(system.pinion("report", "--json", guest.folder / "panels/trace"), tmp_path)
    assert report.status == 0, report.err
    found = json.loads(report.out)
    [advice] = [each for each in found["advice"] if each["kind"] == "malloc_churn"]
    site = found["sites"][advice["sites"][0]]
    assert [lines_of(site[stack])[0] for stack in ("stack", "allocation_stack", "release_stack")] \
        == [marked("sends"), marked("allocates"), marked("frees")]


def symbols_of(library):
    listing = output_of("nm", "--dynamic", "--defined-only", library)
    return set(re.findall(r" (\w+)@@?(GLIBC_[\d.]+)$", listing, re.M))


def test_each_symbol_of_the_stubs_is_in_that_library_of_glibc(loader):
    """So whatever links, loads."""
    libc = symbols_of(loader.sysroot / "lib64/libc.so.6")
    merged = libc if ("dlopen", "GLIBC_2.34") in libc else set()
    stubs = list((PORTABLE / "stubs").glob("*.stub"))
    for stub in stubs:
        [soname] = re.findall(r"SONAME.*\[(.*)\]", output_of("readelf", "--dynamic", stub))
        assert symbols_of(stub) - symbols_of(loader.sysroot / "lib64" / soname) - merged == set()
    assert ("memfd_create", "GLIBC_2.27") in set().union(*map(symbols_of, stubs))


# This system's libstdc++ was configured for a glibc that has these functions.
PRELUDE = """#include <bits/c++config.h>
#if !__GLIBC_PREREQ(2, 30)
#undef _GLIBCXX_USE_PTHREAD_COND_CLOCKWAIT
#undef _GLIBCXX_USE_PTHREAD_MUTEX_CLOCKLOCK
#undef _GLIBCXX_USE_PTHREAD_RWLOCK_CLOCKLOCK
#endif
"""
# Only these come from this system, so that its glibc and its kernel cannot fill a gap.
OTHER_HEADERS = ["dwarf.h", "elfutils", "gelf.h", "infiniband", "jansson.h", "jansson_config.h",
                 "libelf.h", "rdma"]


def product_units():
    """The sources of the library and the command, by folder."""
    units = defaultdict(list)
    for source in sources():
        is_product = source.parts[0] not in ("examples", "tests", "tools") or \
            source.parts[1] in ("pinion", "portable")
        is_left_out = source.match("*_test.cc") or source.match("cuda/driver_absent.cc")
        if is_product and not is_left_out:
            units[source.parent].append(source)
    return units


def test_the_sources_compile_with_its_headers(loader, tmp_path):
    for name in OTHER_HEADERS:
        (tmp_path / name).symlink_to(Path("/usr/include", name))
    folders = [tmp_path, *([CUDA_HEADERS] if has_toolkit() else [])]
    errors = ""
    for folder, files in product_units().items():
        unit = tmp_path / f"{str(folder).replace(os.sep, '_')}.cc"
        unit.write_text(PRELUDE + "".join(f'#include "{file}"\n' for file in files))
        result = run(["g++", "-std=c++20", "-fsyntax-only", "-Wall", "-Wextra", "-Werror",
                      f"--sysroot={loader.sysroot}", f"-I{ROOT}", f"-I{BUILT}",
                      *(f"-isystem{each}" for each in folders), "-DPINION_ABI=mpich", unit],
                     tmp_path, seconds=600)
        errors += result.err if result.status != 0 else ""
    assert not errors, errors
