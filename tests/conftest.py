import os

import pytest
from hosts import installed, ranks
from jobs import run
from turns import turn


def pytest_generate_tests(metafunc):
    """A test with a `host` runs on every MPI, or on those that its marks leave."""
    if "host" not in metafunc.fixturenames:
        return
    hosts = installed()
    for mark in metafunc.definition.iter_markers("only_on"):
        hosts = [host for host in hosts if host.name in mark.args]
    for mark in metafunc.definition.iter_markers("with_tool"):
        hosts = [host for host in hosts if host.tool(*mark.args)]
    skip = pytest.mark.skip(reason="it needs an MPI that tools/matrix installs")
    absent = pytest.param(None, id="none", marks=skip)
    metafunc.parametrize("host", [pytest.param(host, id=host.name) for host in hosts] or [absent])


def pytest_runtest_setup(item):
    if item.get_closest_marker("slow") and not os.environ.get("SLOW_TESTS"):
        pytest.skip("it is slow; tools/matrix runs it")


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_protocol(item):
    with turn(alone=item.get_closest_marker("alone") is not None):
        yield


@pytest.fixture
def job(host, tmp_path):
    """job(count, variables, program, arguments...) runs on the MPI under test."""
    return lambda *group: run(host.launch(ranks(*group)), tmp_path)
