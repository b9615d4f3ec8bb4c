"""MPI's point-to-point semantics on shared memory, and where Pinion forwards."""

import os
from pathlib import Path

import pytest
from hosts import ROOT, ranks, read_counters
from jobs import pinion, plain_program, program, run

# What every host gets right alone, and so must get right when Pinion forwards to it.
SOUND_ON_HOSTS = {
    "messages.c": ["every_mode_and_size", "receives_come_late", "exchanges", "open_ended_shift",
                   "probes", "bad_arguments"],
    "requests.c": ["arrays_mix_with_the_hosts_requests", "a_cancelled_receive_takes_nothing",
                   "a_freed_send_still_arrives"],
    "communicators.c": [],
}


@pytest.mark.parametrize("count", [2, 5])
@pytest.mark.parametrize("source", ["messages.c", "requests.c", "datatypes.c", "threads.c",
                                    "newer_calls.c"])
def test_carried(job, host, source, count):
    result = job(count, pinion(), program(host, source))
    result.assert_cases_passed()
    assert result.total("bytes_sent_shm") > 0 and result.total("bytes_forwarded") == 0


@pytest.mark.alone
@pytest.mark.parametrize("count", [2, 3])
def test_threads_race_through_every_kind_of_call(job, host, count):
    """test_sanitizers.py runs the same program."""
    result = job(count, {**pinion(), "ROUNDS": 24 if count == 2 else 10}, program(host, "races.c"))
    result.assert_cases_passed("the_same_calls_at_once", "different_calls_at_once")
    assert result.total("bytes_sent_shm") > 50 << 20 and result.total("bytes_forwarded") == 0
    assert result.total("collectives") > 700


@pytest.mark.parametrize("source", SOUND_ON_HOSTS)
def test_forwarded(job, host, source):
    cases = SOUND_ON_HOSTS[source]
    result = job(2, pinion(lanes="host"), program(host, source), *cases)
    result.assert_cases_passed(*cases)
    assert result.total("bytes_forwarded") > 0 and result.total("bytes_sent_shm") == 0


@pytest.mark.parametrize("count", [2, 5])
def test_every_intracommunicator_is_carried(job, host, count):
    cases = ["intracommunicators", "nonblocking_duplicates_stay_apart"]
    result = job(count, pinion(), program(host, "communicators.c"), *cases)
    result.assert_cases_passed(*cases)
    assert result.total("bytes_sent_shm") > 0 and result.total("bytes_forwarded") == 0


def test_an_intercommunicator_is_forwarded(job, host):
    result = job(4, pinion(), program(host, "communicators.c"), "intercommunicator")
    result.assert_cases_passed("intercommunicator")
    assert result.total("bytes_forwarded") == 2 * 4 + 4 * 4


def test_a_rank_that_no_lane_reaches_makes_only_its_communicators_forwarded(host, tmp_path):
    binary = program(host, "communicators.c")
    groups = ranks(1, pinion(lanes="host"), binary), ranks(3, pinion(), binary)
    result = run(host.launch(*groups), tmp_path)
    result.assert_cases_passed()
    assert all(rank["bytes_forwarded"] > 0 for rank in result.counters)
    assert [rank["bytes_sent_shm"] > 0 for rank in result.counters] == [False, True, True, True]


# The bytes that each case of flood.c sends.
FLOODS = {"a_million_messages_and_a_late_receiver": 400_000_000,
          "slow_consumer_of_small_messages": 419_428_000,
          "distracted_consumer_of_larger_messages": 420_000_000,
          "the_last_message_is_wanted_first": 48_000_000, "receiver_behind_a_barrier": 4_000_000}


@pytest.mark.alone
@pytest.mark.parametrize("case", FLOODS)
def test_floods_neither_deadlock_nor_pile_up(job, host, case):
    result = job(2, pinion(), program(host, "flood.c"), case)
    result.assert_cases_passed(case)
    assert result.total("bytes_sent_shm") == FLOODS[case]


def test_messages_over_4_gib(job, host):
    result = job(2, pinion(), program(host, "huge.c"))
    result.assert_cases_passed()
    assert result.total("bytes_sent_shm") == 2 * 4097 << 20


def test_errors_reach_the_handler(job, host):
    cases = ["the_communicators_handler_runs_once", "an_array_has_its_errors_in_the_statuses",
             "a_test_of_all_reports_the_hosts_error", "a_barrier_completes_a_freed_receive"]
    result = job(2, pinion(), program(host, "errors.c"), *cases)
    result.assert_cases_passed(*cases)
    assert result.total("bytes_sent_shm") > 0


def test_what_pinion_supplies_works_when_it_is_off(job, host):
    cases = ["statuses_of_arrays", "large_count_forms"]
    result = job(2, pinion(enable="off"), program(host, "newer_calls.c"), *cases)
    result.assert_cases_passed(*cases)


