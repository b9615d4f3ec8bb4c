"""PINION_TRACE: Pinion's own registrations, on the double of libibverbs."""

import errno
import json
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from adapters import on_double
from hosts import ranks
from jobs import pinion, program, run
from traces import of_rank, traces_in

SIZE, ROUNDS = 256 << 10, 5  # Of traced.c.
on_one_mpi = pytest.mark.only_on("mpich")


def traced(host, *flags):
    return program(host, "traced.c", "-O0", "-rdynamic", *flags)


@pytest.fixture
def trace(job, host, tmp_path):
    """Runs cases of traced.c, and gives the traces of the sender and the receiver."""
    def run_cases(*cases, variables={}, **options):
        result = job(2, {**on_double(trace="trace", **options), **variables}, traced(host), *cases)
        result.assert_cases_passed(*cases)
        both = [of_rank(tmp_path / "trace", rank) for rank in range(2)]
        for each, counters in zip(both, result.counters):
            actions = [event.action for event in each.events if event.owner == "Pinion"]
            assert [actions.count(action) for action in ("register", "deregister", "refusal")] == [
                counters[name] for name in
                ("registrations", "deregistrations", "registration_failures")]
            assert each.ended and not each.lost
        return both
    return run_cases


def story(life):
    start, end = life
    return (start.reason, start.allocator, start.allocation.function(), end.reason,
            end.release.function())


def test_events_say_who_and_why(trace, host, tmp_path):
    plugins = {name.upper(): traced(host, "-shared", "-fPIC", f"-DPLUGIN={name}")
               for name in ("first", "second")}
    sender, receiver = trace(
        "unmapped", "unmapped_unseen", "discarded", "freed", "allocated_early", "shared_memory",
        "both_ways", "alloc_mem", "leak", "posted_earlier", "plugins", variables=plugins)
    for each, call in (sender, "MPI_Send"), (receiver, "MPI_Recv"):
        expected = {
            "unmapped": ROUNDS * [("first use", "mmap", "map", "unmap", "unmap")],
            "unmapped_unseen": [("first use", "mmap", "map", "unmap", None)],
            "discarded": [("first use", "mmap", "map", "discard", "discarded")],
            "freed": [("first use", "malloc", "allocate", "free", "deallocate")],
            "allocated_early": [("first use", "malloc", "allocate", "Finalize", None)],
            "shared_memory": [("one transfer", "mmap", "shared_memory", "one transfer", None)],
            "alloc_mem": [("first use", "MPI_Alloc_mem", "alloc_mem", "Finalize", None)],
        }
        assert {name: list(map(story, each.lives_from(name))) for name in expected} == expected
        reasons = [story(life)[0] for life in each.lives_from("there_and_back")]
        assert reasons == (["first use", "more rights"] if each is receiver else ["first use"])
        start, end = each.lives_from("unmapped")[0]
        assert (start.call, start.length, start.memory) == (call, SIZE, "host")
        assert start.duration > 0 and start.time + start.duration <= end.time
        assert each.lives_from("alloc_mem")[0][0].memory == "pool"
        assert len(each.stacks) < 1.5 * len(each.events)  # An event names two or three.
        assert [(stack.function(), *rest) for stack, *rest in each.live_blocks] == [
            ("leak", ROUNDS, 100 * ROUNDS)]
        assert [start.stack.function(str(path)) for (start, _), path in
                zip(each.lives_from("plugins"), plugins.values())] == ["first", "second"]

    late = [start for start, _ in receiver.lives_from("post")]
    assert [start.call for start in late] == 2 * ["MPI_Irecv"]
    assert "MPI_Irecv" not in [start.during for start in late]

    statistics = json.loads((tmp_path / "trace/stats.1.json").read_text())
    assert sender.job == receiver.job == int(statistics["job"], 16) and sender.ranks == 2
    assert abs(sender.start / 1e9 - time.time()) < 600
    assert sender.notes["program"] == str(traced(host)) and sender.notes["PINION_LANES"] == "verbs"
    assert int(sender.notes["cache_max_bytes"]) > 0
    [own] = [module for module in sender.modules if module.role == 1]
    assert f"Build ID: {own.build_id}\n" in run(["readelf", "-n", own.path], tmp_path).out


@on_one_mpi
@pytest.mark.parametrize("options, case, first, count", [
    ({"alloc_mem": "register"}, "alloc_mem",
     ("Alloc_mem", "MPI_Alloc_mem", "alloc_mem", "Free_mem", "alloc_mem"), ROUNDS),
    ({"dereg": "free"}, "alloc_mem",
     ("first use", "MPI_Alloc_mem", "alloc_mem", "Free_mem", "alloc_mem"), ROUNDS),
    ({"dereg": "eager"}, "unmapped", ("one transfer", "mmap", "map", "eager", None), 2 * ROUNDS),
    ({"cache_max_regions": 1}, "posted_earlier", ("first use", "mmap", "map", "eviction", None), 2),
], ids=["register", "free", "eager", "eviction"])
def test_each_policy_gives_its_reason(trace, options, case, first, count):
    lives = trace(case, **options)[0].lives_from(case)
    assert (story(lives[0]), len(lives)) == (first, count)


