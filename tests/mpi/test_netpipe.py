"""Debian's NetPIPE, unmodified, within a node. test_verbs.py runs it over RDMA."""

import re

import pytest
from jobs import pinion


@pytest.fixture
def netpipe(host):
    if not host.netpipe:
        pytest.skip("only Debian's MPIs come with NetPIPE")
    return host.netpipe


def checked_bytes(result):
    """What the integrity checks covered in one direction; all of them must have passed."""
    output = result.out + result.err
    assert result.status == 0 and "failed" not in output and not result.said(), output
    rows = re.findall(r"(\d+) bytes +(\d+) times --> +Integrity check passed", result.err)
    assert max(int(size) for size, _ in rows) > 8 << 20
    return sum(int(size) * int(times) for size, times in rows)


@pytest.mark.alone
@pytest.mark.parametrize("mode", [[], ["-n", 3, "-a", "-S"]], ids=["plain", "preposted-ssend"])
def test_integrity_on_shared_memory(job, netpipe, mode):
    result = job(2, pinion(), netpipe, "-i", "-p", 3, *mode)
    checked = checked_bytes(result)
    assert [rank["bytes_sent_shm"] >= checked for rank in result.counters] == [True, True]
    assert result.total("bytes_forwarded") == 0


def test_integrity_when_forwarded(job, netpipe):
    result = job(2, pinion(lanes="host"), netpipe, "-i", "-p", 3, "-n", 2)
    assert result.total("bytes_forwarded") >= 2 * checked_bytes(result)
    assert result.total("bytes_sent_shm") == 0
