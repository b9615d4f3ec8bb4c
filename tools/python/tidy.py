"""Runs clang-tidy on the files named, relative to the root, with each folder's C++ as one unit.

A run spends most of its time in the standard headers, which a unit reads once.
"""

import os
import re
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from compile_commands import flags, has_toolkit, sources
from hosts import ROOT

ALONE = (
    "*.c", "tests/fuzz/*", "tests/programs/*", "tools/benchmarks/*",  # Programs.
    "tests/model/*",
    "cuda/driver_absent.cc",  # It defines what its neighbours do.
    # Or the path analysis would follow hundreds of entry points each into the same functions.
    "interpose/mpi/staging/staged_call.cc", "interpose/mpi/observe/observer.cc",
    "interpose/mpi/exports.cc")
# The path analysis would spend minutes inside GoogleTest's macros and the containers that the
# doubles are made of, and would see the sources that the fuzzers include twice.
NOT_ANALYSED = ("*_test.cc", "tests/fake_cuda/*", "tests/fake_verbs/*", "tests/fuzz/*",
                "tests/model/*")
# A tenth of the usual budget for a function, or the run would take several times as long.
ANALYSIS_BUDGET = ("-Xclang", "-analyzer-config", "-Xclang", "max-nodes=22500")
# This check passes over included files, so a file with something for it gets a run of its own.
MAIN_FILE_CHECK = "misc-unused-using-decls"
USING_DECLARATION = re.compile(r"^\s*using (?!namespace |enum )[^=;]+;", re.M)
SLOW_SECONDS = 5  # A run that takes longer is named.


def matches(source: Path, patterns: tuple[str, ...]) -> bool:
    return any(source.match(pattern) for pattern in patterns)


@dataclass
class Run:
    name: str
    files: list[Path]
    checks: str  # Added to those of .clang-tidy.

    def weight(self) -> int:
        """Orders runs roughly as their times do."""
        size = sum((ROOT / file).stat().st_size for file in self.files)
        return size * (1 if self.checks else 3) // (10 if self.files[0].suffix == ".c" else 1)

    def passes(self) -> bool:
        start = time.monotonic()
        # Only in a file of such a name does the path analysis follow the sources included.
        with tempfile.NamedTemporaryFile("w", prefix="UnifiedSource", suffix=".cc") as unit:
            unit.writelines(f'#include "{file}"  // NOLINT(bugprone-suspicious-include)\n'
                            for file in self.files)
            unit.flush()
            done = subprocess.run(
                ["clang-tidy", "--quiet", "--config-file=.clang-tidy", f"--checks={self.checks}",
                 unit.name if len(self.files) > 1 else self.files[0], "--",
                 *flags(self.files[0]), *ANALYSIS_BUDGET],
                cwd=ROOT, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
        report = re.sub(r"^\d+ warnings? generated\.\n", "", done.stdout, flags=re.M)
        if (seconds := time.monotonic() - start) > SLOW_SECONDS:
            report += f"{seconds:5.0f} s  {self.name}\n"
        print(report, end="", flush=True)
        return done.returncode == 0


def select(named: list[Path]) -> list[Path]:
    """A header stands for the sources of its folder, or of the next one above that has any."""
    known = sources()
    folders = {source.parent for source in known}
    wanted = {next((folder for folder in file.parents if folder in folders), None)
              for file in named if file.suffix == ".h"}
    return [source for source in known if source in named or source.parent in wanted]


def plan(selected: list[Path]) -> list[Run]:
    units: dict[str, list[Path]] = defaultdict(list)
    for source in selected:
        pattern = "*_test.cc" if source.match("*_test.cc") else "*.cc"
        units[str(source if matches(source, ALONE) else source.parent / pattern)].append(source)
    runs = []
    for name, files in units.items():
        checks = "-clang-analyzer-*" if matches(files[0], NOT_ANALYSED) else ""
        runs.append(Run(name, files, checks))
        runs += [Run(str(file), [file], f"-*,{MAIN_FILE_CHECK}") for file in files
                 if len(files) > 1 and USING_DECLARATION.search((ROOT / file).read_text())]
    return sorted(runs, key=Run.weight, reverse=True)


def main() -> None:
    if not has_toolkit():
        print("skipping the files that need cuda.h: there is no CUDA Toolkit", flush=True)
    runs = plan(select([Path(name) for name in sys.argv[1:]]))
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        passed = list(pool.map(Run.passes, runs))
    sys.exit(0 if all(passed) else 1)


if __name__ == "__main__":
    main()
