"""Random programs that mix carried and forwarded calls give the same results without Pinion.

TRAFFIC_SEED=N draws other programs, and TRAFFIC_SEEDS=N that many in a row for each test.
programs/traffic.c says how to run a failing round by hand.
"""

import os
import re
import warnings

import pytest
from adapters import on_double
from jobs import pinion, program


def seeds_from(default):
    first = int(os.environ.get("TRAFFIC_SEED", default))
    return range(first, first + int(os.environ.get("TRAFFIC_SEEDS", 1)))


def rounds_for(host, count):
    """The ranks of the MPICH family never yield a core, so more than two of them are slow."""
    if count <= 2:
        return 20
    return 32 // count if host.is_open_mpi else max(1, 6 // count)


@pytest.fixture
def compare(job, host):
    """compare(ranks, default seed, variables) yields the Result with Pinion for each seed."""
    def results(count, default_seed, variables):
        for seed in seeds_from(default_seed):
            arguments = program(host, "traffic.c"), seed, rounds_for(host, count)
            alone = job(count, {}, *arguments)
            assert (alone.status, alone.err) == (0, ""), f"without Pinion:\n{alone.err}"
            result = job(count, variables, *arguments)
            assert (result.status, result.err) == (0, ""), f"seed {seed}:\n{result.err}"
            assert re.search(r"^digest \w{16}$", alone.out, re.M)
            assert result.out == alone.out, f"seed {seed}"
            yield result
        for skip in re.findall(r"^skipped on .*", alone.out, re.M):
            warnings.warn(skip)
    return results


# A seed of 3 modulo 4 asks for MPI_THREAD_MULTIPLE.
@pytest.mark.parametrize("count, seed", [(1, 1), (2, 2), (2, 3), (2, 401), (3, 4), (5, 7), (8, 8)])
def test_random_traffic(compare, host, count, seed):
    if count > 3 and not host.is_open_mpi and "TRAFFIC_SEEDS" not in os.environ:
        pytest.skip("slow where ranks outnumber cores; TRAFFIC_SEEDS=1 runs it")
    for result in compare(count, seed, pinion()):
        assert result.total("bytes_sent_shm" if count > 1 else "bytes_sent_self") > 0
        assert count == 1 or result.total("collectives") > 0


@pytest.mark.parametrize("count, seed", [(2, 9), (3, 11)])
def test_random_traffic_on_verbs(compare, count, seed):
    for result in compare(count, seed, on_double()):
        assert result.total("bytes_sent_verbs") > 0


@pytest.mark.parametrize("count, seed", [(2, 13), (2, 15), (3, 14)])
def test_random_traffic_with_the_shared_heap(compare, count, seed):
    for result in compare(count, seed, pinion(heap="shared")):
        assert result.total("bytes_mapped") > 0
