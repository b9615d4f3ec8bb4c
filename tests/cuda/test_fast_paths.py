"""Streams, device collectives and gdrcopy, by what the CUDA driver's double is asked."""

import subprocess

import gpu_toolkit
import pytest
from hosts import BUILT
from jobs import device_program, pinion

GDRCOPY = {"LD_LIBRARY_PATH": BUILT / "tests/fake_cuda/gdrcopy"}


def run_work(job, host, count, case, variables=None):
    result = job(count, {**pinion(), **(variables or {})}, device_program(host, "driver_work.c"),
                 case)
    result.assert_cases_passed(case)
    assert result.notes["cuda"] == "a driver is loaded"
    return result


@pytest.mark.parametrize("more", [{}, {"PINION_CUDA_ORDER": "default-stream"}, GDRCOPY],
                         ids=["blocking-streams", "default-stream", "gdrcopy"])
def test_streams_hold_up_only_what_follows_them(job, host, more):
    result = job(2, {**pinion(), **more}, device_program(host, "device_streams.c"))
    result.assert_cases_passed()
    assert result.total("bytes_device_ipc") > 1 << 20
    assert ("capturing a graph" in result.notes["cuda"]) == ("PINION_CUDA_ORDER" not in more)


@pytest.mark.only_on("openmpi")
def test_a_short_capture_keeps_the_order(job, host):
    case = "beside_short_captures"
    result = job(2, pinion(), device_program(host, "device_streams.c"), case)
    result.assert_cases_passed(case)
    assert result.notes["cuda"] == "a driver is loaded"


@pytest.mark.only_on("openmpi")
@pytest.mark.parametrize("case, count, path, other", [
    ("a_halo_is_queued_at_once", 2, "ipc", "staged"),
    ("a_small_message_is_one_copy_at_each_end", 2, "staged", "ipc"),
    ("large_collectives_stay_on_the_device", 2, "ipc", "staged"),
    ("large_collectives_stay_on_the_device", 5, "ipc", "staged"),
])
def test_copies_and_waits(job, host, case, count, path, other):
    result = run_work(job, host, count, case, {"FAKE_CUDA_DEVICES": 4})
    assert result.total(f"bytes_device_{path}") > 0 == result.total(f"bytes_device_{other}")


def test_a_host_that_claims_cuda_gets_the_pointer(job, host):
    if host.name == "intelmpi" or host.has_standard_abi:
        pytest.skip("this MPI has no MPIX_Query_cuda_support")
    result = run_work(job, host, 2, "a_host_that_claims_cuda_gets_the_pointer")
    assert result.total("bytes_forwarded") > 0 == result.total("bytes_device_staged")
    result = run_work(job, host, 2, "a_host_that_claims_cuda_gets_the_pointer",
                      {"PINION_CUDA_FORWARD": "staged"})
    assert result.total("bytes_device_staged") > 0


@pytest.mark.only_on("openmpi")
@pytest.mark.parametrize("count, cases, failing", [
    (3, ["every_reduction", "every_move", "in_several_steps"], ""),
    (2, ["every_reduction", "every_move"], "cuIpcOpenMemHandle"),
    (2, ["every_reduction", "every_move"], "cuLaunchKernel"),
])
def test_collectives_give_the_same_bytes_as_on_the_host(job, host, count, cases, failing):
    variables = {**pinion(), "FAKE_CUDA_DEVICES": 2, "FAKE_CUDA_FAIL": failing}
    result = job(count, variables, device_program(host, "device_reductions.c"), *cases)
    result.assert_cases_passed(*cases)
    assert (result.total("bytes_device_kernel") > 1 << 20) == (failing != "cuLaunchKernel")
    assert ("; no " in result.notes["cuda"]) == bool(failing)


@pytest.mark.only_on("openmpi")
def test_every_kernel_is_right_and_assembles(job, host, tmp_path):
    result = job(2, {**pinion(), "FAKE_CUDA_KEEP_PTX": tmp_path},
                 device_program(host, "device_reductions.c"), "every_operation", "every_move")
    result.assert_cases_passed("every_operation", "every_move")
    kernels = list(tmp_path.glob("*.ptx"))
    assert len(kernels) == 2 * 4 + 8 * 10 + 1 and result.notes["cuda"] == "a driver is loaded"
    ptxas = gpu_toolkit.find("bin/ptxas")
    if not ptxas:
        pytest.skip("no CUDA Toolkit with ptxas")
    for kernel in kernels:
        subprocess.run([ptxas, "-arch=sm_80", kernel, "-o", tmp_path / "kernel"], check=True)


@pytest.mark.only_on("openmpi")
def test_gdrcopy_takes_small_messages_and_no_stale_mapping(job, host):
    result = run_work(job, host, 2, "a_freed_buffer_is_never_used_again", GDRCOPY)
    assert result.total("bytes_device_gdrcopy") == 2 * 20 * 200
    assert result.total("bytes_device_staged") == 0 < result.total("invalidations")


@pytest.mark.only_on("openmpi")
def test_a_gdrcopy_that_fails_its_proof_is_left_in_silence(job, host):
    result = run_work(job, host, 2, "a_freed_buffer_is_never_used_again",
                      {**GDRCOPY, "FAKE_GDRCOPY": "deaf"})
    assert result.total("bytes_device_gdrcopy") == 0 < result.total("bytes_device_staged")


@pytest.mark.only_on("openmpi")
@pytest.mark.parametrize("source", ["device.c", "device_memory.c"])
def test_all_messages_with_gdrcopy_on_two_devices(job, host, source):
    result = job(2, {**pinion(), **GDRCOPY, "FAKE_CUDA_DEVICES": 2},
                 device_program(host, source, api="static"))
    result.assert_cases_passed()
    assert result.total("bytes_device_gdrcopy") > 0 and result.total("bytes_device_ipc") > 0
