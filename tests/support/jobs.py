"""Builds the test programs, and runs jobs."""

import functools
import json
import os
import re
import shutil
import subprocess
import tempfile
import warnings
from dataclasses import dataclass
from pathlib import Path

import pytest
from hosts import BUILT, CUDA_HEADERS, LIBRARY, ROOT, read_counters

PROGRAMS = ROOT / "tests/programs"
PRELOAD = {"LD_PRELOAD": LIBRARY}
NO_INVALIDATION = {"LD_PRELOAD": BUILT / "tests/no_invalidation/libpinion.so"}
_scratch = tempfile.TemporaryDirectory(prefix="pinion-tests-")


@dataclass
class Result:
    status: int
    out: str
    err: str
    counters: list
    notes: dict  # Rank 0's.

    def total(self, counter):
        assert self.counters, "no statistics were written"
        return sum(rank[counter] for rank in self.counters)

    def said(self):
        """Pinion's own lines."""
        return [line for line in self.err.splitlines() if line.startswith("pinion: ")]

    def assert_clean(self):
        assert (self.status, self.err) == (0, ""), self.out + self.err

    def assert_cases_passed(self, *names):
        self.assert_clean()
        for skip in set(re.findall(r"^skipped on .*", self.out, re.M)):
            warnings.warn(skip)
        passed = re.findall(r"^ok (\w+)$", self.out, re.M)
        assert passed and (not names or passed == list(names))


def read_statistics(folder):
    first = folder / "stats/stats.0.json"
    notes = json.loads(first.read_text())["setup"] if first.exists() else {}
    return read_counters(folder / "stats"), notes


def run(command, folder, variables=None, seconds=120):
    """Runs in `folder`, and reads the statistics from its subfolder `stats`."""
    shutil.rmtree(Path(folder, "stats"), ignore_errors=True)  # An earlier job's.
    environment = {name: value for name, value in os.environ.items()
                   if not name.startswith("PINION_")}
    environment.update({name: str(value) for name, value in (variables or {}).items()})
    done = subprocess.run(["timeout", "--kill-after=10", str(seconds), *map(str, command)],
                          cwd=folder, env=environment, stdin=subprocess.DEVNULL,
                          capture_output=True, text=True, errors="replace")
    assert done.returncode != 124, f"no end after {seconds} s\n{done.stdout}{done.stderr}"
    return Result(done.returncode, done.stdout, done.stderr, *read_statistics(Path(folder)))


def pinion(**options):
    """The variables of a rank that has Pinion: pinion(lanes="host") sets PINION_LANES."""
    named = {f"PINION_{name.upper()}": value for name, value in options.items()}
    return {**PRELOAD, "PINION_STATS": "stats", **named}


def _place_for(source):
    return Path(tempfile.mkdtemp(dir=_scratch.name), Path(source).stem)


@functools.cache
def program(host, source, *flags):
    return host.compile(PROGRAMS / source, _place_for(source), "-pthread", *flags)


@functools.cache
def plain_program(source, *flags, compiler="gcc"):
    """One that needs no MPI."""
    binary = _place_for(source)
    subprocess.run([compiler, "-O2", "-pthread", PROGRAMS / source, "-o", binary, *flags],
                   check=True)
    return binary


def fake_driver():
    """The folders of the CUDA test double and of cuda.h; None in a build without them."""
    return (BUILT / "tests/fake_cuda", CUDA_HEADERS) if (CUDA_HEADERS / "cuda.h").exists() else None


def device_program(host, source="device.c", *flags, api="driver"):
    """`api` is "driver", "static" or "shared" for a runtime, or None to link neither."""
    if not fake_driver():
        pytest.skip("built without the CUDA Toolkit, whose header the test double needs")
    library, include = fake_driver()
    runtimes = {"static": "-l:libcudart_static.a", "shared": "-l:libcudart.so.13"}
    link = ["-DGPU_RUNTIME", runtimes[api]] if api in runtimes else []
    return program(host, source, *flags, f"-I{ROOT}", f"-I{include}", f"-L{library}",
                   f"-Wl,-rpath,{library}", *link, *(["-l:libcuda.so.1"] if api else []))
