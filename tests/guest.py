"""Runs many jobs in one boot of the RDMA guest, since a boot is slow."""

import platform
import shlex
from pathlib import Path

import pytest
from hosts import GUEST
from jobs import Result, pinion, read_statistics, run

# The MPI's own traffic stays off the device, so that what the kernel counts is Pinion's.
PROLOGUE = """
export UCX_TLS=sm,self OMPI_MCA_pml=ob1 OMPI_MCA_btl=self,vader OMPI_MCA_osc=sm
trace=/sys/kernel/tracing
mount -t tracefs none $trace
echo 'p:pins ib_umem_get' >$trace/kprobe_events
echo 1 >$trace/events/kprobes/pins/enable
kernel_counts() {
  read -r _ pins _ <$trace/kprobe_profile
  echo $(</sys/class/infiniband/rxe0/ports/1/hw_counters/sent_pkts) $pins
}
"""


def verbs(**options):
    return pinion(lanes="verbs", **options)


class Guest(dict):
    """Each job's Result, with the kernel's counts in its `packets` and `pins`.

    A job is a launcher's command. A string in its place is a line for the guest's shell.
    """

    def __init__(self, jobs, folder):
        if platform.machine() != "x86_64":
            pytest.skip("the guest is an x86-64 machine that runs this machine's programs")
        self.folder = folder
        script = [PROLOGUE]
        for name, job in jobs.items():
            script.append(job if isinstance(job, str) else
                          f"(mkdir {name}; cd {name}; kernel_counts >before; "
                          f"timeout -k 5 200 {shlex.join(job)} >out 2>err; "
                          "echo $? >status; kernel_counts >after)")
        run([GUEST, "\n".join(script)], folder, {"RDMA_GUEST_OUT": folder}, 700).assert_clean()
        for name, job in jobs.items():
            if not isinstance(job, str):
                self[name] = self._result(folder / name)

    @staticmethod
    def _result(folder):
        text = {path.name: path.read_text(errors="replace")
                for path in Path(folder).iterdir() if path.is_file()}
        result = Result(int(text["status"]), text["out"], text["err"], *read_statistics(folder))
        result.packets, result.pins = (int(after) - int(before) for before, after
                                       in zip(text["before"].split(), text["after"].split()))
        return result
