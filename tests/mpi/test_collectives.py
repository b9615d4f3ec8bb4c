"""The collectives that Pinion performs within a node."""

import pytest
from hosts import ROOT
from jobs import pinion, program

SOUND = ["right_data", "the_same_bits_everywhere_and_every_time", "a_barrier_waits_for_every_rank",
         "no_receive_of_the_programs_takes_their_messages"]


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
def test_a_failure_is_passed_down_the_tree(job, binary):
    result = job(6, pinion(), binary, "counts_that_differ")
    assert result.status == 0 and "ok counts_that_differ" in result.out
    assert result.said() == ["pinion: rank 5: a collective has failed on another rank"]


def test_bad_arguments_fare_as_on_the_host(job, binary):
    alone, result = (job(2, variables, binary, "bad_arguments") for variables in ({}, pinion()))
    result.assert_cases_passed("bad_arguments")
    assert result.out == alone.out and result.total("collectives") > 0
