"""The collectives that Pinion performs within a node."""

import re

import pytest
from adapters import on_double
from hosts import ROOT
from jobs import pinion, program

SOUND = ["right_data", "the_same_bits_everywhere_and_every_time", "a_barrier_waits_for_every_rank",
         "no_receive_of_the_programs_takes_their_messages", "a_late_reader_gets_every_broadcast",
         "sums_of_columns"]


@pytest.fixture
def binary(host):
    return program(host, "collectives.c", f"-I{ROOT}")


@pytest.mark.parametrize("count", [2, 3, 7])
def test_results(job, binary, count):
    cases = SOUND + (["every_type_and_operation", "counts_that_differ",
                      "a_left_message_reaches_no_other_kind"] if count == 2 else [])
    result = job(count, pinion(), binary, *cases)
    result.assert_cases_passed(*cases)
    assert result.total("bytes_sent_shm") > count << 20
    assert all(rank["collectives"] > 66 for rank in result.counters)


@pytest.mark.only_on("openmpi")
@pytest.mark.alone
def test_every_size_up_to_64(job, binary):
    result = job(64, {**pinion(), "EVERY_SIZE": 1}, binary, "right_data")
    result.assert_cases_passed("right_data")
    assert all(rank["bytes_sent_shm"] > 0 for rank in result.counters)


@pytest.mark.only_on("openmpi")
@pytest.mark.parametrize("count", [2, 10])
def test_more_communicators_than_flags(job, binary, count):
    result = job(count, pinion(), binary, "communicators_take_turns_with_the_flags")
    result.assert_cases_passed("communicators_take_turns_with_the_flags")
    assert all(rank["collectives"] > 1400 for rank in result.counters)


def test_counts_on_both_sides_of_a_flags_size_are_an_error(job, binary):
    result = job(2, pinion(), binary, "sums_of_different_lengths")
    assert result.status != 0 and "MPI_Allreduce" in result.err and "4000 bytes" in result.err


@pytest.mark.only_on("openmpi")
def test_a_failure_is_passed_down_the_tree(job, binary):
    """Rank 4 leads the second of two groups."""
    result = job(9, pinion(), binary, "counts_that_differ")
    assert result.status == 0 and "ok counts_that_differ" in result.out
    assert sorted(result.said()) == [f"pinion: rank {rank}: a collective has failed on another rank"
                                     for rank in range(5, 9)]


def test_bad_arguments_fare_as_on_the_host(job, binary):
    alone, result = (job(2, variables, binary, "bad_arguments") for variables in ({}, pinion()))
    result.assert_cases_passed("bad_arguments")
    assert result.out == alone.out and result.total("collectives") > 0


EVERY_KIND = ["moves", "reductions", "locations", "users_operations", "neighbourhoods",
              "many_at_once", "they_advance_in_the_hosts_calls"]


def run_every_kind(job, host, count, variables):
    """Returns the result, and how many collectives Pinion should have performed on each rank."""
    result = job(count, variables, program(host, "every_collective.c"), *EVERY_KIND, "print_calls")
    result.assert_cases_passed(*EVERY_KIND, "print_calls")
    return result, int(re.search(r"calls: (\d+)", result.out)[1])


def check_every_kind(job, host, count, variables):
    result, calls = run_every_kind(job, host, count, variables)
    assert all(rank["collectives"] >= calls for rank in result.counters)
    return result


def test_every_kind_in_every_form(job, host):
    check_every_kind(job, host, 2, pinion())


@pytest.mark.only_on("openmpi")
@pytest.mark.parametrize(("count", "counts"), [(3, 5), (6, 4), (11, 3)])
def test_every_kind_on_more_ranks(job, host, count, counts):
    """The host's collectives are the reference, and MPICH's crawl on a crowded node."""
    check_every_kind(job, host, count, {**pinion(), "COUNTS": counts})


@pytest.mark.only_on("openmpi")
def test_they_can_be_left_to_the_host(job, host):
    result, _ = run_every_kind(job, host, 2, {**pinion(collectives="host"), "COUNTS": 1})
    assert result.total("collectives") == 0


@pytest.mark.only_on("openmpi")
def test_they_can_be_carried_between_nodes(job, host):
    result = check_every_kind(job, host, 3, {**on_double(), "PINION_COLLECTIVES": "all"})
    assert result.total("bytes_sent_verbs") > 1 << 20
