"""A rank's memory in a large job, and who can reach it."""

import re

import pytest
from adapters import on_double
from jobs import pinion, program

pytestmark = pytest.mark.only_on("openmpi")


def kibibytes(result):
    result.assert_cases_passed()
    return [int(number) for number in re.findall(r"KiB: (\d+)", result.out)]


def test_64_ranks_on_shared_memory(job, host):
    binary = program(host, "patterns.c")
    [alone] = kibibytes(job(64, {}, binary, "print_memory"))
    result = job(64, pinion(), binary, "all_to_all")
    assert kibibytes(result)[0] - alone < 16 << 10
    assert result.total("bytes_sent_shm") == 64 * 63 * 5 << 14


def test_a_flood_over_verbs_is_bounded(job, host):
    case = "a_million_messages_and_a_late_receiver"
    result = job(2, on_double(), program(host, "flood.c"), case)
    result.assert_cases_passed(case)
    assert result.total("bytes_sent_verbs") == 400_000_000


def test_no_one_else_gets_in(job, host):
    result = job(2, pinion(), program(host, "closed.c"))
    result.assert_cases_passed()
    assert result.total("bytes_sent_shm") > 0
