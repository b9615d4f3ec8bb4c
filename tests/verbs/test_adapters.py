"""The verbs lane on devices of other shapes than Soft-RoCE's, and what it asks of them."""

import os
import re
import resource

import pytest
from adapters import adapter_counts, on_double, on_nodes
from hosts import ranks
from jobs import program, run

pytestmark = pytest.mark.only_on("openmpi")

TWO_ADAPTERS = "name=mlx5_0;name=mlx5_1,ports=2"


@pytest.fixture
def counts(job, host, tmp_path):
    """counts(case of patterns.c, ranks, ...) is the job's Result and each adapter's counts."""
    def run_case(case, count=2, **settings):
        result = job(count, on_double(**settings), program(host, "patterns.c"), case)
        result.assert_cases_passed(case)
        assert result.total("bytes_sent_verbs") > 0
        return result, adapter_counts(tmp_path)
    return run_case


@pytest.mark.parametrize("devices, options, chosen", [
    ("state=down;ports=2,state=init+active", {}, {"device": "mlx5_1", "port": 2}),
    ("link=eth;link=ib", {}, {"device": "mlx5_1", "gid_index": -1}),
    ("link=ib;link=eth,speed=64", {}, {"device": "mlx5_1", "traffic_class": 106}),
    ("speed=32;speed=64;speed=64,width=1", {}, {"device": "mlx5_1"}),
    ("numa=63;numa=-1", {}, {"device": "mlx5_1"}),
    ("max_srq=0;speed=1", {}, {"device": "mlx5_1"}),
    (TWO_ADAPTERS, {"verbs_device": "mlx5_1:2"}, {"device": "mlx5_1", "port": 2}),
    ("link=eth,gids=v1+v2ll+empty+v2ip6+v1+v2ip4", {}, {"gid_index": 5, "mtu": 1024}),
    ("link=eth,gids=empty+v1", {}, {"gid_index": 1}),
    ("link=eth", {"verbs_gid_index": 2, "verbs_traffic_class": 41},
     {"gid_index": 2, "traffic_class": 41}),
    ("pkeys=0x7fff+0x8001", {}, {"pkey": 0x8001}),
    ("pkeys=0xffff+0x0002+0x8002", {"verbs_pkey": 2, "verbs_service_level": 3},
     {"pkey": 0x8002, "service_level": 3}),
    ("grh_required=1", {}, {"gid_index": 0}),
])
def test_the_choice_of_port_and_address(counts, devices, options, chosen):
    for adapter in counts("a_ring", devices=devices, **options)[1]:
        assert {name: adapter[name] for name in chosen} == chosen


@pytest.mark.parametrize("devices, variables, chosen", [
    ("speed=64;speed=32", {"UCX_NET_DEVICES": "eth0,mlx5_1:1"}, {"device": "mlx5_1"}),
    ("speed=64;speed=32", {"UCX_NET_DEVICES": "^mlx5_0:1"}, {"device": "mlx5_1"}),
    ("speed=64;speed=32", {"UCX_NET_DEVICES": "all"}, {"device": "mlx5_0"}),
    (TWO_ADAPTERS, {"UCX_NET_DEVICES": "mlx5_1:1", "PINION_VERBS_DEVICE": "mlx5_0"},
     {"device": "mlx5_0"}),
    ("link=eth", {"UCX_IB_GID_INDEX": 1, "UCX_IB_TRAFFIC_CLASS": 96, "UCX_IB_SL": "auto"},
     {"gid_index": 1, "traffic_class": 96, "service_level": 0}),
    ("pkeys=0xffff+0x8002", {"UCX_IB_PKEY": "0x2", "UCX_IB_SL": 5},
     {"pkey": 0x8002, "service_level": 5}),
])
def test_the_sites_ucx_settings_are_the_defaults(job, host, tmp_path, devices, variables, chosen):
    job(2, {**on_double(devices), **variables}, program(host, "patterns.c"),
        "a_ring").assert_cases_passed()
    for adapter in adapter_counts(tmp_path):
        assert {name: adapter[name] for name in chosen} == chosen


