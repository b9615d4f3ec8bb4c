"""Each caller reaches what the loader would have given it without Pinion, and the host MPI only
through Pinion. These tests use mock libraries; test_bindings.py has the real MPIs."""

import os
import random
import re
import sys
from functools import cache

import pytest
from hosts import LIBRARY
from jobs import fake_driver, pinion, run
from loaders import loaders

SHARED = "-shared", "-fPIC", "-Wl,--no-as-needed"
NOW, LAZY, GLOBAL, DEEP = os.RTLD_NOW, os.RTLD_LAZY, os.RTLD_GLOBAL, os.RTLD_DEEPBIND
CLOSE = "last", 0

# The builds of mock_mpi.c. A tool adds hundreds, so the last two digits tell where a call ended.
MPIS = {"serial": ("-DID=10", "-Wl,--hash-style=sysv"), "profiled": ("-DID=20", "-DPROFILED"),
        "one": ("-DID=30", "-DPROFILED", "-DFAMILY"),
        "other": ("-DID=40", "-DPROFILED", "-DFAMILY"), "tool": ("-DID=100", "-DTOOL")}
HOST_IDS = {"one": 30, "other": 40}
LINKINGS = {"lazy": ("-DCONSTRUCTOR", "-Wl,-z,lazy"),
            "now": ("-DCONSTRUCTOR", "-Wl,-z,relro,-z,now"),
            "no_plt": ("-DCONSTRUCTOR", "-fno-plt")}


@pytest.fixture(params=loaders(), ids=lambda loader: loader.name)
def loader(request):
    return request.param


@pytest.fixture(scope="module")
def scripts(tmp_path_factory):
    """A folder with the linker's version scripts for the mocks."""
    folder = tmp_path_factory.mktemp("scripts")
    (folder / "mpi").write_text("MOCK_1 { global: *; };")
    (folder / "verbs").write_text("IBVERBS_1.0 {}; IBVERBS_1.1 {}; IBVERBS_2.0 {};")
    return folder


def mpi(loader, name, *flags):
    return loader.build("mock_mpi.c", *SHARED, *MPIS[name], *flags)


@cache
def user(loader, libraries, flags=LINKINGS["lazy"]):
    """A module that is linked to `libraries`, in that order."""
    needed = [mpi(loader, name) for name in libraries.split()]
    return loader.build("mock_mpi_user.c", *SHARED, *flags, *needed)


def open_modules(loader, folder, steps, preloads=(LIBRARY,), flags=()):
    """The output without Pinion and with it. Each step is a module and the flags for dlopen."""
    words = [loader.build("open_modules.c", *flags), *(word for step in steps for word in step)]
    others = [each for each in preloads if each != LIBRARY]
    results = [run(loader.command(each, *words), folder) for each in (others, preloads)]
    for result in results:
        result.assert_clean()
        assert "call" in result.out and "disagrees" not in result.out
    return [result.out for result in results]


def through_pinion(output, host):
    """`output`, had each call of that mock come by its PMPI_ name."""
    def adjust(number):
        return str(int(number[0]) + (int(number[0]) % 100 == HOST_IDS.get(host)))
    return re.sub(r"\d+", adjust, output)


@pytest.mark.parametrize("start", ["", "one", "serial", "tool", "tool one", "profiled",
                                   "profiled one"])
def test_random_modules_in_random_scopes(loader, tmp_path, start):
    """`start` are the libraries that come with the program."""
    draw = random.Random(start)
    choices = ["serial", "profiled", "one", "other", "tool one", "serial other"]
    for _ in range(int(os.environ.get("SCOPE_RUNS", 25))):
        chosen = draw.choices(choices, k=4)
        steps = [(user(loader, libraries, draw.choice(list(LINKINGS.values()))),
                  draw.choice([LAZY, NOW]) | draw.choice([0, 0, GLOBAL, DEEP, DEEP | GLOBAL]))
                 for libraries in chosen]
        if start == "tool":  # It hides from Pinion which of several later definitions is global.
            steps = [(module, flags if libraries == "one" else flags & ~GLOBAL)
                     for (module, flags), libraries in zip(steps, chosen)]
        preloads = [LIBRARY, *(mpi(loader, name) for name in start.split())]
        alone, preloaded = open_modules(loader, tmp_path, steps, preloads)
        host = next((name for name in " ".join([start, *chosen]).split() if name in HOST_IDS), None)
        assert preloaded == through_pinion(alone, host), (chosen, [step[1] for step in steps])


