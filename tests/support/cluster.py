"""Stands in for a cluster, in a network namespace that reaches nothing else."""

import contextlib
import functools
import getpass
import os
import subprocess
import tempfile
import time
from pathlib import Path

import pytest
from hosts import ROOT

ADDRESS = "10.99.0.1"
DAEMON_PATH = f"{os.environ['PATH']}:/usr/sbin:/sbin"

# Open MPI 5 takes no loopback interface for a job on several nodes.
NETWORK = f"""
ip link set lo up
ip link add first type veth peer name second
ip address add {ADDRESS}/24 dev first
ip link set first up
ip link set second up
echo ready
read -r _
"""

# Like ssh, it gives the command a fresh environment and another folder.
REMOTE_SHELL = """#!/bin/sh
while [ "${1#-}" != "$1" ]; do shift; done
shift
cd /
exec env -i PATH=/usr/bin:/bin HOME="$HOME" ON_OTHER_NODE=yes sh -c "$*"
"""

SLURM_CONF = """
ClusterName=test
SlurmctldHost={hostname}(127.0.0.1)
SlurmUser={user}
SlurmdUser={user}
AuthInfo=socket={folder}/socket
StateSaveLocation={folder}
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
PluginDir={plugins}
PlugStackConfig=/dev/null
ProctrackType=proctrack/pgid
SelectType=select/cons_tres
SlurmdParameters=config_overrides
SchedulerParameters=sched_min_interval=0
NodeName=node NodeAddr=127.0.0.1 CPUs=64
PartitionName=test Nodes=node Default=YES
"""


@functools.cache
def site_tools():
    """The root under which Debian's Slurm, MUNGE, Environment Modules and Lmod are unpacked."""
    done = subprocess.run([ROOT / "tools/unpack-site-tools"], stdin=subprocess.DEVNULL,
                          capture_output=True, text=True)
    if done.returncode != 0:
        pytest.skip(done.stderr.strip())
    return Path(done.stdout.strip())


@contextlib.contextmanager
def started(command, **arguments):
    with subprocess.Popen(command, **arguments) as process:
        try:
            yield process
        finally:
            process.kill()


@contextlib.contextmanager
def network():
    """Gives the words that run a command in the namespace."""
    as_user = os.getuid() != 0
    create = ["unshare", "--net", *(["--map-current-user", "--keep-caps"] if as_user else [])]
    with started([*create, "sh", "-ec", NETWORK], stdin=subprocess.PIPE, stdout=subprocess.PIPE,
                 env={"PATH": DAEMON_PATH}) as holder:
        if not holder.stdout.readline():
            pytest.skip("this user cannot make a network namespace")
        yield ["nsenter", f"--target={holder.pid}", "--net",
               *(["--user", "--preserve-credentials"] if as_user else [])]


def on_other_node(host, folder):
    """A launcher with the options that start all ranks through the stand-in for a remote shell."""
    shell = folder / "rsh"
    shell.write_text(REMOTE_SHELL)
    shell.chmod(0o755)
    if host.is_open_mpi:
        return [*host.launch(), "--mca", "plm_rsh_agent", shell, "--host", "other:4"]
    return [*host.launch(), "-launcher", "rsh", "-launcher-exec", shell, "-localhost", ADDRESS,
            "-hosts", "other"]


@contextlib.contextmanager
def slurm(inside):
    """Starts a Slurm of one node, and gives the words that run a command where it can be used."""
    usr = site_tools() / "usr"
    [plugins] = usr.glob("lib/*/slurm-wlm")
    with contextlib.ExitStack() as stack:
        # pytest's folders are too long for the paths of sockets.
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="pinion-slurm-")))
        (folder / "slurm.conf").write_text(SLURM_CONF.format(
            hostname=os.uname().nodename.split(".")[0], user=getpass.getuser(), folder=folder,
            plugins=plugins))
        (folder / "key").write_bytes(os.urandom(128))
        (folder / "key").chmod(0o600)
        log, logged = stack.enter_context(open(folder / "log", "w")), (folder / "log").read_text
        # The tests may themselves be a job of a site's Slurm.
        foreign = [f"--unset={name}" for name in os.environ if name.startswith(("SLURM_", "SRUN_"))]
        there = [*inside, "env", *foreign, f"SLURM_CONF={folder}/slurm.conf",
                 f"PATH={usr}/bin:{usr}/sbin:{DAEMON_PATH}",
                 f"LD_LIBRARY_PATH={plugins}:{plugins.parent}"]

        def wait_until(condition):
            deadline = time.monotonic() + 60
            while not condition():
                assert all(daemon.poll() is None for daemon in daemons), logged()
                assert time.monotonic() < deadline, logged()
                time.sleep(0.05)

        def start(*command):
            daemons.append(stack.enter_context(started(
                [*there, *command], env={"PATH": DAEMON_PATH}, stdin=subprocess.DEVNULL,
                stdout=log, stderr=log)))

        def is_idle():
            return subprocess.run([*there, "sinfo", "--noheader", "--format=%t"],
                                  capture_output=True).stdout == b"idle\n"

        daemons = []
        start("munged", "--foreground", "--force", f"--socket={folder}/socket",
              *(f"--{name}-file={folder}/{name}" for name in ("key", "pid", "seed")))
        wait_until((folder / "socket").exists)
        start("slurmctld-wlm", "-D", "-c")
        wait_until(lambda: "Running as primary" in logged())
        start("slurmd-wlm", "-D", "-N", "node", "-d", usr / "sbin/slurmstepd-wlm")
        wait_until(is_idle)
        yield there
        wait_until(is_idle)  # Or the last job's slurmstepd would stay, calling for its controller.
