"""Pinion and the host MPI each advance while a rank is in the other, and a wait spares its core."""

import os
import re
import subprocess

import pytest
from adapters import on_double
from hosts import ranks
from jobs import pinion, program, run

WITHOUT_HOOK = "mpich", "intelmpi", "mpich5-abi"
CORES = sorted(os.sched_getaffinity(0))
LANES = {"shm": pinion, "verbs": on_double}
needs_two_cores = pytest.mark.skipif(len(CORES) < 2, reason="each rank needs a core of its own")


def numbers(result, name):
    return [int(number) for number in re.findall(rf"^{name}: (\d+)", result.out, re.M)]


def on_cores(host, cores, variables, *command):
    """A job with one rank on each of these cores."""
    return host.launch(*(ranks(1, variables, "taskset", "-c", core, *command) for core in cores))


@pytest.fixture
def case(job, host):
    def run_case(name, lane="shm", variables=None, **options):
        result = job(2, {**LANES[lane](**options), **(variables or {})},
                     program(host, "progress.c"), name)
        result.assert_cases_passed(name)
        assert result.total(f"bytes_sent_{lane}") + result.total("collectives") > 0
        assert result.total("bytes_forwarded") == 0
        return result
    return run_case


@pytest.mark.alone
@pytest.mark.parametrize("lane", LANES)
@pytest.mark.parametrize("thread", ["on", "off"])
def test_transfers_move_during_host_calls(case, host, lane, thread):
    result = case("transfers_move_during_host_calls", lane, progress_thread=thread)
    way = "by a thread" if host.name in WITHOUT_HOOK else "by a hook"
    assert result.notes["progress"].startswith(way)
    assert result.total(f"bytes_sent_{lane}") > 20 << 20


@pytest.mark.alone
@pytest.mark.parametrize("lane", LANES)
def test_transfers_move_while_a_rank_is_away(case, lane):
    assert case("transfers_move_while_a_rank_is_away", lane).total(f"bytes_sent_{lane}") > 20 << 20


@needs_two_cores
@pytest.mark.alone
def test_transfers_move_for_a_real_time_rank(host, tmp_path):
    if subprocess.run(["chrt", "-f", "1", "true"], capture_output=True).returncode != 0:
        pytest.skip("this user may not run real-time processes")
    name = "transfers_move_during_host_calls"
    command = on_cores(host, CORES[:2], {**pinion(), "FEW_ROUNDS": 1}, "timeout", "-s", "KILL", 60,
                       "chrt", "-f", 1, program(host, "progress.c"), name)
    result = run(command, tmp_path)
    result.assert_cases_passed(name)
    assert result.total("bytes_sent_shm") > 2 << 20


def test_a_rank_that_computes_is_left_alone(case):
    result = case("a_rank_that_computes_is_left_alone")
    assert numbers(result, "threads") == [1, 1]
    assert max(numbers(result, "wake-ups")) <= 8  # A timer of 10 ms would make 30.


def test_the_thread_can_be_turned_off_where_the_host_has_a_hook(case, host):
    result = case("a_rank_that_computes_is_left_alone", progress_thread="off")
    assert numbers(result, "threads") == [int(host.name in WITHOUT_HOOK)] * 2


@pytest.mark.alone
def test_probes_serve_one_sided_calls(case):
    [steps] = numbers(case("probes_serve_one_sided_calls"), "steps an operation")
    assert steps < 12  # An operation takes up to 6 turns of the host's.


@pytest.mark.alone
def test_a_barrier_brings_the_hosts_earlier_messages(case):
    assert numbers(case("a_barrier_brings_the_hosts_earlier_messages"), "misses") == [0]


def test_some_means_all_that_have_arrived(case):
    assert case("some_means_all_that_have_arrived").total("bytes_sent_self") == 48


@pytest.mark.alone
def test_a_test_gets_through_a_flood(case):
    tests = numbers(case("a_test_gets_through_a_flood"), "tests")
    assert len(tests) == 2 and max(tests) < 12000 / 8


@pytest.mark.alone
@pytest.mark.parametrize("lane", LANES)
def test_sends_complete_within_the_hosts_eager_limit(case, lane):
    result = case("sends_complete_without_their_receives", lane, {"I_MPI_EAGER_THRESHOLD": 1 << 20})
    assert result.total("messages_rendezvous") == 300


@pytest.mark.alone
def test_sends_complete_when_the_hosts_limit_is_not_known(case):
    assert case("sends_complete_without_their_receives").total("messages_rendezvous") == 300


@pytest.mark.only_on("intelmpi")
def test_a_send_completes_while_its_receiver_is_away(case):
    assert case("a_send_completes_while_its_receiver_is_away").total("bytes_sent_shm") > 30 << 20


@pytest.mark.parametrize("options, variables, sleeps", [
    ({"wait": "sleep"}, {}, True),
    ({}, {}, False),
    ({}, {"I_MPI_WAIT_MODE": 1}, True),
    ({"wait": "spin"}, {"I_MPI_WAIT_MODE": 1}, False),
])
@pytest.mark.only_on("openmpi")
def test_a_long_wait_sleeps_if_told_to(case, options, variables, sleeps):
    [count] = numbers(case("a_long_wait", variables=variables, **options), "sleeps")
    assert count > 20 if sleeps else count < 5


@needs_two_cores
@pytest.mark.parametrize("cores, wait, yields", [
    (CORES[:2], "auto", False), (CORES[:1] * 2, "auto", True), (CORES[:1] * 2, "spin", False),
], ids=["own-cores", "one-core", "one-core-spin"])
def test_a_rank_yields_only_where_ranks_share_cores(host, tmp_path, cores, wait, yields):
    variables = {**pinion(wait=wait), "OMPI_MCA_mpi_yield_when_idle": 0}
    result = run(on_cores(host, cores, variables, program(host, "patterns.c"), "tests_in_vain"),
                 tmp_path)
    result.assert_cases_passed("tests_in_vain")
    [count] = numbers(result, "yields")
    assert count >= 20000 if yields else count == 0
    assert result.total("bytes_sent_shm") > 0
