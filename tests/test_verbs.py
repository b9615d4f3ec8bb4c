"""The verbs lane on a real kernel's Soft-RoCE. A boot is slow, so one runs all jobs of an MPI."""

import platform
import re
import shlex
from pathlib import Path

import pytest
from hosts import GUEST, installed, ranks, read_counters
from jobs import BUILT, Result, device_program, fake_driver, pinion, program, run

PACKETS = "/sys/class/infiniband/rxe0/ports/1/hw_counters/sent_pkts"
MTU = 4096
BROKEN = {"LD_PRELOAD": BUILT / "tests/no_invalidation/libpinion.so"}
RELEASES = ["freed_mapped_block", "unmapped", "unmapped_raw", "mapped_over", "discarded_raw",
            "remapped_onto", "attached_over", "file_truncated", "read_only_source",
            "grown_and_remapped"]
ROUNDS = 10  # Of the loops in memory.c.


def verbs(**options):
    return pinion(lanes="verbs", **options)


def jobs_for(host):
    memory = program(host, "memory.c")
    no_kernel_witness = program(host, "refuse.c"), "userfaultfd"
    # Large buffers are mapped anew at the same address, which a stale registration gets wrong.
    churn = {**verbs(), "MALLOC_MMAP_THRESHOLD_": 65536}
    netpipe = host.netpipe, "-i", "-p", 3, "-n", 2
    jobs = {
        "netpipe": [ranks(2, churn, *netpipe, "-l", 131072, "-u", 524288)],
        "netpipe_broken": [ranks(2, {**churn, **BROKEN}, *netpipe, "-l", 131072, "-u", 524288)],
        "netpipe_all_sizes": [ranks(2, verbs(), *netpipe)],
        "messages": [ranks(3, verbs(), program(host, "messages.c"))],
        "requests": [ranks(2, verbs(), program(host, "requests.c"))],
        "releases": [ranks(2, verbs(), memory, *RELEASES)],
        "releases_broken": [ranks(2, {**verbs(), **BROKEN}, memory, "discarded_raw")],
        "releases_by_symbols": [ranks(2, verbs(), *no_kernel_witness, memory)],
        "reuse": [ranks(2, verbs(), memory, "reused_buffer", "alloc_mem_loop")],
        "dereg_eager": [ranks(2, verbs(dereg="eager"), memory, "reused_buffer")],
        "dereg_free": [ranks(2, verbs(dereg="free"), memory, "malloc_loop")],
        "alloc_mem_register": [ranks(2, verbs(alloc_mem="register"), memory, "alloc_mem_loop")],
        "tiny_cache": [ranks(2, verbs(cache_max_bytes="64K"), memory, "reused_buffer")],
        "auto": [ranks(2, pinion(), memory, "reused_buffer")],
        "two_lanes": [ranks(2, pinion(), program(host, "messages.c"), "exchanges"),
                      ranks(1, verbs(), program(host, "messages.c"), "exchanges")],
    }
    if fake_driver():
        jobs["device"] = [ranks(2, verbs(), device_program(host))]
    # Last, after libibverbs has been removed. One rank is beyond shared memory, so Pinion looks.
    ring = program(host, "messages.c"), "open_ended_shift"
    jobs["no_library_alone"] = [ranks(3, {}, *ring)]
    jobs["no_library"] = [ranks(2, pinion(), *ring), ranks(1, pinion(lanes="host"), *ring)]
    return jobs


class Guest(dict):
    """Each job's Result, with the packets that the kernel counted meanwhile in `packets`."""

    def __init__(self, host, folder):
        jobs = jobs_for(host)
        # The MPI's own traffic stays off the device, so that every packet is Pinion's.
        script = ["export UCX_TLS=sm,self OMPI_MCA_pml=ob1 OMPI_MCA_btl=self,vader",
                  "export OMPI_MCA_osc=sm"]
        for name, groups in jobs.items():
            if name == "no_library_alone":
                script.append("rm /usr/lib/*/libibverbs.so*")  # Only the guest's view changes.
            script.append(f"(mkdir {name}; cd {name}; cat {PACKETS} >before; "
                          f"timeout -k 5 200 {shlex.join(host.launch(*groups))} >out 2>err; "
                          f"echo $? >status; cat {PACKETS} >after)")
        run([GUEST, "\n".join(script)], folder, {"RDMA_GUEST_OUT": folder}, 700).assert_clean()
        self.folder = folder
        self.packets = {}
        for name in jobs:
            text = {path.name: path.read_text(errors="replace")
                    for path in Path(folder, name).iterdir() if path.is_file()}
            self[name] = Result(int(text["status"]), text["out"], text["err"],
                                read_counters(folder / name / "stats"))
            self.packets[name] = int(text["after"]) - int(text["before"])


