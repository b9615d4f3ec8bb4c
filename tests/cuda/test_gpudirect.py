"""GPUDirect RDMA on Soft-RoCE, which tests/gpudirect lets reach the CUDA double's memory."""

import pytest
from guest import Guest, verbs
from hosts import BUILT, installed, ranks
from jobs import device_program


def adapter(kind, **more):
    return {**verbs(), "LD_PRELOAD": BUILT / "tests/gpudirect/libpinion.so", "FAKE_ADAPTER": kind,
            **more}


@pytest.fixture(scope="module")
def guest(tmp_path_factory):
    host = next((host for host in installed() if host.name == "mpich"), None)
    if not host:
        pytest.skip("the guest runs Debian's MPICH")
    messages = device_program(host)
    cases = "device_to_device", "device_with_host", "many_at_once", "default_stream_comes_first"
    memory = device_program(host, "device_memory.c", api="static")
    groups = {
        "dma-buf": [ranks(2, adapter("dma-buf"), messages, *cases)],
        "peer": [ranks(2, adapter("peer"), messages, *cases)],
        "one_end": [ranks(1, adapter(kind), messages, *cases[:2]) for kind in ("peer", "none")],
        "small_window": [ranks(2, adapter("dma-buf", FAKE_ADAPTER_WINDOW=1 << 20), messages,
                               cases[0])],
        "unseen_frees": [ranks(2, adapter("dma-buf", UNSEEN_FREES=1), memory, "every_kind",
                               "resets")],
    }
    for api in "static", "shared":
        groups[api] = [ranks(2, adapter("dma-buf", FAKE_CUDA_MEMORY="512M"),
                             device_program(host, "driver_calls.c", api=api),
                             "most_of_the_device_can_be_had_again")]
    return Guest({name: host.launch(*job) for name, job in groups.items()},
                 tmp_path_factory.mktemp("guest"))


@pytest.mark.parametrize("kind", ["dma-buf", "peer"])
def test_large_messages_pass_no_host_memory(guest, kind):
    result = guest[kind]
    result.assert_cases_passed()
    assert result.total("bytes_device_direct") > 16 << 20
    assert result.total("bytes_device_staged") < 3 << 20  # Small ones, and MPI_Sendrecv_replace.
    assert result.total("cache_hits") > 0 and result.notes["cuda"] == "a driver is loaded"


def test_an_end_without_it_stages(guest):
    guest["one_end"].assert_cases_passed()
    first, second = guest["one_end"].counters
    assert first["bytes_device_direct"] > 2 << 20 and second["bytes_device_direct"] == 0
    assert second["bytes_device_staged"] > 2 << 20


def test_what_exceeds_the_window_is_staged(guest):
    result = guest["small_window"]
    result.assert_cases_passed()
    assert result.total("bytes_device_direct") > 0 and result.total("bytes_device_staged") > 4 << 20


def test_a_free_that_no_hook_sees_leaves_nothing_stale(guest):
    guest["unseen_frees"].assert_cases_passed("every_kind", "resets")
    assert guest["unseen_frees"].total("invalidations") > 0


@pytest.mark.parametrize("api", ["static", "shared"])
def test_freed_memory_can_be_had_again_at_once(guest, api):
    guest[api].assert_cases_passed()
    assert guest[api].total("bytes_device_direct") > 0
