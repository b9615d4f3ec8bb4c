"""Device pointers, on the test double of the CUDA driver. test_gpudirect.py has them over RDMA."""

import pytest
from jobs import device_program, fake_driver, pinion, plain_program, program

CRASHES_ALONE = {"device.c": "device_to_device", "device_memory.c": "every_kind",
                 "device_collectives.c": "on_the_world", "device_other_calls.c": "reduce_local"}


@pytest.mark.only_on("mpich")
@pytest.mark.parametrize("source", CRASHES_ALONE)
def test_the_host_alone_cannot_take_them(job, host, source):
    result = job(2, {}, device_program(host, source), CRASHES_ALONE[source])
    assert result.status != 0 and "ok " not in result.out
    assert "segmentation fault" in (result.out + result.err).lower()


@pytest.mark.parametrize("lanes, path", [("shm", "bytes_sent_shm"), ("host", "bytes_forwarded")])
def test_point_to_point(job, host, lanes, path):
    result = job(2, pinion(lanes=lanes), device_program(host))
    result.assert_cases_passed()
    assert result.total(path) > 3 << 20 and result.total("bytes_device_staged") > 4 << 20
    assert (result.total("bytes_device_ipc") > 4 << 20) == (lanes == "shm")
    assert result.total("bytes_device_kernel") > 0 and result.notes["cuda"] == "a driver is loaded"


@pytest.mark.only_on("mpich")
@pytest.mark.parametrize("api", ["driver", "static", "shared"])
def test_every_kind_of_memory(job, host, api):
    result = job(2, pinion(), device_program(host, "device_memory.c", api=api))
    result.assert_cases_passed()
    assert result.total("bytes_device_ipc") > 2 * (40 + 4 * 9) << 20


@pytest.mark.parametrize("count, lanes", [(2, "host"), (3, "shm"), (4, "shm")])
def test_collectives(job, host, count, lanes):
    result = job(count, pinion(lanes=lanes), device_program(host, "device_collectives.c"))
    result.assert_cases_passed()
    assert result.total("bytes_device_staged") > 100000


def test_local_and_one_sided_calls_and_files(job, host):
    result = job(2, pinion(), device_program(host, "device_other_calls.c"))
    result.assert_cases_passed()
    assert result.total("bytes_device_staged") > 100000


@pytest.mark.only_on("openmpi")
@pytest.mark.parametrize("calls, lost, counter", [
    ("cuIpcGetMemHandle", "IPC", "bytes_device_ipc"),
    ("cuIpcOpenMemHandle", "IPC", "bytes_device_ipc"),
    ("cuModuleLoadData", "pack kernel", "bytes_device_kernel"),
    ("cuLaunchKernel,cuMemcpy2DAsync", "pack kernel", "bytes_device_kernel"),
    ("cuMemHostRegister,cuIpcOpenMemHandle", "pinned host memory", "bytes_device_ipc"),
])
def test_a_refusal_falls_back_and_is_named(job, host, calls, lost, counter):
    cases = "device_to_device", "scattered", "many_at_once"
    result = job(2, {**pinion(), "FAKE_CUDA_FAIL": calls}, device_program(host), *cases)
    result.assert_cases_passed(*cases)
    assert f"no {lost} (" in result.notes["cuda"] and result.total(counter) == 0


@pytest.mark.only_on("mpich")
@pytest.mark.parametrize("case", ["cuda_is_left_alone", "repeated_host_messages_ask_nothing",
                                  "an_address_changes_its_kind", "a_block_becomes_device_memory",
                                  "strided_blocks_take_few_calls"])
def test_what_the_driver_is_asked(job, host, case):
    result = job(2, pinion(), device_program(host, "driver_calls.c"), case)
    result.assert_cases_passed(case)
    assert result.total("bytes_sent_shm") > 0 and result.total("memtype_queries") > 0


def test_memory_types_without_userfaultfd(job, host):
    cases = "repeated_host_messages_ask_nothing", "an_address_changes_its_kind"
    result = job(2, pinion(), plain_program("refuse.c"), "userfaultfd",
                 device_program(host, "driver_calls.c"), *cases)
    result.assert_cases_passed(*cases)
    assert result.total("memtype_hits") > 1000


@pytest.mark.parametrize("case, failing, words", [
    ("a_failed_copy_is_an_error_at_both_ends", "", "could not read its GPU"),
    ("a_failed_copy_is_an_error_at_both_ends", "cuIpcOpenMemHandle", "could not read its GPU"),
    ("a_window_on_the_device_is_an_error", "", "window on device memory"),
])
def test_errors_name_their_cause(job, host, case, failing, words):
    variables = {**pinion(), "FAKE_CUDA_FAIL": failing}
    result = job(2, variables, device_program(host, "driver_calls.c"), case)
    assert (result.status, result.out) == (0, f"ok {case}\n"), result.err
    assert words in result.err and result.said() == result.err.splitlines()


def test_a_driver_that_is_opened_late_is_found(job, host):
    result = job(2, pinion(), device_program(host, "late_driver.c", api=None))
    result.assert_cases_passed()
    assert result.total("bytes_device_staged") == 2 * (4 << 20)


def test_mpi_may_end_after_cuda(job, host):
    result = job(2, pinion(), device_program(host, "late_finalize.c"))
    result.assert_clean()
    # After so late an end, the Hydra of MPICH 5 kills a rank as soon as the other has exited.
    assert {rank["bytes_device_ipc"] for rank in result.counters} == {2 << 20}


def test_sessions_stage_them(job, host):
    if job(2, {}, program(host, "sessions.c")).out:
        pytest.skip("this MPI has no sessions")
    result = job(2, pinion(), device_program(host, "sessions.c", "-DON_DEVICE"))
    result.assert_clean()
    assert result.total("bytes_device_staged") == 6 * 100000


def test_the_query_tells_the_truth_before_cuda_is_loaded(job, host):
    binary = program(host, "early_and_unwrapped.c")
    if not fake_driver() or "query: 1" in job(2, {}, binary).out:
        pytest.skip("built without the CUDA Toolkit, or this MPI takes device pointers itself")
    with_driver = {"LD_LIBRARY_PATH": fake_driver()[0]}
    for variables, answer in [(pinion(), 0), ({**pinion(), **with_driver}, 1),
                              ({**pinion(enable="off"), **with_driver}, 0)]:
        assert job(2, variables, binary).out.count(f"query: {answer}") == 2
