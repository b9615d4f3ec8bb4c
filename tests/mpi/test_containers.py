"""Ranks of one machine in namespaces of their own, as under Apptainer without setuid."""

import subprocess

import pytest
from jobs import pinion, program

# The host MPI's own shared memory does not get across, so it uses TCP on loopback.
pytestmark = pytest.mark.only_on("openmpi")
BY_TCP = {"OMPI_MCA_pml": "ob1", "OMPI_MCA_btl": "self,tcp", "OMPI_MCA_btl_tcp_if_include": "lo"}
USER = ["unshare", "--user", "--map-current-user"]
CONTAINERS = {"user": USER,
              "user_mount_and_pid": [*USER, "--mount", "--pid", "--fork", "--mount-proc"]}


@pytest.mark.parametrize("name", CONTAINERS)
def test_they_share_memory(job, host, name):
    if subprocess.run([*CONTAINERS[name], "true"], check=False).returncode != 0:
        pytest.skip("this user cannot make such namespaces")
    result = job(3, {**pinion(), **BY_TCP}, *CONTAINERS[name], program(host, "messages.c"),
                 "every_mode_and_size", "exchanges")
    result.assert_cases_passed()
    assert result.notes["shm"] == "on, among 3 of 3 ranks"
    assert result.total("bytes_sent_shm") > 1 << 20 and result.total("bytes_forwarded") == 0
