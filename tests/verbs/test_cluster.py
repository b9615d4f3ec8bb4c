"""Jobs on two guests, with PINION_LANES=auto: the choice of lanes, faults, and a user's limits."""

import json
import re

import pytest
from applications import LAMMPS, lammps_is_right
from guest import Guest, across, as_user, on_both, open_to_users
from hosts import GUEST, LIBRARY, ROOT, installed, ranks
from jobs import pinion, plain_program, program, run

pytestmark = pytest.mark.slow

LANES = {"shm": "bytes_sent_shm", "verbs": "bytes_sent_verbs", "host": "bytes_forwarded"}
EXCHANGED = 4 << 20  # A rank sends the next more than this in the case `exchanges`.
SENT_ON_SECOND_LINK = "/sys/class/infiniband/rxe1/ports/1/hw_counters/sent_pkts"
YAMA = "/proc/sys/kernel/yama/ptrace_scope"


def jobs_for(mpich, openmpi, folder):
    messages = program(mpich, "messages.c")
    exchanges = messages, "exchanges"
    routes = program(openmpi, "routes.c"), "random_wildcards", "receives_come_first"
    mend = plain_program(ROOT / "tools/guest/no_disconnect.c", "-shared", "-fPIC")
    auto = {**pinion(lanes="auto"), "LD_PRELOAD": f"{LIBRARY}:{mend}"}
    # So the host MPI needs nothing of what is taken away.
    on_tcp = {**auto, "UCX_TLS": "tcp,self", "MPIR_CVAR_NOLOCAL": 1}
    plain = across(mpich, ranks(2, auto, *exchanges))

    def with_locked_memory(limit):
        return as_user(across(mpich, ranks(2, auto, "prlimit", f"--memlock={limit}", *exchanges)))

    return {
        "open": open_to_users(LIBRARY, mend, messages, folder),
        "remote_shell": as_user(["remote-shell", "guest2",
                                 'hostname; echo "$UID  $PWD" >&2; exit 42']),
        "two_lanes": as_user(across(mpich, ranks(3, auto, *exchanges), slots=(2, 1))),
        "three_routes": across(openmpi, ranks(2, {**pinion(lanes="auto"), "ROUNDS": 1}, *routes),
                               ranks(1, {**pinion(lanes="auto"), "ROUNDS": 1}, *routes),
                               ranks(1, {**pinion(lanes="host"), "ROUNDS": 1}, *routes),
                               slots=(2, 2)),
        "add_link": on_both("rdma link add rxe1 type rxe netdev lan0"),
        "two_links": across(openmpi, ranks(2, pinion(lanes="auto"), program(openmpi, "patterns.c"),
                                           "a_large_message_once")),
        "remove_link": f"cat {SENT_ON_SECOND_LINK} >second_link; " + on_both("rdma link del rxe1"),
        "netpipe": across(mpich, ranks(2, {**auto, "MALLOC_MMAP_THRESHOLD_": 65536}, mpich.netpipe,
                                       "-i", "-p", 0, "-n", 2, "-l", 4096, "-u", 262144)),
        "lammps": as_user(across(openmpi, ranks(2, pinion(lanes="auto"), *LAMMPS))),
        "locked_64k": with_locked_memory(65536),
        "locked_0": with_locked_memory(0),

        "pid_namespaces": mpich.launch(
            ranks(2, on_tcp, "unshare", "--pid", "--fork", "--mount-proc", *exchanges)),
        "restrict_tracing": f"echo 1 >{YAMA}",
        "yama": as_user(mpich.launch(ranks(2, on_tcp, messages, "receives_come_late"))),
        "fill_shm": f"echo 0 >{YAMA}; mount -t tmpfs -o size=4k full /dev/shm; "
                    "fallocate -l 4096 /dev/shm/filler",
        "full_shm": as_user(mpich.launch(ranks(2, on_tcp, *exchanges))),
        "restore_shm": "umount /dev/shm",

        # The queue is long enough that every drop is one of the random losses.
        "spoil_link": "tc qdisc add dev rdma0 root netem loss 0.6% delay 2ms limit 100000",
        "lossy": plain,
        "drop_all": "tc -s -json qdisc show dev rdma0 >netem.json; "
                    "tc qdisc change dev rdma0 root netem loss 100%",
        "link_silent": plain,
        "mend_link": "tc qdisc del dev rdma0 root",
        "lost_peer": across(mpich, ranks(2, {**auto, "CUT_LINK": "ip link set rdma0 down"},
                                         program(mpich, "lost_peer.c"))),
        "take_link_down": on_both("ip link set rdma0 down"),
        "link_down": plain,
    }


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    hosts = {host.name: host for host in installed()}
    if not {"mpich", "openmpi"} <= hosts.keys():
        pytest.skip("the pair of guests is set up for Debian's two MPIs")
    folder = tmp_path_factory.mktemp("cluster")
    folder.chmod(0o755)
    return Guest(jobs_for(hosts["mpich"], hosts["openmpi"], folder), folder, count=2)


