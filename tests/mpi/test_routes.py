"""Communicators whose pairs of ranks use shared memory, verbs and the host MPI side by side."""

import pytest
from adapters import adapter_counts, on_double, on_nodes, on_three_routes
from hosts import ranks
from jobs import device_program, pinion, program, run

ROUTES = "bytes_sent_shm", "bytes_sent_verbs", "bytes_forwarded"


def routes_of(result):
    return [tuple(rank[counter] > 0 for counter in ROUTES) for rank in result.counters]


@pytest.mark.parametrize("variables", [{}, {"THREADS": 1}, {"PINION_PROGRESS_THREAD": "off"}],
                         ids=["plain", "threads", "no_progress_thread"])
def test_wildcards_keep_their_order_across_three_routes(host, tmp_path, variables):
    if variables and not host.is_open_mpi and host.name != "mpich5":
        pytest.skip("slow where ranks outnumber cores and never yield")
    rounds = 6 if host.is_open_mpi else 1
    groups = on_three_routes(program(host, "routes.c"), ROUNDS=rounds, **variables)
    result = run(host.launch(*groups), tmp_path)
    result.assert_cases_passed()
    assert routes_of(result) == [(True, True, True)] * 2 + \
        [(False, True, True), (False, False, True)]
    assert result.notes["MPI_COMM_WORLD"].startswith("carried to 2 of the 3 other ranks")


@pytest.mark.only_on("openmpi", "openmpi5")
@pytest.mark.parametrize("seed", [21, 23])
def test_random_traffic_on_three_routes(job, host, tmp_path, seed):
    command = program(host, "traffic.c"), seed, 6
    alone = job(4, {}, *command)
    result = run(host.launch(*on_three_routes(*command)), tmp_path)
    assert (result.status, result.err, result.out) == (0, "", alone.out)
    assert routes_of(result)[0] == (True, True, True)


@pytest.mark.only_on("openmpi")
@pytest.mark.parametrize("source, cases", [
    ("messages.c", ["every_mode_and_size", "halo_exchanges", "exchanges", "probes"]),
    ("communicators.c", []),
])
def test_neighbours_are_carried_on_a_cluster_without_verbs(job, host, source, cases):
    result = job(3, on_nodes(pinion(), RANKS_PER_NODE=2), program(host, source), *cases)
    result.assert_cases_passed()
    assert routes_of(result)[0][:2] == (True, False) and result.total("bytes_forwarded") > 0


@pytest.mark.only_on("openmpi")
def test_device_buffers_take_every_route(host, tmp_path):
    result = run(host.launch(*on_three_routes(device_program(host, "routes_device.c"))), tmp_path)
    result.assert_cases_passed()
    assert routes_of(result)[1][0] and routes_of(result)[2][1] and routes_of(result)[3][2]


@pytest.mark.only_on("openmpi")
@pytest.mark.parametrize("devices, words", [
    ("max_qp=7", "too few queue pairs for 2 connections from each of 2 ranks"),
    ("name=hfi1_0", "slower than the host MPI's own path"),
    ("name=efa_0,max_srq=0;link=eth", "slower than the host MPI's own path over EFA"),
])
def test_auto_leaves_an_unfit_fabric_to_the_host(job, host, tmp_path, devices, words):
    variables = on_nodes(on_double(devices, lanes="auto"), RANKS_PER_NODE=2)
    result = job(4, variables, program(host, "patterns.c"), "a_ring")
    result.assert_cases_passed()
    assert routes_of(result) == [(True, False, False), (False, False, True)] * 2
    assert words in result.notes["verbs"]
    assert not any(adapter["rc_queue_pairs"] for adapter in adapter_counts(tmp_path))


@pytest.mark.only_on("openmpi")
def test_an_unfit_adapter_is_used_if_it_is_named(job, host):
    variables = on_double("name=hfi1_0", lanes="auto", verbs_device="hfi1_0")
    result = job(2, on_nodes(variables, RANKS_PER_NODE=1), program(host, "patterns.c"), "a_ring")
    result.assert_cases_passed()
    assert routes_of(result) == [(False, True, False)] * 2


@pytest.mark.only_on("openmpi")
@pytest.mark.parametrize("nodes", [
    ["fabric=a"] * 3 + ["fabric=b"],
    ["link=ib;link=eth,width=1"] * 3 + ["state=down;link=eth,width=1"],
], ids=["another_fabric", "only_its_management_port"])
def test_a_node_that_is_cut_off_costs_the_others_nothing(host, tmp_path, nodes):
    command = program(host, "patterns.c"), "a_ring"
    groups = [ranks(1, on_nodes(on_double(devices, lanes="auto"), NODE=node), *command)
              for node, devices in enumerate(nodes)]
    result = run(host.launch(*groups), tmp_path)
    result.assert_cases_passed()
    assert routes_of(result) == [(False, True, False)] * 2 + [(False, False, True)] * 2


@pytest.mark.only_on("openmpi")
@pytest.mark.parametrize("count, each", [(5, 2), pytest.param(12, 4, marks=pytest.mark.slow)])
def test_collectives_across_nodes(job, host, count, each):
    variables = on_nodes(on_double(lanes="auto", collectives="all"), RANKS_PER_NODE=each)
    result = job(count, variables, program(host, "every_collective.c"), "moves", "reductions",
                 "users_operations", "many_at_once")
    result.assert_cases_passed()
    assert result.total("collectives") > 100 and routes_of(result)[0][:2] == (True, True)


@pytest.mark.only_on("openmpi")
def test_device_collectives_across_nodes(job, host):
    variables = on_nodes(on_double(lanes="auto", collectives="all"), RANKS_PER_NODE=2)
    result = job(4, variables, device_program(host, "device_collectives.c"), "on_the_world")
    result.assert_cases_passed()
    assert result.total("collectives") > 0 and routes_of(result)[0][:2] == (True, True)


@pytest.mark.only_on("openmpi")
@pytest.mark.parametrize("case, crossings", [
    ("a_large_broadcast", 2), ("a_large_reduce", 2), ("a_large_allgather", 9 * 2)])
def test_a_block_reaches_each_node_once(job, host, case, crossings):
    variables = on_nodes(on_double(lanes="auto", collectives="all"), RANKS_PER_NODE=3)
    result = job(9, variables, program(host, "patterns.c"), case)
    result.assert_cases_passed()
    assert result.total("bytes_sent_verbs") >> 21 == crossings
