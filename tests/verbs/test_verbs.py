"""The verbs lane on a real kernel's Soft-RoCE."""

import re

import pytest
from guest import Guest, verbs
from hosts import GUEST, installed, ranks
from jobs import NO_INVALIDATION, device_program, fake_driver, pinion, program, run

MTU = 4096
NETPIPE_SIZES = {"netpipe": 524291, "netpipe_all_sizes": 8388611}
ARRAY_KIB = {"a_shifting_halo": 4096, "many_slices": 22000}
HEAP = {"PINION_HEAP": "shared", "EXPECT_HEAP": 1}
ON_UCX = {"MPIR_CVAR_NOLOCAL": 1, "UCX_TLS": "rc,self", "UCX_NET_DEVICES": "rxe0:1",
          "UCX_UD_VERBS_ETH_DGID_CHECK": "n", "UCX_RNDV_THRESH": 16384}


def jobs_for(host):
    messages = program(host, "messages.c")
    # Large buffers are mapped anew at the same address, which a stale registration gets wrong.
    churn = {**verbs(), "MALLOC_MMAP_THRESHOLD_": 65536}
    netpipe = host.netpipe, "-i", "-p", 3, "-n", 2
    sizes = "-l", 131072, "-u", 524288
    heap_cases = (program(host, "heap.c"), "fork_gives_a_snapshot", "madvise_drops_contents",
                  "a_fixed_mapping_replaces_pages", "mremap_moves_pages")
    groups = {
        "netpipe": [ranks(2, churn, *netpipe, *sizes)],
        "netpipe_broken": [ranks(2, {**churn, **NO_INVALIDATION}, *netpipe, *sizes)],
        "netpipe_all_sizes": [ranks(2, verbs(), *netpipe)],
        "messages": [ranks(3, verbs(), messages)],
        "requests": [ranks(2, verbs(), program(host, "requests.c"))],
        "memory": [ranks(2, verbs(), program(host, "memory.c"))],
        "heap": [ranks(2, {**verbs(), **HEAP}, *heap_cases)],
        "heap_broken": [ranks(2, {**verbs(), **HEAP, **NO_INVALIDATION}, *heap_cases)],
        "auto": [ranks(2, pinion(), messages, "exchanges")],
        "two_lanes": [ranks(2, pinion(), messages, "exchanges"),
                      ranks(1, verbs(), messages, "exchanges")],
    }
    if host.is_open_mpi:  # The lane is the same under every MPI, and a guest is slow.
        return {name: host.launch(*groups[name]) for name in NETPIPE_SIZES}
    patterns = program(host, "patterns.c")
    for case in "from_static_data", "from_huge_pages", *ARRAY_KIB:
        groups[case] = [ranks(2, verbs(), patterns, case)]
    groups["huge_pages_broken"] = [ranks(2, {**verbs(), **NO_INVALIDATION}, patterns,
                                         "from_huge_pages")]
    if fake_driver():
        groups["device"] = [ranks(2, verbs(), device_program(host))]
    shift = messages, "open_ended_shift"
    return {
        "reserve_huge_pages": "echo 8 >/proc/sys/vm/nr_hugepages; "
                              "export UCX_SYSV_HUGETLB_MODE=n UCX_POSIX_HUGETLB_MODE=n",
        **{name: host.launch(*job) for name, job in groups.items()},
        **{f"ucx_{case}": host.launch(ranks(2, ON_UCX, patterns, case)) for case in ARRAY_KIB},
        "remove_library": "rm /usr/lib/*/libibverbs.so*",  # Only from the guest's view.
        "no_library_alone": host.launch(ranks(3, {}, *shift)),
        # One rank is beyond shared memory, so Pinion looks for verbs.
        "no_library": host.launch(ranks(2, pinion(), *shift),
                                  ranks(1, pinion(lanes="host"), *shift)),
    }


@pytest.fixture(scope="module")
def guests(tmp_path_factory):
    return {host.name: Guest(jobs_for(host), tmp_path_factory.mktemp("guest"))
            for host in installed() if host.netpipe}


@pytest.fixture
def guest(guests):
    if "mpich" not in guests:
        pytest.skip("needs Debian's MPICH")
    return guests["mpich"]


