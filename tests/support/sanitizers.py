"""Runs a job on a build of Pinion with a sanitizer, and picks out the reports that are Pinion's.

The host MPI is not instrumented. It leaks, and ThreadSanitizer sees its calls of memcpy and malloc
but not its atomics. A suppression file cannot leave just those reports out: it matches any frame of
a stack, and Pinion and the host call each other.
"""

import re
from dataclasses import dataclass
from pathlib import Path

from hosts import ROOT, output_of, ranks
from jobs import pinion, run

FRAME = "'    #%n %m %f %S'"  # The module comes first.
# The stacks that show who is at fault, and not where a thread or a block was made.
AT_FAULT = r"(Previous )?(atomic )?(read|write) of size|Mutex M\d+ acquired here|\w+ leak of"


@dataclass(frozen=True)
class Sanitizer:
    config: str  # In .bazelrc, and the name of its runtime.
    flag: str

    @property
    def library(self):
        return ROOT / f"bazel-{self.config}-bin/tests/sanitized/libpinion.so"

    def run(self, host, folder, count, binary, *arguments, **variables):
        """The job's Result. Fails on any report that is not the host's own."""
        runtime = output_of("gcc", f"-print-file-name=lib{self.config}.so").strip()
        options = f"log_path=report:stack_trace_format={FRAME}:exitcode=0:abort_on_error=1"
        # LeakSanitizer misreads some blocks of thread-local storage by their address, and crashes.
        options += ":intercept_tls_get_addr=0"
        variables = {**pinion(), "LD_PRELOAD": f"{runtime}:{self.library}",
                     f"{self.config.upper()}_OPTIONS": options,
                     "UBSAN_OPTIONS": "print_stacktrace=1",  # Its reports go to stderr.
                     # UCX's patches of glibc and its probe of process_vm_readv crash a sanitizer.
                     "UCX_MEM_EVENTS": "no", "UCX_TLS": "posix,self", **variables}
        command = host.launch(ranks(count, variables, binary, *arguments))
        result = run(["setarch", "-R", *command], folder)  # A sanitizer needs a fixed layout.
        found = [report for log in folder.glob("report.*")
                 for report in reports_in(log.read_text(errors="replace"))
                 if not is_the_hosts(report, Path(binary).name, host.is_open_mpi)]
        assert not found, f"{len(found)} reports; the first:\n" + "\n\n".join(found[:3])
        return result


ASAN = Sanitizer("asan", "-fsanitize=address,undefined")
TSAN = Sanitizer("tsan", "-fsanitize=thread")


def reports_in(log):
    """Whatever a log says is part of one, but for the lines round a list of leaks."""
    log = re.sub(r"^(=+|.*LeakSanitizer: detected memory leaks|SUMMARY: .* leaked in .*)$", "", log,
                 flags=re.M)
    parts = re.split(r"^(?=WARNING: ThreadSanitizer|==\d+==|\w+ leak of )", log, flags=re.M)
    return [part.strip() for part in parts if part.strip()]


def actors_in(report):
    """The modules that made the accesses, took the locks or allocated the leaked blocks."""
    actors = set()
    for stack in re.finditer(rf"^ *(?:{AT_FAULT}).*\n((?: +#.*\n?)*)", report, re.M | re.I):
        # All of Pinion's functions have names. A frame without one is of an unloaded module.
        frames = re.sub(r"\S+/libpinion.so <null>", "unloaded", stack[0])
        modules = [Path(path).name for path in re.findall(r"#\d+ (\S+)", frames)]
        callers = [name for name in modules if not re.match(r"lib[at]san\.", name)]
        # A frame of a module that the host has unloaded may be ascribed to the runtime.
        actors.update(callers[:1] or modules[:1])
    return actors


def is_the_hosts(report, program, is_open_mpi):
    """Whether it is a leak, a race or an order of locks in which only the host acts."""
    if not re.match(r"\w+ leak of|WARNING: ThreadSanitizer: (data race|lock-order)", report):
        return False
    actors = actors_in(report)
    hosts = actors - {"libpinion.so", program}
    # Open MPI hands memory between threads by atomics alone, parts of their stacks included. One
    # access of its own is then enough for a false report. MPICH takes a mutex, which TSan sees.
    if is_open_mpi and "data race" in report:
        return bool(hosts)
    return bool(hosts) and hosts == actors
