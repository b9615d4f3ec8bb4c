"""Legal programs that work on the host MPI alone give the same results under Pinion."""

import pytest
from adapters import on_double
from hosts import ranks
from jobs import device_program, pinion, program, run


def test_unusual_programs(job, host):
    result = job(2, pinion(), program(host, "unusual.c", "-lm"))
    result.assert_cases_passed()
    assert result.total("bytes_sent_shm") > 300 << 20 and result.total("bytes_forwarded") == 0


@pytest.mark.only_on("openmpi")
def test_the_verbs_lane_raises_no_floating_point_exception(job, host):
    case = "messages_raise_no_floating_point_exception"
    result = job(2, on_double(), program(host, "unusual.c", "-lm"), case)
    result.assert_cases_passed(case)
    assert result.total("bytes_sent_verbs") > 100 << 20


@pytest.mark.only_on("openmpi5")
def test_a_revocation_fails_carried_calls(job, host):
    cases = "a_revocation_fails_pending_and_later_calls", "a_send_to_a_rank_that_has_revoked_ends"
    result = job(2, pinion(), program(host, "fault_tolerance.c"), *cases)
    result.assert_cases_passed(*cases)
    assert result.total("bytes_sent_shm") == (4 << 20) + 20


@pytest.mark.only_on("openmpi5")
@pytest.mark.parametrize("case", ["a_revocation_reaches_a_rank_that_waits", "a_survivor_goes_on"])
def test_fault_tolerance_is_left_to_the_host(host, tmp_path, case):
    group = ["--with-ft", "ulfm", *ranks(2, pinion(), program(host, "fault_tolerance.c"), case)]
    result = run(host.launch(group), tmp_path)
    assert f"ok {case}" in result.out and not result.said(), result.out + result.err
    assert "fault tolerance" in result.notes["MPI_COMM_WORLD"]
    assert result.total("bytes_sent_shm") == result.total("collectives") == 0


@pytest.mark.only_on("mpich", "mpich5")
def test_mpichs_fault_tolerance_is_left_to_the_host(job, host):
    result = job(2, {**pinion(), "MPIR_CVAR_ENABLE_FT": 1}, program(host, "patterns.c"), "a_ring")
    result.assert_cases_passed("a_ring")
    assert (result.total("bytes_sent_shm"), result.total("bytes_forwarded")) == (0, 8)


@pytest.mark.alone
def test_threads_use_a_session_through_the_end_of_a_funneled_world(job, host):
    if host.name == "mvapich":
        pytest.skip("MVAPICH sometimes hangs in this program by itself")
    binary = program(host, "session_threads.c")
    alone = job(2, {}, binary)
    if alone.status != 0 or "no sessions" in alone.out:
        pytest.skip("this MPI cannot run the program")
    result = job(2, pinion(), binary)
    assert (result.status, result.err) == (0, alone.err)
    assert result.total("bytes_sent_shm") == 1600


def test_a_session_ends_with_a_freed_receive_into_device_memory(job, host):
    alone = job(2, {}, program(host, "sessions.c"))
    if alone.status != 0 or "no sessions" in alone.out:
        pytest.skip("this MPI cannot run the program")
    result = job(2, pinion(), device_program(host, "sessions.c", "-DON_DEVICE", "-DFREED_RECEIVE"))
    assert (result.status, result.err) == (0, alone.err)
    assert result.total("bytes_device_staged") > 0
