"""`pinion report` on the traces of real jobs, on the double of libibverbs."""

import re
import shutil

import pytest
from adapters import on_double
from hosts import installed, ranks
from jobs import PROGRAMS, run
from panels import STEPS, UNMAPPING, lines_of, marked, panels
from reports import findings, kinds_of_advice, report


def debians(name):
    hosts = [host for host in installed() if host.name == name]
    return hosts[0] if hosts else pytest.skip(f"it needs Debian's {name}")


@pytest.fixture
def traced(job, host, tmp_path):
    """traced(case of panels.c, variables, options...) is what the report finds."""
    def run_case(case, variables=None, **options):
        shutil.rmtree(tmp_path / "trace", ignore_errors=True)
        job(2, {**on_double(trace="trace", **options), **(variables or {})}, panels(host),
            case).assert_cases_passed(case)
        found = findings(tmp_path / "trace")
        assert found["problems"] == []
        registered = found["totals"]["pinion"]["registered"]
        assert registered["count"] == found["counters"]["registrations"]
        return found
    return run_case


@pytest.mark.only_on("mpich")
def test_churn_from_malloc_is_found_and_the_advice_ends_it(traced):
    found = traced("from_malloc", UNMAPPING)
    [advice] = found["advice"]
    site = found["sites"][advice["sites"][0]]
    assert (advice["kind"], site["call"]) == ("malloc_churn", "MPI_Isend")
    assert [lines_of(site[stack])[0] for stack in ("stack", "allocation_stack", "release_stack")] \
        == [marked("sends"), marked("allocates"), marked("frees")]
    assert f"from malloc at panels.c:{marked('allocates')[1]} anew" in advice["finding"]
    advised = dict(re.findall(r"(MALLOC_\w+)=(\S+)", advice["remedy"]))
    assert traced("from_malloc", {**UNMAPPING, **advised})["advice"] == []


@pytest.mark.only_on("mpich")
@pytest.mark.parametrize("options, kind, words", [
    ({"cache_max_bytes": "600K"}, "thrashing", "may pin 600 KiB"),
    ({"cache_max_bytes": "64K"}, "copy_fallback", "exceeds the limit"),
    ({"dereg": "eager"}, "no_cache", "nothing is cached"),
])
def test_a_cache_that_cannot_help_is_recognised(traced, tmp_path, options, kind, words):
    [advice] = traced("in_turn", **options)["advice"]
    assert advice["kind"] == kind and words in advice["finding"]
    assert kinds_of_advice(findings(tmp_path / "stats")) == [kind]


@pytest.mark.only_on("mpich")
def test_static_data_is_named_as_the_reason_for_no_caching(traced):
    found = traced("from_static_data")
    [advice] = found["advice"]
    assert advice["kind"] == "uncached_memory" and "static data" in advice["finding"]
    site = found["sites"][advice["sites"][0]]
    assert site["reasons"] == site["endings"] == {"one_transfer": 2 * STEPS}


@pytest.mark.only_on("mpich")
def test_a_killed_job_is_reported(job, host, tmp_path):
    assert job(2, on_double(trace="trace", alloc_mem="register"), panels(host), "killed").status
    found = findings(tmp_path / "trace")
    assert "the job was killed" in found["problems"][0]
    assert found["sites"][0]["registered"]["count"] == 2 * (STEPS + 1)


@pytest.fixture(scope="module")
def plugins(tmp_path_factory):
    """The folder of a job that went through three libraries, each unloaded before the next."""
    host, folder = debians("openmpi"), tmp_path_factory.mktemp("plugins")
    for compiler, name in ("g++", "gnu.so"), ("clang++", "clang.so"):
        run([compiler, "-O2", "-g", "-shared", "-fPIC", "-Wl,--build-id",
             PROGRAMS / "panels_plugin.cc", "-o", name], folder).assert_clean()
    host.compile(PROGRAMS / "panels_plugin.F90", folder / "fortran.so", "-g", "-O0", "-shared",
                 "-fPIC")
    variables = {**on_double(trace="trace", alloc_mem="register"),
                 "PLUGINS": "./gnu.so:./clang.so:./fortran.so"}
    run(host.launch(ranks(2, variables, panels(host), "through_plugins")), folder).assert_clean()
    return folder


def frames_in(library, *arguments):
    """Of the costliest site in that library, as (function, file, line, inlined)."""
    found = findings(*arguments)
    site = next(site for site in found["sites"] if site["place"]["module"].endswith(library))
    return found["problems"], [(frame["function"], frame["file"], frame["line"], frame["inlined"])
                               for frame in site["stack"] if frame["own"]]


def test_names_of_cxx_and_fortran_in_libraries_that_were_unloaded(plugins):
    problems, frames = frames_in("fortran.so", plugins / "trace")
    assert problems == [] and frames[:2] == [
        ("renew", *marked("takes", "panels_plugin.F90"), False),
        ("grid::sweep", *marked("renews", "panels_plugin.F90"), False)]
    assert marked("enters") in [frame[1:3] for frame in frames]

    # The two builds of the C++ source share their line, so they are one site but two paths.
    site = findings(plugins / "trace", "--job", "all")["sites"]
    [shared] = [site for site in site if site["place"]["file"].endswith(".cc")]
    assert shared["registered"]["count"] == 4
    assert [frame["inlined"] for frame in shared["stack"] if frame["own"]][:2] == [True, False]
    path = "grid::sweep() at panels_plugin.cc:{};" \
           "grid::Panel<grid::Panel<double, 1>, 8192>::renew() at panels_plugin.cc:{};".format(
               *(marked(mark, "panels_plugin.cc")[1] for mark in ("renews", "takes")))
    lines = report(plugins / "trace", "--folded").stdout.splitlines()
    assert sum(int(line.split()[-1]) for line in lines if path in line) == shared["ns"]


def test_separate_debug_files_and_a_library_that_has_changed(plugins, tmp_path):
    library, trace = plugins / "fortran.so", plugins / "trace"
    whole = frames_in("fortran.so", trace)
    original = shutil.copy(library, tmp_path / "original")
    [build_id] = re.findall(r"Build ID: (\w+)", run(["readelf", "-n", library], tmp_path).out)
    by_id = tmp_path / f"debug/.build-id/{build_id[:2]}/{build_id[2:]}.debug"
    by_id.parent.mkdir(parents=True)
    for command in (["objcopy", "--only-keep-debug", library, by_id], ["strip", library]):
        run(command, tmp_path).assert_clean()
    assert frames_in("fortran.so", trace)[1][1] == ("grid::sweep", None, None, False)
    assert "For lines in fortran.so, build it with -g" in report(trace).stdout
    assert frames_in("fortran.so", trace, "--debug-dir", tmp_path / "debug") == whole

    linked = shutil.copy(by_id, plugins / "linked.debug")
    run(["objcopy", f"--add-gnu-debuglink={linked}", library], tmp_path).assert_clean()
    assert frames_in("fortran.so", trace) == whole

    shutil.copy(plugins / "gnu.so", library)
    [problem], frames = frames_in("fortran.so", trace)
    assert "fortran.so: its build id no longer matches" in problem
    assert frames[0] == (None, None, None, False)
    assert frames_in("fortran.so", trace, "--debug-dir", tmp_path / "debug") == whole
    shutil.copy(original, library)