@pytest.mark.parametrize("how", ["no_start_files", "gprof"])
def test_modules_that_do_not_announce_their_loading(loader, tmp_path, how):
    module, main = ((), ("-pg", "-rdynamic")) if how == "gprof" else (("-nostartfiles",), ())
    steps = [(user(loader, libraries, module), LAZY | flags) for libraries, flags in
             [("one", 0), ("serial", 0), ("tool one", 0), ("profiled", GLOBAL), ("other", 0)]]
    if how == "gprof":
        steps.append((user(loader, "one serial", module), LAZY | DEEP))
    alone, preloaded = open_modules(loader, tmp_path, steps, flags=main)
    assert preloaded == through_pinion(alone, "one") != alone


def test_a_module_is_closed_and_opened_again(loader, tmp_path):
    serial = user(loader, "serial"), NOW
    steps = [(user(loader, "one"), NOW), serial, CLOSE, serial, CLOSE, (user(loader, "other"), NOW)]
    alone, preloaded = open_modules(loader, tmp_path, steps)
    assert preloaded == through_pinion(alone, "one") and alone.count("constructor 10") == 2


def test_threads_open_and_close_modules_at_once(tmp_path):
    loader = loaders()[0]
    words = [word for libraries, result in [("serial", 10), ("one", 31)]
             for linking in [(), ("-nostartfiles", "-Wl,-z,now")]
             for word in (user(loader, libraries, linking), result)]
    binary = loader.build("module_threads.c")
    result = run(loader.command([LIBRARY], binary, 1000, *words), tmp_path)
    result.assert_clean()
    assert result.out == "ok\n" * 4


def test_an_mpi_with_symbol_versions(loader, tmp_path, scripts):
    versioned = mpi(loader, "one", f"-Wl,--version-script={scripts}/mpi")
    module = loader.build("mock_mpi_user.c", *SHARED, versioned)
    alone, preloaded = open_modules(loader, tmp_path, [(module, LAZY)])
    assert preloaded == through_pinion(alone, "one") and "version 31" in preloaded


def test_a_module_needs_the_mpi_under_the_name_of_a_link(loader, tmp_path):
    alias = mpi(loader, "one", "-Wl,-soname,libalias.so")
    module = loader.build("mock_mpi_user.c", *SHARED, alias, "-Wl,-rpath,.")
    (tmp_path / "libalias.so").symlink_to(mpi(loader, "one"))
    steps = [(user(loader, "one"), NOW), (module, LAZY | DEEP)]
    alone, preloaded = open_modules(loader, tmp_path, steps)
    assert preloaded == through_pinion(alone, "one") != alone


def test_a_tool_before_pinion(loader, tmp_path):
    steps = [(user(loader, "one"), LAZY | GLOBAL), (user(loader, "serial"), LAZY | DEEP)]
    alone, preloaded = open_modules(loader, tmp_path, steps, [mpi(loader, "tool"), LIBRARY])
    assert preloaded == through_pinion(alone, "one") and "call 131" in preloaded


def test_a_module_that_cannot_be_bound_ends_the_process(tmp_path):
    (tmp_path / "refuse.c").write_text("""#include <errno.h>
        int mprotect(void* start, long size, int protection) { return errno = EACCES, -1; }""")
    run(["gcc", "-shared", "-fPIC", "refuse.c"], tmp_path).assert_clean()
    loader = loaders()[0]
    module = user(loader, "serial", LINKINGS["now"])
    result = run(loader.command([LIBRARY, "./a.out"], loader.build("open_modules.c"), module, NOW),
                 tmp_path)
    assert (result.status, result.out) == (1, "")
    assert f"in {module}, whose calls would go astray" in result.said()[0]


