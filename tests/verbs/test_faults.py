"""Faults give an error that names rank, peer and cause. test_cluster.py has a real link."""

import os
import re

import pytest
from adapters import adapter_counts, on_double
from hosts import ranks
from jobs import pinion, program, run


def run_pair(host, folder, first, second, source, case):
    binary = program(host, source)
    return run(host.launch(ranks(1, first, binary, case), ranks(1, second, binary, case)), folder)


@pytest.mark.only_on("openmpi")
@pytest.mark.parametrize("fault", ["drop_datagrams=3-8", "stray_datagrams=1"])
def test_lost_and_stray_datagrams_do_no_harm(job, host, tmp_path, fault):
    result = job(2, on_double(faults=fault), program(host, "patterns.c"), "a_large_message_once")
    result.assert_cases_passed()
    assert result.total("bytes_sent_verbs") == 2 << 20
    for adapter in adapter_counts(tmp_path):
        assert adapter["rc_queue_pairs"] == 1
        assert "stray" in fault or adapter["datagrams"] > 8


@pytest.mark.only_on("openmpi")
@pytest.mark.parametrize("faults", ["queue_pairs=1", "queue_pairs=0,drop_datagrams=50-70",
                                    "queue_pairs=1,stray_datagrams=1"])
def test_exhausted_queue_pairs_lose_no_peer(host, tmp_path, faults):
    command = program(host, "messages.c"), "exchanges"
    result = run(host.launch(ranks(1, on_double(faults=faults), *command),
                             ranks(2, on_double(), *command)), tmp_path)
    result.assert_cases_passed("exchanges")
    assert result.counters[0]["datagram_connections"] > 0 == result.total("bytes_forwarded")


@pytest.mark.only_on("openmpi")
def test_a_stalled_send_queue_is_restarted(job, host, tmp_path):
    result = job(2, on_double(faults="stall_read=1"), program(host, "faults.c"),
                 "a_receiver_is_late")
    result.assert_cases_passed()
    assert [adapter["reads"] for adapter in adapter_counts(tmp_path)] == [1, 1]


@pytest.mark.only_on("mpich")
@pytest.mark.parametrize("fault, cause", [
    ("fail_send=7", "remote operation error"), ("fail_read=3", "remote access error"),
    ("link_down=20", "link is down"), ("fatal=20", "catastrophic error"),
])
def test_a_failed_connection_is_an_error_at_both_ends(host, tmp_path, fault, cause):
    result = run_pair(host, tmp_path, on_double(faults=fault), on_double(), "faults.c",
                      "exchange_until_it_fails")
    assert (result.status, result.out) == (0, "ok exchange_until_it_fails\n"), result.err
    first, second = sorted(result.err.splitlines())
    assert re.match(f"pinion: rank 0: lost rank 1: mlx5_0 port 1 .*{cause}", first)
    assert second.startswith("pinion: rank 1: lost rank 0: ")


@pytest.mark.only_on("openmpi")
def test_a_handshake_that_is_not_answered_in_time_is_an_error(job, host):
    result = job(2, on_double(connect_timeout=1), program(host, "faults.c"),
                 "a_peer_is_stopped_before_the_handshake")
    assert result.status == 0 and len(result.said()) == 1, result.err
    assert re.search("rank 0: lost rank 1: no answer to a handshake .* within 1 s", result.err)


@pytest.mark.only_on("openmpi")
def test_a_loss_that_no_call_reports_ends_the_job(host, tmp_path):
    result = run_pair(host, tmp_path, on_double(faults="drop_datagrams=3-", connect_timeout=1),
                      on_double(), "faults.c", "a_completed_send_cannot_be_delivered")
    [line] = result.said()
    assert result.status != 0 and re.search("lost rank 1: .*handshake.*cannot be delivered", line)


@pytest.mark.only_on("mpich")
def test_the_default_handler_ends_the_job(host, tmp_path):
    result = run_pair(host, tmp_path, on_double(faults="fail_read=3"), on_double(), "faults.c",
                      "fatal_by_default")
    assert result.status != 0 and "ok" not in result.out
    assert "pinion: rank 0: lost rank 1" in result.err


@pytest.mark.only_on("openmpi")
@pytest.mark.parametrize("lane, cause", [("shm", "has ended"), ("verbs", "it has ended")])
def test_a_killed_peer(host, tmp_path, lane, cause):
    variables = on_double() if lane == "verbs" else pinion()
    command = program(host, "faults.c"), "a_peer_is_killed"
    outliving = "sh", "-c", '"$@" 2>/dev/null; sleep 60', "-"
    before = set(os.listdir("/dev/shm"))
    groups = ranks(1, variables, *command), ranks(1, variables, *outliving, *command)
    result = run(host.launch(*groups), tmp_path)
    assert result.status != 0 and "rank 0 was told" in result.out, result.err
    [line] = result.said()
    assert re.match(f"pinion: rank 0: lost rank 1: .*{cause}", line)
    assert not [name for name in set(os.listdir("/dev/shm")) - before if "pinion" in name.lower()]


@pytest.mark.only_on("openmpi")
def test_a_stopped_peer_is_not_lost(job, host):
    result = job(2, pinion(), program(host, "faults.c"), "a_peer_is_stopped")
    result.assert_cases_passed()
    assert result.total("bytes_sent_shm") > 200000