def test_spawned_jobs_are_carried_within_and_forwarded_between(host, tmp_path):
    command = host.launch(ranks(2, {}, program(host, "spawn.c")))
    if run(command, tmp_path, seconds=60).status != 0:
        pytest.skip("this MPI cannot spawn")
    result = run(command, tmp_path, pinion())
    assert result.status == 0 and not result.said() and result.out.count("ok ") == 2
    [children] = map(read_counters, tmp_path.glob("stats/spawned.*"))
    for counters in *result.counters, *children:
        assert (counters["bytes_sent_shm"], counters["bytes_forwarded"]) == (4, 8)


@pytest.mark.parametrize("arguments", [[], ["world"]], ids=["alone", "round-the-world"])
def test_sessions_are_forwarded(job, host, arguments):
    alone = job(2, {}, program(host, "sessions.c"), *arguments)
    if alone.status != 0 or "no sessions" in alone.out:
        pytest.skip("this MPI cannot run the program")
    result = job(2, pinion(), program(host, "sessions.c"), *arguments)
    assert (result.status, result.err) == (0, alone.err)
    assert result.total("bytes_forwarded") >= 200000
    assert result.total("bytes_sent_shm") == 300000 * len(arguments)  # With a broadcast.


def test_one_rank_alone(job, host):
    result = job(1, pinion(), program(host, "messages.c"))
    result.assert_cases_passed()
    assert result.total("bytes_sent_self") > 0 and result.total("bytes_forwarded") == 0


@pytest.fixture
def cross_memory_calls():
    yama = Path("/proc/sys/kernel/yama/ptrace_scope")
    if yama.exists() and int(yama.read_text()) > 0:
        pytest.skip("Yama keeps the ranks from each other's memory")


@pytest.mark.skipif(os.cpu_count() < 2, reason="a pipeline needs two processors")
def test_a_send_that_is_waited_for_tries_both_ways(job, host, cross_memory_calls):
    result = job(2, pinion(), program(host, "messages.c"), "halo_exchanges")
    result.assert_cases_passed()
    assert 0 < result.total("bytes_streamed") < result.total("bytes_sent_shm")


def test_a_send_that_is_left_alone_is_copied_once(job, host, cross_memory_calls):
    result = job(2, pinion(), program(host, "messages.c"), "receives_come_late")
    result.assert_cases_passed()
    assert result.total("messages_rendezvous") > 0 and result.total("bytes_streamed") == 0


@pytest.mark.parametrize("call", ["process_vm", "membarrier"])
@pytest.mark.parametrize("refused", [1, 2], ids=["one-rank", "both"])
def test_a_refused_system_call_changes_nothing(host, tmp_path, call, refused):
    binary = program(host, "requests.c")
    # The hosts' own transports need the same calls unless told otherwise.
    variables = {**pinion(), "UCX_TLS": "posix,self", "MPIR_CVAR_CH4_CMA_ENABLE": 0,
                 "OMPI_MCA_btl_vader_single_copy_mechanism": "none", "OMPI_MCA_smsc": "^cma"}
    prefixes = [[plain_program("refuse.c"), call] if rank < refused else [] for rank in range(2)]
    result = run(host.launch(*(ranks(1, variables, *prefix, binary) for prefix in prefixes)),
                 tmp_path)
    result.assert_cases_passed()
    assert result.total("bytes_sent_shm") > 0
    assert call != "process_vm" or result.total("bytes_streamed") > 4 << 20


def test_the_pool(job, host):
    result = job(2, pinion(), program(host, "pool.c"))
    result.assert_cases_passed()
    assert result.total("alloc_mem_calls") > 2 * 80000 and result.total("bytes_sent_shm") > 0


def test_alloc_mem_can_be_left_to_the_host(job, host):
    case = "print_what_stays_mapped"
    alone, left, pooled = (job(2, variables, program(host, "pool.c"), case)
                           for variables in ({}, pinion(alloc_mem="host"), pinion()))
    for result in left, pooled:
        result.assert_cases_passed(case)
        assert result.total("bytes_sent_shm") == 2 * 16 << 20
        assert result.total("alloc_mem_calls") == 2 * 25
    assert "still mapped: 16\n" in pooled.out  # Only the pool keeps freed memory.
    assert left.out == alone.out != pooled.out


def test_the_adapter_agrees_with_the_header(job, host):
    abi = "openmpi" if host.is_open_mpi else "standard" if host.has_standard_abi else "mpich"
    flags = "-std=c++20", f"-I{ROOT}", f"-DPINION_ABI={abi}"
    job(1, {}, program(host, "adapter.cc", *flags)).assert_clean()
