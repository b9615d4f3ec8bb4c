"""Which memory has userfaultfd armed on it, and until when, by the flag `uw` in smaps."""

import pytest
from adapters import on_double
from jobs import program
from test_cache import has_userfaultfd

pytestmark = pytest.mark.skipif("not has_userfaultfd()", reason="this machine refuses userfaultfd")


# Open MPI, because under Debian's MPICH the patch that UCX puts on mremap drops its last argument.
@pytest.mark.only_on("openmpi")
@pytest.mark.parametrize("case", ["a_childs_mremap_leaves_the_parents_watch",
                                  "a_child_outlives_mpi"])
def test_a_child_of_clone_does_not_touch_the_parent(job, host, case):
    result = job(2, on_double(), program(host, "raw_child.c"), case)
    result.assert_cases_passed(case)
    assert result.total("bytes_sent_verbs") >= 2 << 20
