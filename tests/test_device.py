"""Device pointers, on the test double of the CUDA driver. test_verbs.py sends them over RDMA."""

import pytest
from jobs import device_program, pinion


def test_the_host_alone_cannot_take_them(job, host):
    result = job(2, {}, device_program(host), "device_to_device")
    assert result.status != 0 and "Segmentation fault" in result.out + result.err


@pytest.mark.parametrize("lanes, path", [("shm", "bytes_sent_shm"), ("host", "bytes_forwarded")])
def test_they_cross(job, host, lanes, path):
    result = job(2, pinion(lanes=lanes), device_program(host))
    result.assert_cases_passed()
    assert result.total(path) > 3 << 20 and result.total("bytes_device_staged") > 4 << 20


def test_a_driver_that_is_opened_late_is_found(job, host):
    result = job(2, pinion(), device_program(host, "late_driver.c"))
    result.assert_cases_passed()
    assert result.total("bytes_device_staged") == 2 * (4 << 20)