@on_one_mpi
def test_refusals_are_recorded_and_a_child_writes_nothing(trace, tmp_path):
    [event] = trace("discarded", "forked", cache_max_bytes="64K")[0].events
    assert (event.action, event.reason, event.stack.function()) == (
        "refusal", "over limit", "discarded")
    assert len(traces_in(tmp_path / "trace")) == 2


@on_one_mpi
def test_a_killed_job_leaves_its_events(job, host, tmp_path):
    assert job(2, on_double(trace="trace"), traced(host), "unmapped", "killed").status != 0
    for each in traces_in(tmp_path / "trace"):
        assert len(each.lives_from("unmapped")) == ROUNDS and not each.ended


@on_one_mpi
def test_a_signal_handler_may_exit_while_an_event_is_written(host, tmp_path):
    groups = [ranks(1, on_double(trace="trace"), traced(host), case)
              for case in ("exit_in_a_handler", "unmapped")]
    assert run(host.launch(*groups), tmp_path, seconds=20).status != 0
    assert (tmp_path / "trace/stats.0.json").exists() and not of_rank(tmp_path / "trace", 0).ended


@on_one_mpi
def test_allocations_do_not_crowd_out_the_stacks_of_registrations(trace):
    lives = trace("many_stacks", "unmapped")[0].lives_from("unmapped")
    assert len(lives) == ROUNDS and lives[0][0].allocation == []  # Their table is full.


@pytest.mark.parametrize("source", ["messages.c", "requests.c"])
def test_every_kind_of_call_survives_tracing(job, host, tmp_path, source):
    job(2, pinion(trace="trace"), program(host, source)).assert_cases_passed()
    assert [each.ended for each in traces_in(tmp_path / "trace")] == [True, True]


@on_one_mpi
def test_a_limit_on_file_sizes_costs_only_events(job, host, tmp_path):
    result = job(2, on_double(trace="trace"), traced(host), "file_size_limit")
    assert (result.status, result.out) == (0, "ok file_size_limit\n")
    assert len(result.said()) == 2 and "File too large" in result.said()[0]
    each = of_rank(tmp_path / "trace", 0)
    assert each.ended and each.events and each.errno == errno.EFBIG
    assert len(each.events) + each.lost == 2 * result.counters[0]["registrations"]


@on_one_mpi
def test_an_unwritable_folder_does_not_harm_the_job(job, host, tmp_path):
    (tmp_path / "file").touch()
    result = job(2, on_double(trace="file/trace"), traced(host), "unmapped")
    assert (result.status, result.out) == (0, "ok unmapped\n") and result.said()
    assert all("file/trace" in line and "Not a directory" in line for line in result.said())


@on_one_mpi
def test_jobs_share_a_folder(host, tmp_path):
    command = host.launch(ranks(2, pinion(trace="both", stats="./both"), traced(host), "leak"))
    with ThreadPoolExecutor() as pool:
        for result in [*pool.map(lambda _: run(command, tmp_path), range(2)),
                       run(command, tmp_path)]:
            result.assert_cases_passed()
    folder = tmp_path / "both"
    jobs = sorted((f"{each.job:016x}", each.rank) for each in traces_in(folder))
    files = {path.name: json.loads(path.read_text()) for path in folder.glob("*.json")}
    assert jobs == sorted((file["job"], file["rank"]) for file in files.values())
    assert len(set(jobs)) == 6 and len(list(folder.iterdir())) == 12
    for name, file in files.items():
        last = file["job"] == f"{traces_in(folder)[-1].job:016x}"
        assert name == ("stats.{rank}.json" if last else "earlier.{rank}.{job}.json").format(**file)


@pytest.mark.only_on("openmpi")
def test_a_spawned_job_has_traces_of_its_own(host, tmp_path):
    command = host.launch(ranks(2, {}, program(host, "spawn.c")))
    assert run(command, tmp_path, pinion(trace="trace")).status == 0
    [children] = map(traces_in, tmp_path.glob("trace/spawned.*"))
    parents = traces_in(tmp_path / "trace")
    assert len(parents) == len(children) == 2 and parents[0].job != children[0].job


@on_one_mpi
@pytest.mark.parametrize("arguments", [[], ["world"]], ids=["alone", "round-the-world"])
def test_ranks_with_sessions_agree_on_their_job(job, host, tmp_path, arguments):
    assert job(2, pinion(trace="trace"), program(host, "sessions.c"), *arguments).status == 0
    first, second = traces_in(tmp_path / "trace")
    statistics = json.loads((tmp_path / "trace/stats.0.json").read_text())
    assert first.job == second.job == int(statistics["job"], 16)


def test_the_hooks_on_libibverbs_cannot_be_looked_up(tmp_path):
    script = "import ctypes; print(hasattr(ctypes.CDLL(None), 'ibv_reg_mr'))"
    assert run([sys.executable, "-c", script], tmp_path, pinion(trace="trace")).out == "False\n"
    assert not list(tmp_path.iterdir())


@on_one_mpi
def test_a_file_that_has_taken_the_traces_descriptor_is_left_alone(job, host, tmp_path):
    result = job(2, pinion(trace="trace"), traced(host), "both_ways", "descriptors_taken")
    assert result.status == 0
    assert [each.ended for each in traces_in(tmp_path / "trace")] == [True, True]
    assert [path.read_bytes() for path in tmp_path.glob("own.*")] == [b"mine"] * 2