@pytest.fixture(scope="module", params=[host for host in installed() if host.netpipe],
                ids=lambda host: host.name)
def guest(request, tmp_path_factory):
    if platform.machine() != "x86_64":
        pytest.skip("the guest is an x86-64 machine that runs this machine's programs")
    return Guest(request.param, tmp_path_factory.mktemp("guest"))


@pytest.mark.parametrize("name, largest", [("netpipe", 524291), ("netpipe_all_sizes", 8388611)])
def test_netpipe(guest, name, largest):
    result = guest[name]
    assert result.status == 0 and "failed" not in result.err and not result.said(), result.err
    sizes = [int(size) for size in re.findall(r"(\d+) bytes.*check passed", result.err)]
    carried = result.total("bytes_sent_verbs")
    assert max(sizes) >= largest and carried >= 2 * 2 * sum(sizes)
    assert result.total("bytes_sent_shm") == result.total("bytes_forwarded") == 0
    assert result.total("cache_hits") > 0

    # Besides its payload, a message costs some control packets and their acknowledgements.
    messages = result.total("messages_eager") + result.total("messages_rendezvous")
    assert carried / MTU <= guest.packets[name] <= 1.1 * carried / MTU + 10 * messages + 100


def test_netpipe_fails_without_invalidation(guest):
    assert guest["netpipe"].total("invalidations") > 0
    assert "Integrity check failed" in guest["netpipe_broken"].err


def test_a_release_corrupts_data_without_invalidation(guest):
    assert "failed: holds(" in guest["releases_broken"].err


@pytest.mark.parametrize("name", ["messages", "requests", "releases", "releases_by_symbols"])
def test_data_is_right(guest, name):
    guest[name].assert_cases_passed()
    assert guest[name].total("bytes_sent_verbs") > 0 and guest[name].total("registrations") > 0


def test_malloc_blocks_are_cached_without_userfaultfd(guest):
    assert guest["releases_by_symbols"].total("cache_hits") > 6 * ROUNDS


def test_a_buffer_is_registered_once_for_each_right(guest):
    guest["reuse"].assert_cases_passed()
    assert [rank["registrations"] for rank in guest["reuse"].counters] == [2 * 2, 2 * 2]


@pytest.mark.parametrize("name", ["dereg_eager", "dereg_free", "alloc_mem_register"])
def test_options_that_deregister_sooner(guest, name):
    guest[name].assert_cases_passed()
    assert [rank["registrations"] for rank in guest[name].counters] == [2 * ROUNDS, 2 * ROUNDS]


def test_what_cannot_be_pinned_is_copied(guest):
    result = guest["tiny_cache"]
    result.assert_cases_passed()
    assert result.total("registrations") == 0
    assert result.total("bytes_streamed") == result.total("bytes_sent_verbs") > 0


def test_auto_prefers_shared_memory(guest):
    guest["auto"].assert_cases_passed()
    assert guest["auto"].total("bytes_sent_shm") > 0 and guest.packets["auto"] == 0


def test_one_communicator_spans_both_lanes(guest):
    guest["two_lanes"].assert_cases_passed()
    lanes = [(rank["bytes_sent_shm"] > 0, rank["bytes_sent_verbs"] > 0)
             for rank in guest["two_lanes"].counters]
    assert lanes == [(True, False), (False, True), (False, True)]


def test_without_libibverbs_pinion_forwards_in_silence(guest):
    result, alone = guest["no_library"], guest["no_library_alone"]
    assert (result.status, result.out, result.said()) == (0, alone.out, [])
    assert len(result.err.splitlines()) == len(alone.err.splitlines())
    assert result.total("bytes_forwarded") == 8
    assert "libibverbs.so.1" in (guest.folder / "no_library/stats/stats.0.json").read_text()


def test_device_pointers_cross(guest):
    if "device" not in guest:
        pytest.skip("built without the CUDA Toolkit, whose header the test double needs")
    guest["device"].assert_cases_passed()
    assert guest["device"].total("bytes_sent_verbs") > 3 << 20
    assert guest["device"].total("bytes_device_staged") > 4 << 20


def test_the_guest_passes_on_arguments_streams_and_status(tmp_path):
    script = 'echo "$1"; ls /sys/class/infiniband >&2; exit 42'
    result = run([GUEST, "sh", "-c", script, "-", "a  b"], tmp_path)
    assert (result.status, result.out, result.err) == (42, "a  b\n", "rxe0\n")