def carriers(result):
    """For each rank, what carried the bytes that it sent to others."""
    return ["+".join(lane for lane, counter in LANES.items() if rank[counter])
            for rank in result.counters]


def assert_exchanged(result, *lanes):
    """Right data and an empty stderr, with each rank's bytes on its one of `lanes`."""
    result.assert_cases_passed("exchanges")
    assert carriers(result) == list(lanes)
    assert all(rank[LANES[lane]] > EXCHANGED for rank, lane in zip(result.counters, lanes))


def test_shared_memory_within_a_guest_and_verbs_between(cluster):
    assert_exchanged(cluster["two_lanes"], "shm", "verbs", "verbs")
    assert cluster["two_lanes"].packets > EXCHANGED / 4096


def test_wildcards_on_three_routes(cluster):
    cluster["three_routes"].assert_cases_passed("random_wildcards", "receives_come_first")
    assert carriers(cluster["three_routes"]) == ["shm+verbs+host"] * 2 + ["verbs+host", "host"]


def test_two_links_carry_a_half_each(cluster):
    result = cluster["two_links"]
    result.assert_cases_passed()
    half = (1 << 19) // 4096 - 1  # In packets.
    assert half <= result.packets < 2 * half
    assert half <= int((cluster.folder / "second_link").read_text()) < 2 * half


def test_netpipe(cluster):
    result = cluster["netpipe"]
    assert result.status == 0 and "failed" not in result.err and not result.said(), result.err
    sizes = [int(size) for size in re.findall(r"(\d+) bytes.*check passed", result.err)]
    assert max(sizes) > 131072 and carriers(result) == ["verbs", "verbs"]
    assert result.total("bytes_sent_verbs") >= 2 * 2 * sum(sizes)


def test_lammps(cluster):
    result = cluster["lammps"]
    result.assert_clean()
    assert lammps_is_right(result.out) and carriers(result) == ["verbs", "verbs"]
    assert result.total("bytes_sent_verbs") > 10 << 20


def test_loss_and_delay_leave_the_data_right(cluster):
    assert_exchanged(cluster["lossy"], "verbs", "verbs")
    [queue] = json.loads((cluster.folder / "netem.json").read_text())
    assert queue["kind"] == "netem" and queue["drops"] > 0


@pytest.mark.parametrize("name, cause", [("link_down", "active"), ("link_silent", "answer")])
def test_all_ranks_forward_without_a_link(cluster, name, cause):
    assert_exchanged(cluster[name], "host", "host")
    assert cause in cluster[name].notes["verbs"]


def test_a_link_that_goes_down_is_an_error_on_both_sides(cluster):
    result = cluster["lost_peer"]
    assert (result.status, result.out) == (0, "ok calls_fail_once_the_link_is_cut\n"), result.err
    lines = sorted(result.err.splitlines())
    assert len(lines) == 2, result.err
    for rank, line in enumerate(lines):
        assert re.fullmatch(rf"pinion: rank {rank}: lost rank {1 - rank}: \S.*", line)
    assert carriers(result) == ["verbs", "verbs"]


@pytest.mark.parametrize("name", ["locked_64k", "locked_0"])
def test_too_little_locked_memory_means_forwarding(cluster, name):
    assert_exchanged(cluster[name], "host", "host")
    assert "ulimit -l" in cluster[name].notes["verbs"]


def test_shared_memory_carries_under_yama(cluster):
    result = cluster["yama"]
    result.assert_cases_passed("receives_come_late")
    assert carriers(result) == ["shm", "shm"]
    assert result.total("bytes_streamed") > 4 << 20  # The large ones too went through the rings.


def test_shared_memory_needs_no_room_in_dev_shm(cluster):
    assert_exchanged(cluster["full_shm"], "shm", "shm")


def test_ranks_in_separate_pid_namespaces_share_memory(cluster):
    assert_exchanged(cluster["pid_namespaces"], "shm", "shm")


def test_the_remote_shell_keeps_user_folder_streams_and_status(cluster):
    result = cluster["remote_shell"]
    assert (result.status, result.out) == (42, "guest2\n")
    assert re.fullmatch(rf"[1-9]\d*  {re.escape(str(cluster.folder))}/remote_shell\n", result.err)


@pytest.mark.parametrize("count", ["0", "3", "two"])
def test_a_bad_count_of_guests_is_refused(tmp_path, count):
    result = run([GUEST, "true"], tmp_path, {"RDMA_GUEST_COUNT": count})
    assert (result.status, result.err) == (
        125, f"rdma-guest: RDMA_GUEST_COUNT must be 1 or 2, not '{count}'\n")
