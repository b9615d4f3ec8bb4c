"""Which memory has userfaultfd armed on it, and until when, by the flag `uw` in smaps."""

from pathlib import Path

import pytest
from adapters import on_double
from command import PINION
from diagnoses import Diagnosis
from hosts import ranks
from jobs import device_program, pinion, program, run
from test_cache import has_userfaultfd

without_gpu = pytest.mark.skipif(Path("/sys/module/nvidia").exists(),
                                 reason="this machine has a GPU, which decides the outcome")
WATCHED, UNWATCHED = "registered_memory_is_watched", "nothing_is_watched"


@pytest.fixture(autouse=True)
def needs_userfaultfd():
    if not has_userfaultfd():
        pytest.skip("this machine refuses userfaultfd")


def expect_on_verbs(result, case):
    result.assert_cases_passed(case)
    assert result.total("bytes_sent_verbs") >= 2 << 20
    if case == UNWATCHED:  # The pool and the malloc block stay registered all the same.
        assert result.total("cache_hits") >= 2 * 2 * 4


def on_gpu_node(folder, disable_hmm):
    """The words that run a command where /sys/module holds only nvidia_uvm."""
    parameters = folder / "module/nvidia_uvm/parameters"
    parameters.mkdir(parents=True)
    (parameters / "uvm_disable_hmm").write_text(f"{disable_hmm}\n")
    words = ["unshare", "--map-root-user", "--mount", "sh", "-ec",
             'mount --bind module /sys/module; exec "$@"', "sh"]
    if run([*words, "true"], folder).status != 0:
        pytest.skip("this user cannot make a mount namespace")
    return words


def test_shared_memory_watches_nothing_beside_a_driver(job, host):
    result = job(2, {**pinion(), "DRIVER": "started"}, device_program(host, "hmm.c", api=None),
                 UNWATCHED)
    result.assert_cases_passed(UNWATCHED)
    assert result.total("bytes_sent_shm") > 8 << 20 and result.total("memtype_hits") > 0


@without_gpu
@pytest.mark.only_on("mpich")
@pytest.mark.parametrize("driver, pageable, switch, case", [
    ("started", "hmm", "auto", UNWATCHED),
    ("loaded", "none", "auto", UNWATCHED),
    ("started", "none", "auto", WATCHED),
    ("started", "ats", "auto", WATCHED),
    ("started", "hmm", "on", WATCHED),
    ("started", "hmm", "on", "small_messages_watch_nothing"),
    ("none", "none", "off", UNWATCHED),
    ("none", "hmm", "auto", "a_late_driver_and_a_cached_buffer"),
    ("none", "hmm", "auto", "a_late_driver_and_a_small_message"),
    ("none", "hmm", "auto", "a_late_driver_and_a_wait"),
])
def test_verbs_follows_the_driver(job, host, driver, pageable, switch, case):
    variables = {**on_double(userfaultfd=switch), "DRIVER": driver, "FAKE_CUDA_PAGEABLE": pageable}
    result = job(2, variables, device_program(host, "hmm.c", api=None), case)
    if case.startswith("small"):
        result.assert_cases_passed(case)
        assert result.total("bytes_sent_verbs") > 0 and result.total("memtype_queries") > 0
    else:
        expect_on_verbs(result, case)


# No driver is loaded: one that comes later, with its first kernel, finds nothing watched.
@pytest.mark.only_on("mpich")
@pytest.mark.parametrize("disable_hmm, case", [("N", UNWATCHED), ("Y", WATCHED)])
def test_verbs_follows_the_machine(host, tmp_path, disable_hmm, case):
    launch = host.launch(ranks(2, on_double(), program(host, "hmm.c"), case))
    result = run([*on_gpu_node(tmp_path, disable_hmm), *launch], tmp_path)
    expect_on_verbs(result, case)
    assert ("through HMM" in result.notes["witnesses"]) == (case == UNWATCHED)


def test_doctor_names_the_switch(tmp_path):
    found = Diagnosis(run([*on_gpu_node(tmp_path, "N"), PINION, "doctor", "--json"], tmp_path))
    found.expect("witnesses", "limited", "through HMM", "PINION_USERFAULTFD=on")


# Open MPI, because under Debian's MPICH the patch that UCX puts on mremap drops its last argument.
@pytest.mark.only_on("openmpi")
@pytest.mark.parametrize("case", ["a_childs_mremap_leaves_the_parents_watch",
                                  "a_child_outlives_mpi"])
def test_a_child_of_clone_does_not_touch_the_parent(job, host, case):
    result = job(2, on_double(userfaultfd="on"), program(host, "raw_child.c"), case)
    expect_on_verbs(result, case)