def test_eight_ranks_take_eight_adapters(counts):
    _, adapters = counts("a_ring", 8, devices=";".join(["link=ib"] * 8))
    assert sorted(adapter["device"] for adapter in adapters) == [f"mlx5_{i}" for i in range(8)]


def test_disjoint_rails_find_the_common_one(host, tmp_path):
    command = program(host, "patterns.c"), "a_ring"
    groups = [ranks(2, on_nodes(on_double(devices), NODE=node), *command) for node, devices in
              enumerate(["fabric=a;fabric=b;fabric=common", "fabric=common,speed=16;fabric=c"])]
    result = run(host.launch(*groups), tmp_path)
    result.assert_cases_passed()
    assert [each["device"] for each in adapter_counts(tmp_path)] == ["mlx5_2"] * 2 + ["mlx5_0"] * 2
    assert result.total("bytes_sent_verbs") == 16


@pytest.mark.parametrize("devices, options", [
    ("link=ib;link=ib", {"verbs_device": "mlx5_0, mlx5_1"}),
    ("fabric=a;fabric=b", {"verbs_device": "mlx5_0:1,mlx5_1:1"}),
    ("speed=128", {}),
], ids=["one_network", "a_network_each", "two_queue_pairs_on_ndr"])
def test_a_large_message_takes_two_rails(counts, devices, options):
    result, adapters = counts("a_large_message_often", devices=devices, **options)
    assert 0.4 < result.total("bytes_second_rail") / result.total("bytes_sent_verbs") < 0.6
    assert [adapter["rc_queue_pairs"] for adapter in adapters] == [2, 2]


@pytest.mark.parametrize("fault", ["fail_striped_read=1", "stall_read=2", "queue_pairs=1"])
def test_the_message_arrives_whatever_the_second_rail_does(counts, fault):
    counts("a_large_message_often", devices="speed=128", faults=fault)


@pytest.mark.parametrize("devices, options, words", [
    (TWO_ADAPTERS, {"verbs_device": "mlx5_7"}, "no such device or port as PINION_VERBS_DEVICE"),
    ("state=down", {}, "mlx5_0 port 1 is not active"),
    ("pkeys=0xffff", {"verbs_pkey": "0x12"}, "not in the partition"),
    ("link=eth", {"verbs_gid_index": 9}, "no GID at PINION_VERBS_GID_INDEX"),
])
def test_a_port_that_cannot_serve_is_named(job, host, devices, options, words):
    result = job(2, on_double(devices, **options), program(host, "patterns.c"), "a_ring")
    assert result.status != 0 and len(result.said()) == 1 and words in result.said()[0]


def test_small_limits_are_kept_to(host, tmp_path):
    small = "inline=0,max_msg_sz=4096,mtu=512,rd_atom=1,max_mr=12," \
            "max_qp_wr=8,max_srq_wr=16,max_cqe=40"
    binary = program(host, "messages.c")
    result = run(host.launch(ranks(1, on_double(small), binary),
                             ranks(2, on_double("inline=64,max_msg_sz=65536"), binary)), tmp_path)
    result.assert_cases_passed()
    first, second, _ = adapter_counts(tmp_path)
    assert (first["largest_read"], first["inline_sends"], first["mtu"]) == (4096, 0, 512)
    assert second["largest_read"] == 65536 and second["inline_sends"] > 0


def test_ports_on_separate_fabrics_mean_forwarding(host, tmp_path):
    binary = program(host, "patterns.c"), "a_ring"
    groups = [ranks(1, on_nodes(on_double(f"fabric={fabric}", lanes="auto"), NODE=node), *binary)
              for node, fabric in enumerate("ab")]
    result = run(host.launch(*groups), tmp_path)
    result.assert_cases_passed()
    assert result.total("bytes_forwarded") == 8 and "does not answer" in result.notes["verbs"]