@pytest.mark.only_on("openmpi", "mpich")
@pytest.mark.parametrize("name, largest", NETPIPE_SIZES.items())
def test_netpipe(guests, host, name, largest):
    result = guests[host.name][name]
    assert result.status == 0 and "failed" not in result.err and not result.said(), result.err
    sizes = [int(size) for size in re.findall(r"(\d+) bytes.*check passed", result.err)]
    carried = result.total("bytes_sent_verbs")
    assert max(sizes) >= largest and carried >= 2 * 2 * sum(sizes)
    assert result.total("bytes_sent_shm") == result.total("bytes_forwarded") == 0
    assert result.total("cache_hits") > 0

    # Besides its payload, a message costs some control packets and their acknowledgements.
    messages = result.total("messages_eager") + result.total("messages_rendezvous")
    assert carried / MTU <= result.packets <= 1.1 * carried / MTU + 10 * messages + 100


def test_netpipe_fails_without_invalidation(guest):
    assert guest["netpipe"].total("invalidations") > 0
    assert "Integrity check failed" in guest["netpipe_broken"].err


@pytest.mark.parametrize("name", ["messages", "requests", "memory", "heap"])
def test_data_is_right(guest, name):
    guest[name].assert_cases_passed()
    assert guest[name].total("bytes_sent_verbs") > 0 and guest[name].total("registrations") > 0


@pytest.mark.parametrize("case, array_kib", ARRAY_KIB.items())
def test_parts_of_an_array_take_few_registrations_and_little_memory(guest, case, array_kib):
    own, peer = guest[case], guest[f"ucx_{case}"]
    own.assert_cases_passed()
    assert peer.status == 0 and 0 < own.pins <= 2 * peer.pins
    lane_kib = 5 << 10
    pinned = [int(kib) for kib in re.findall(r"VmPin:\s*(\d+)", own.out)]
    assert len(pinned) == 2 and max(pinned) < 1.3 * array_kib + lane_kib


@pytest.mark.parametrize("case", ["from_static_data", "from_huge_pages"])
def test_more_kinds_of_memory_are_cached(guest, case):
    guest[case].assert_cases_passed()
    assert guest[case].total("registrations") <= 6 < guest[case].total("cache_hits")


def test_huge_pages_fail_without_invalidation(guest):
    assert "failed: holds" in guest["huge_pages_broken"].err


def test_the_shared_heap_fails_without_invalidation(guest):
    assert "failed: holds(" in guest["heap_broken"].err


def test_auto_prefers_shared_memory(guest):
    guest["auto"].assert_cases_passed()
    assert guest["auto"].total("bytes_sent_shm") > 0 and guest["auto"].packets == 0


def test_one_communicator_spans_both_lanes(guest):
    guest["two_lanes"].assert_cases_passed()
    lanes = [(rank["bytes_sent_shm"] > 0, rank["bytes_sent_verbs"] > 0)
             for rank in guest["two_lanes"].counters]
    assert lanes == [(True, False), (False, True), (False, True)]


def test_without_libibverbs_pinion_forwards_in_silence(guest):
    result, alone = guest["no_library"], guest["no_library_alone"]
    assert (result.status, result.out, result.said()) == (0, alone.out, [])
    assert len(result.err.splitlines()) == len(alone.err.splitlines())
    assert result.total("bytes_forwarded") == result.total("bytes_sent_shm") == 4
    assert "libibverbs.so.1" in (guest.folder / "no_library/stats/stats.0.json").read_text()


def test_device_pointers_cross(guest):
    if "device" not in guest:
        pytest.skip("built without the CUDA Toolkit, whose header the test double needs")
    guest["device"].assert_cases_passed()
    assert guest["device"].total("bytes_sent_verbs") > 3 << 20
    assert guest["device"].total("bytes_device_staged") > 4 << 20
    # Soft-RoCE refuses both kinds of registration, and the staging chunks are registered once.
    assert re.search("no GPUDirect .*dma-buf.*peer memory", guest["device"].notes["cuda"])
    assert guest["device"].total("bytes_device_direct") == 0 < guest["device"].total("cache_hits")


@pytest.mark.alone
def test_the_guest_passes_on_arguments_streams_and_status(tmp_path):
    script = 'echo "$1"; ls /sys/class/infiniband >&2; exit 42'
    result = run([GUEST, "sh", "-c", script, "-", "a  b"], tmp_path)
    assert (result.status, result.out, result.err) == (42, "a  b\n", "rxe0\n")