def verbs(loader, scripts, *flags):
    script = f"-Wl,--version-script={scripts}/verbs"
    return loader.build("mock_versions.c", *SHARED, "-DLIBRARY", script, *flags)


@pytest.mark.parametrize("scope", [0, GLOBAL], ids=["local", "global"])
@pytest.mark.parametrize("default", ["1.1", "2.0"])
def test_hooks_pass_a_call_on_to_the_version_that_it_was_for(loader, tmp_path, scripts, default,
                                                             scope):
    # Before glibc 2.36 dlsym(RTLD_NEXT) gives 1.0. A default of 2.0 shows that fault on any glibc.
    named = "-DID=0", "-Wl,-soname,libverbs.so"
    module = loader.build("mock_versions.c", *SHARED, verbs(loader, scripts, *named),
                          "-Wl,-rpath,.")
    library = verbs(loader, scripts, *named, *(["-DFUTURE"] if default == "2.0" else []))
    (tmp_path / "libverbs.so").symlink_to(library)
    alone, preloaded = open_modules(loader, tmp_path, [(module, NOW | scope)])
    assert preloaded == alone == "call 0, 11 11 11\n" * 2


def test_hooks_pass_a_call_on_within_the_callers_scope(loader, tmp_path, scripts):
    steps = [(loader.build("mock_versions.c", *SHARED, verbs(loader, scripts, copy)), NOW)
             for copy in ("-DID=100", "-DID=200")]
    alone, preloaded = open_modules(loader, tmp_path, steps)
    assert preloaded == alone == "call 0, 111 111 111\ncall 0, 211 211 211\n" * 2
    tool = loader.build("mock_versions.c", *SHARED, "-DTOOL", "-DID=7")
    alone, preloaded = open_modules(loader, tmp_path, steps, [LIBRARY, tool])
    assert preloaded == alone == "call 0, 7 7 7\n" * 4


def test_dlsym_misses_the_page_hooks(loader, tmp_path):
    result = run(loader.command([LIBRARY], loader.build("next_munmap.c")), tmp_path)
    assert (result.status, result.out) == (0, "libc.so.6\n" * 2)


def use_an_unknown_version(folder, variables):
    """Prints what MPIX_Query_cuda_support says before MPI_Init, and what MPI_Init returns."""
    script = f"""import ctypes
mpi = ctypes.CDLL({str(mpi(loaders()[0], "one"))!r}, ctypes.RTLD_GLOBAL)
print(ctypes.CDLL(None).MPIX_Query_cuda_support(), mpi.MPI_Init())"""
    return run([sys.executable, "-c", script], folder, variables)


def test_an_unknown_version_of_the_host_is_reported(tmp_path):
    result = use_an_unknown_version(tmp_path, pinion(log="info"))
    cause = f"Pinion does not know the ABI of this version of {mpi(loaders()[0], 'one')}"
    assert result.said() == [f"pinion: standing aside: {cause}"] and result.out == "0 31\n"
    assert result.notes["MPI_COMM_WORLD"] == f"bypassed ({cause})"


def test_an_unknown_version_of_the_host_takes_no_device_memory(tmp_path):
    if not fake_driver():
        pytest.skip("built without the CUDA Toolkit, whose header the test double needs")
    preloads = f"{LIBRARY}:{fake_driver()[0]}/libcuda.so.1"
    assert use_an_unknown_version(tmp_path, {"LD_PRELOAD": preloads}).out == "0 31\n"


@pytest.mark.parametrize("word", ["off", " OFF ", "0", "No", "false"])
def test_a_bypass_writes_nothing_if_statistics_and_trace_are_off(tmp_path, word):
    script = f"import ctypes; ctypes.CDLL({str(mpi(loaders()[0], 'one'))!r})"
    run([sys.executable, "-c", script], tmp_path, pinion(stats=word, trace=word)).assert_clean()
    assert list(tmp_path.iterdir()) == []
