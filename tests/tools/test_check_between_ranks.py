"""PINION_CHECK on deadlocks and on ranks that disagree, and its use in a test suite."""

import pytest
from jobs import PROGRAMS, pinion, program
from reports import findings

on_one_mpi = pytest.mark.only_on("mpich")

# The case of mistakes.c, the route, and words of the finding.
DEADLOCKS = [
    ("receives_head_to_head", "shm", "a message from rank 1 with tag 7 on MPI_COMM_WORLD"),
    ("sends_head_to_head", "host", "rank 0 to receive 4 bytes with tag 7"),
    ("waits_for_another_tag", "shm", "a message from any rank with tag 7"),
    ("receives_during_a_barrier", "host", "the other ranks on MPI_COMM_WORLD, in MPI_Barrier"),
    ("receives_from_a_finished_rank", "shm", "in MPI_Finalize"),
]
MISMATCHES = {
    "another_call": ["MPI_Bcast", "MPI_Reduce"],
    "one_call_more": ["MPI_Bcast", "never"],
    "another_root": ["root 0", "root 1"],
    "another_operation": ["MPI_SUM", "MPI_MAX"],
    "another_size": ["4 bytes", "8 bytes"],
}


@pytest.fixture
def checked(job, host):
    def run_case(*cases, check="on", **options):
        binary = program(host, "mistakes.c", "-O0", "-g")
        return job(2, pinion(check=check, **options), binary, *cases)
    return run_case


@pytest.mark.parametrize("case, lanes, words", DEADLOCKS, ids=[each[0] for each in DEADLOCKS])
def test_a_deadlock_is_explained_and_ends_the_job(checked, tmp_path, case, lanes, words):
    result = checked(case, lanes=lanes)
    assert result.status != 0 and "deadlock: ranks 0, 1 wait for each other" in result.said()[0]
    assert words in result.err and f" {case} (" in result.err
    [found] = findings(tmp_path / "stats")["findings"]
    assert (found["kind"], found["ranks"]) == ("deadlock", [0, 1])
    assert {each["place"]["function"] for each in found["stacks"]} == {case}


@pytest.mark.parametrize("case", ["one_rank_is_slow", "a_reduction_is_slow",
                                  "a_callback_of_finalize_is_slow"])
@on_one_mpi
def test_a_slow_rank_and_types_that_agree_are_no_finding(checked, case):
    result = checked(case, "types_that_agree", check="strict")
    result.assert_cases_passed()
    assert result.total("bytes_sent_shm") > 0


@pytest.mark.parametrize("case", MISMATCHES)
@on_one_mpi
def test_collectives_that_differ_are_named(checked, case):
    said = [line for line in checked(case).said() if "collective" in line]
    assert said and all(words in said[0] for words in MISMATCHES[case])


@pytest.mark.parametrize("check, fails", [("on", False), ("strict", True)])
def test_types_that_differ_are_traced_to_their_line(checked, tmp_path, check, fails):
    result = checked("integers_as_floats", check=check)
    assert (result.status != 0) == fails and "type mismatch" in result.said()[0]
    [found] = findings(tmp_path / "stats")["findings"]
    line = found["stacks"][0]["place"]["line"]
    assert "MPI_Recv(" in (PROGRAMS / "mistakes.c").read_text().splitlines()[line - 1]


@pytest.mark.parametrize("text, is_silent", [
    ("type mismatch: integers_as_floats\n", True),
    ("\ufeff# Known.\r\n\r\n  Type Mismatch :  pass_*  \r\n", True),
    ("*: mistakes", True),
    ("deadlock: integers_as_floats\n", False),
])
@on_one_mpi
def test_a_finding_can_be_suppressed(checked, tmp_path, text, is_silent):
    (tmp_path / "known").write_text(text, newline="")
    result = checked("integers_as_floats", check="strict", check_suppress="known")
    assert (result.status == 0) == (result.said() == []) == is_silent


@on_one_mpi
def test_a_bad_suppression_is_named(checked, tmp_path):
    (tmp_path / "known").write_text("\ndedlock: main\n")
    result = checked("types_that_agree", check_suppress="known")
    assert result.status != 0 and 'line 2, "dedlock: main"' in result.said()[0]
