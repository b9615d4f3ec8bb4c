"""A rank's memory in a large job, and who can reach it."""

import re

import pytest
from adapters import on_double
from jobs import pinion, program

pytestmark = pytest.mark.only_on("openmpi")


def kibibytes(result):
    result.assert_cases_passed()
    return [int(number) for number in re.findall(r"KiB: (\d+)", result.out)]


@pytest.mark.alone
def test_64_ranks_on_shared_memory(job, host):
    """Both bounds are those of docs/cluster.md, under "Memory"."""
    binary = program(host, "patterns.c")
    [host_alone] = kibibytes(job(64, {}, binary, "print_memory"))
    result = job(64, pinion(), binary, "print_memory", "all_to_all")
    before, after = kibibytes(result)
    assert after - before < 12 << 10
    assert after - host_alone < 16 << 10  # Pinion's own share, with what it takes in MPI_Init.
    assert result.total("bytes_sent_shm") >= 64 * 63 * 3 << 14


def test_ranks_do_not_run_far_ahead_of_a_root(job, host):
    result = job(4, pinion(), program(host, "patterns.c"), "a_late_root")
    result.assert_cases_passed("a_late_root")
    assert result.total("bytes_sent_shm") >= 3 * 2500 * 16000


def test_a_flood_over_verbs_does_not_deadlock(job, host):
    case = "the_last_message_is_wanted_first"
    result = job(2, on_double(), program(host, "flood.c"), case)
    result.assert_cases_passed(case)
    assert result.total("bytes_sent_verbs") == 48_000_000


def test_no_one_else_gets_in(job, host):
    result = job(2, pinion(), program(host, "closed.c"))
    result.assert_cases_passed()
    assert result.total("bytes_sent_shm") > 0
