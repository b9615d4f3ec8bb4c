"""Very many requests and messages, and very large datatypes. Their times are in `tools/bench`."""

import pytest
from jobs import pinion, program


@pytest.mark.parametrize("case", [
    "requests_give_their_handles_back", "matched_messages_give_their_handles_back",
    "sends_that_are_over_need_no_handle", "any_of_a_long_array", "deep_types",
    "structs_that_repeat_a_member"])
def test_many(job, host, case):
    if (host.name, case) == ("intelmpi", "deep_types"):
        pytest.skip("Intel MPI crashes on types 30,000 deep")
    result = job(2, pinion(), program(host, "many.c"), case)
    result.assert_cases_passed(case)
    assert result.total("bytes_sent_shm") > 0


def test_an_error_in_a_mixed_array_is_the_hosts(job, host):
    case = "a_truncated_request_of_the_hosts_beside_pinions"
    alone, result = (job(2, variables, program(host, "many.c"), case)
                     for variables in ({}, pinion()))
    result.assert_cases_passed(case)
    assert result.out == alone.out and result.total("bytes_sent_shm") > 0
