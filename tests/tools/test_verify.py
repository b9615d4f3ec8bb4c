"""`pinion verify`: its verdict on good and broken builds, and on bad input."""

import json
import shutil

import pytest
from adapters import on_double
from command import PINION, make_unfit_programs
from guest import Guest
from hosts import BUILT, LIBRARY, ROOT, installed
from jobs import NO_INVALIDATION, fake_driver, plain_program, program, run

on_one_mpi = pytest.mark.only_on("mpich")
CHECKS = ["payloads", "released memory", "datatypes", "collectives", "GPU buffers", "shared heap"]


def verify(folder, *arguments, variables=None):
    return run([PINION, "verify", *arguments], folder, variables)


def launcher(host, count=2, *wrapper):
    return host.launch(["-n", str(count), *wrapper])


def statuses(verdict):
    return {check["name"]: check["status"] for check in verdict["checks"]}


def test_a_good_build_is_checked_and_timed(host, tmp_path):
    result = verify(tmp_path, "--json", "--rounds", 1, "--html", "page.html", "--", *launcher(host))
    result.assert_clean()
    verdict = json.loads(result.out)
    assert verdict["right"] and (verdict["ranks"], verdict["nodes"]) == (2, 1)
    assert list(statuses(verdict).items())[:4] == [(name, "passed") for name in CHECKS[:4]]
    assert verdict["carried_bytes"]["shm"] > 50 << 20
    assert statuses(verdict)["shared heap"] == "passed" and verdict["shared_heap_gain"] > 0
    assert verdict["carried_bytes"]["mapped"] > 20 << 20
    assert list(verdict["speed_ups"]) == ["within a node", "collectives"]
    assert all(row["speed_up"] == pytest.approx(row["host_ns"][0] / row["pinion_ns"][0], rel=1e-3)
               for row in verdict["timings"])
    assert (tmp_path / "page.html").read_text().count("<polyline") == 2 * 5


@on_one_mpi
def test_a_named_program_gives_its_mpi_and_is_not_run(host, tmp_path):
    result = verify(tmp_path, "--rounds=0", "--", *launcher(host, 3), program(host, "ring.c"), "x")
    result.assert_clean()
    assert result.out.startswith("pinion verify: 3 ranks on 1 node, MPICH")
    assert "Pinion is right here" in result.out and "Is it faster" not in result.out


@on_one_mpi
def test_a_heap_that_cannot_start_is_skipped(host, tmp_path):
    result = verify(tmp_path, "--json", "--rounds=0", "--",
                    *launcher(host, 2, "prlimit", f"--as={64 << 30}"))
    assert result.status == 0 and json.loads(result.out)["checks"][-1] == \
        {"name": "shared heap", "status": "skipped", "detail": "it is off (ulimit -v is set)"}


@on_one_mpi
def test_gpu_buffers_are_checked_where_there_is_a_driver(host, tmp_path):
    if not fake_driver():
        pytest.skip("built without the CUDA Toolkit, whose header the test double needs")
    result = verify(tmp_path, "--json", "--rounds=0", "--", *launcher(host),
                    variables={"LD_LIBRARY_PATH": fake_driver()[0]})
    assert statuses(json.loads(result.out)) == dict.fromkeys(CHECKS, "passed")


@pytest.mark.parametrize("fault, words", [("HANG", "hung for 3 s"), ("CRASH", "failed with status"),
                                          ("CORRUPT", "got wrong data in a vector")])
@on_one_mpi
def test_a_fault_is_a_finding(host, tmp_path, fault, words):
    tool = plain_program("saboteur.c", "-shared", "-fPIC", f"-D{fault}")
    result = verify(tmp_path, "--json", "--timeout=3", "--",
                    *launcher(host, 2, "env", f"LD_PRELOAD={tool}"))
    verdict = json.loads(result.out)
    [failed] = [check for check in verdict["checks"] if check["status"] == "failed"]
    assert result.status == 1 and failed["name"] == "datatypes" and words in failed["detail"]
    assert failed["detail"].endswith("it passes without Pinion") and verdict["timings"] == []
    assert [(each["name"], each["value"]) for each in verdict["settings"]] == \
        [("PINION_ENABLE", "off")]


@pytest.mark.parametrize("arguments, words", [
    ([], "name a launcher"),
    (["--", "no-such-launcher"], "no-such-launcher was not found"),
    (["--", "mpirun.mpich", "-n", "1"], "one rank"),
    (["--", "mpirun.mpich", "-n", "2", "./unknown"], "unknown ABI"),
    (["--program", "/bin/true", "--", "mpirun.mpich", "-n", "2"], "links no MPI"),
    (["--", "mpirun.mpich", "--no-such-option"], "even without Pinion"),
    (["--", "mpirun.mpich", "-n", "2", "python3", "solver.py"], "your own program"),
    (["--rounds", "many", "--", "mpirun.mpich"], '"many"'),
    (["--html", "missing/page.html", "--", "mpirun.mpich"], "No such file"),
    (["--rounds=0", "--html", "/dev/full", "--", "mpirun.mpich", "-n", "2"], "No space left"),
])
def test_bad_input_gets_one_line(tmp_path, arguments, words):
    make_unfit_programs(tmp_path)
    result = verify(tmp_path, *arguments)
    assert result.status == 2 and len(result.err.splitlines()) == 1 and words in result.err


def installation(prefix, library):
    for folder, file in ("bin", PINION), ("lib", library):
        (prefix / folder).mkdir(parents=True)
        shutil.copy(file, prefix / folder)
    return prefix / "bin/pinion"


@pytest.mark.only_on("openmpi")
@pytest.mark.slow
def test_pairs_within_and_between_nodes_are_told_apart(host, tmp_path):
    command = installation(tmp_path / "tree", on_double()["LD_PRELOAD"])
    shutil.copy(BUILT / "tests/fake_verbs/libfake_verbs.so", tmp_path / "tree/lib")
    nodes = plain_program(ROOT / "tools/benchmarks/other_node.c", "-shared", "-fPIC")
    result = run([command, "verify", "--json", "--rounds=3", "--",
                  *launcher(host, 3, "env", "NODES=001", f"LD_PRELOAD={nodes}")], tmp_path)
    result.assert_clean()
    verdict = json.loads(result.out)
    assert verdict["nodes"] == 2 and min(verdict["carried_bytes"].values()) > 10 << 20
    assert list(verdict["speed_ups"]) == ["within a node", "between nodes", "collectives"]
    is_slower = verdict["speed_ups"]["between nodes"] < 1 / 1.05
    advised = [each["name"] for each in verdict["settings"]]
    assert not is_slower or "PINION_LANES" in advised
    assert ("PINION_HEAP" in advised) == (verdict["shared_heap_gain"] > 1.15)


def test_a_stale_cache_fails_in_the_guest(tmp_path):
    [host] = [each for each in installed() if each.name == "openmpi"]
    libraries = {"good": LIBRARY, "broken": NO_INVALIDATION["LD_PRELOAD"]}
    guest = Guest({name: ["env", "PINION_LANES=verbs",
                          str(installation(tmp_path / f"{name}_tree", library)),
                          "verify", "--json", "--rounds=0", "--", *launcher(host)]
                   for name, library in libraries.items()}, tmp_path)
    good, broken = (json.loads(guest[name].out) for name in libraries)
    assert guest["good"].status == 0 and good["carried_bytes"]["verbs"] > 50 << 20
    assert guest["broken"].status == 1 and statuses(broken)["released memory"] == "failed"