def test_a_small_message_is_one_inline_request_and_no_allocation(counts):
    result, adapters = counts("small_round_trips")
    # The first message that comes before its receive may allocate, and that can be a late one.
    assert re.fullmatch(r"[01]{2}", "".join(re.findall(r"allocations: (\d+)", result.out)))
    for adapter in adapters:
        assert 1000 <= adapter["send_requests"] == adapter["inline_sends"] <= 1010
        assert adapter["signalled_sends"] < 100


def test_the_fragments_of_a_message_are_posted_together(counts):
    for adapter in counts("medium_messages")[1]:
        assert adapter["send_requests"] >= 200 and adapter["post_calls"] < 120


def test_a_repeated_large_message_registers_nothing(counts):
    once, often = (counts(f"a_large_message_{how}")[1] for how in ("once", "often"))
    assert [adapter["registrations"] for adapter in once] == [
        adapter["registrations"] for adapter in often]
    assert often[0]["reads"] == 20 and often[0]["remote_write_registrations"] == 0


def test_only_a_send_buffer_is_open_to_peers(counts):
    assert counts("medium_messages")[1][0]["remote_read_registrations"] == 0
    sender, _ = counts("a_large_message_once")[1]
    assert 0 < sender["remote_read_registrations"] < sender["registrations"]


def test_a_very_large_message_is_registered_as_it_travels(counts):
    result, [_, receiver] = counts("a_very_large_message", cache_max_bytes="8M")
    assert result.total("bytes_streamed") == 0 and receiver["reads"] == 24
    assert receiver["most_registrations_before_first_read"] + 23 <= receiver["registrations"]


def test_connections_are_made_on_first_use(counts):
    assert [adapter["rc_queue_pairs"] for adapter in counts("a_ring", 6)[1]] == [2] * 6


def test_registrations_allow_relaxed_ordering(counts):
    for adapter in counts("a_large_message_once")[1]:
        assert adapter["relaxed_registrations"] == adapter["registrations"]


def test_on_an_old_kernel_the_cache_is_emptied_before_a_fork(counts):
    result, adapters = counts("a_fork", faults="old_kernel=1")
    assert all(adapter["fork_inits"] > 0 for adapter in adapters)
    assert result.total("invalidations") >= 2


def test_256_messages_leave_without_any_further_call(counts):
    if resource.getrlimit(resource.RLIMIT_MEMLOCK)[0] in range(64 << 20) and os.getuid() != 0:
        pytest.skip("ulimit -l allows the lane only its smallest queues")
    sender, _ = counts("a_burst_of_256", progress_thread="off")[1]
    assert sender["send_requests"] > 256


def test_messages_that_had_to_wait_share_a_send(counts):
    _, sender = counts("all_to_one", devices="max_srq_wr=8")[1]
    assert sender["send_requests"] < 1000


def test_slices_of_an_array_merge(counts):
    result, _ = counts("many_slices", cache_max_regions=64, cache_max_bytes="64M")
    assert result.total("registrations") <= 2 * 1150 and result.total("evictions") == 0


def test_small_messages_from_memory_that_cannot_be_cached_are_copied(counts):
    result, _ = counts("from_shared_memory")
    assert result.total("registrations") == 0 and result.total("bytes_streamed") == 200 * 20480


def test_static_data_is_cached(counts):
    assert counts("from_static_data")[0].total("registrations") <= 3


@pytest.mark.alone
def test_200_senders_meet_no_receiver_that_is_not_ready(counts):
    if "MPI_PREFIXES" not in os.environ:
        pytest.skip("201 ranks take a minute; tools/matrix runs it")
    adapters = counts("a_burst_from_all", 201)[1]
    assert len(adapters) == 201 and sum(each["receiver_not_ready"] for each in adapters) == 0


def test_credits_keep_many_senders_within_the_receive_queue(counts):
    adapters = counts("all_to_one", 7, devices="max_srq_wr=48")[1]
    assert sum(adapter["receiver_not_ready"] for adapter in adapters) == 0
