"""Runs many jobs in one boot of the RDMA guest, since a boot is slow."""

import os
import platform
import shlex
import stat
from pathlib import Path

import pytest
from hosts import GUEST
from jobs import Result, pinion, read_statistics, run
from turns import turn

NOBODY = 65534

# The MPI's own traffic stays off the device, so that what the kernel counts is Pinion's.
ALONE = "export UCX_TLS=sm,self OMPI_MCA_pml=ob1 OMPI_MCA_btl=self,vader OMPI_MCA_osc=sm"
# UCX's modules would make libibverbs warn of a low limit, and open a rank to tracing under Yama.
PAIRED = ("export UCX_MODULES=^ib,rdmacm,cma "
          "OMPI_MCA_pml=ob1 OMPI_MCA_btl=self,vader,tcp OMPI_MCA_osc=sm")
PROLOGUE = """
trace=/sys/kernel/tracing
mount -t tracefs none $trace
echo 'p:pins ib_umem_get' >$trace/kprobe_events
echo 1 >$trace/events/kprobes/pins/enable
kernel_counts() {
  read -r _ pins _ <$trace/kprobe_profile
  echo $(</sys/class/infiniband/rxe0/ports/1/hw_counters/sent_pkts) $pins $SECONDS
}
"""


def verbs(**options):
    return pinion(lanes="verbs", **options)


def across(host, *groups, slots=(1, 1)):
    """The command for a job whose first ranks fill the `slots` of guest1, and the rest guest2's."""
    places = ",".join(f"guest{index + 1}:{count}" for index, count in enumerate(slots))
    options = ["--bind-to", "none", "--host"] if host.is_open_mpi else ["-hosts"]
    command = [host.launcher, *options, places]
    for index, group in enumerate(groups):
        command += [":", *group] if index else group
    return command


def as_user(command):
    """Runs it with no capability, as a user who can write the job's folder."""
    user = os.getuid() or NOBODY
    return ["setpriv", f"--reuid={user}", f"--regid={user}", "--clear-groups",
            "env", "HOME=/tmp", *command]


def on_both(line):
    return f"{line}; remote-shell guest2 {shlex.quote(line)}"


def open_to_users(*paths, on=on_both):
    """A line that lets anyone reach these paths. It changes only the guests' view."""
    folders = {str(folder) for path in paths for folder in Path(path).parents
               if not folder.stat().st_mode & stat.S_IXOTH}
    return on(shlex.join(["chmod", "o+x", *sorted(folders)])) if folders else ""


class Guest(dict):
    """Each job's Result, with its `seconds` and the (first) kernel's `packets` and `pins`.

    A job is a launcher's command. A string in its place is a line for the guest's shell.
    `aarch64` is a system from tools/guest/prepare-aarch64, which sees only `folder`.
    """

    def __init__(self, jobs, folder, count=1, aarch64=""):
        if platform.machine() != "x86_64" and not aarch64:
            pytest.skip("the guest is an x86-64 machine that runs this machine's programs")
        self.folder = folder
        script = [ALONE if count == 1 else PAIRED, PROLOGUE]
        for name, job in jobs.items():
            script.append(job if isinstance(job, str) else
                          f"(mkdir -m 777 {name}; cd {name}; kernel_counts >before; "
                          f"timeout -k 5 200 {shlex.join(job)} >out 2>err; "
                          "echo $? >status; kernel_counts >after)")
        settings = {"RDMA_GUEST_OUT": folder, "RDMA_GUEST_COUNT": count,
                    "RDMA_GUEST_AARCH64": aarch64}
        if count == 2:
            settings["RDMA_GUEST_CPUS"] = 1  # Emulated processors that share a core crawl.
        with turn(alone=True):
            run([GUEST, "\n".join(script)], folder, settings, 700).assert_clean()
        for name, job in jobs.items():
            if not isinstance(job, str):
                self[name] = self._result(folder / name)

    @staticmethod
    def _result(folder):
        text = {path.name: path.read_text(errors="replace")
                for path in Path(folder).iterdir() if path.is_file()}
        result = Result(int(text["status"]), text["out"], text["err"], *read_statistics(folder))
        result.packets, result.pins, result.seconds = (
            int(after) - int(before)
            for before, after in zip(text["before"].split(), text["after"].split()))
        return result
