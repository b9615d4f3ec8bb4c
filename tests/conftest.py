import pytest
from hosts import installed, ranks
from jobs import run


@pytest.fixture(params=installed(), ids=lambda host: host.name)
def host(request):
    return request.param


@pytest.fixture
def job(host, tmp_path):
    """job(count, variables, program, arguments...) runs on the MPI under test."""
    return lambda *group: run(host.launch(ranks(*group)), tmp_path)
