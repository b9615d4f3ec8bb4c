"""The rules of the layout that Bazel cannot enforce: interpose/mpi is a single package."""

import re
from collections import Counter
from pathlib import Path

from hosts import ROOT

MPI = Path("interpose/mpi")
# A file may include those of its own folder and of earlier ones. "." is interpose/mpi itself.
ORDER = ["abi", "native", "runtime", "requests", "staging", "p2p", "collectives", "setup",
         "observe", "."]
MOST_SOURCES = 30  # In one folder, headers included.


def sources_under(folder):
    """Relative to the root, and without the unit tests."""
    return sorted(path.relative_to(ROOT) for path in (ROOT / folder).rglob("*")
                  if path.suffix in (".cc", ".h") and not path.stem.endswith("_test"))


def layer_of(path):
    folder = str(path.parent.relative_to(MPI))
    assert folder in ORDER, f"ORDER has no place for the folder of {path}"
    return ORDER.index(folder)


def mpi_includes(source, text):
    """The files of interpose/mpi that `text` includes, by a path from the root or from `source`."""
    for name in re.findall(r'^\s*#\s*include\s*["<](.+?)[">]', text, re.M):
        beside = (ROOT / source.parent / name).resolve()
        path = beside.relative_to(ROOT) if beside.is_file() else Path(name)
        if path.is_relative_to(MPI):
            yield path


def upward_includes(source, text):
    return [f"{source} includes {path}" for path in mpi_includes(source, text)
            if layer_of(path) > layer_of(source)]


def test_an_upward_include_is_seen_however_it_is_written():
    upward = ['"interpose/mpi/p2p/decode.h"', "<interpose/mpi/binding.h>", '"../setup/tables.h"']
    allowed = ['"interpose/mpi/abi/abi.h"', '"waiting.h"', '"interpose/process.h"', "<vector>"]
    for name in upward + allowed:
        found = upward_includes(MPI / "runtime/runtime.cc", f"#include {name}\n")
        assert len(found) == (name in upward), name


def test_no_include_runs_upward():
    sources = sources_under(MPI)
    assert {layer_of(source) for source in sources} == set(range(len(ORDER)))
    assert [found for source in sources
            for found in upward_includes(source, (ROOT / source).read_text())] == []


def test_no_folder_is_crowded():
    counts = Counter(str(source.parent) for top in ("interpose", "transport")
                     for source in sources_under(top))
    assert {"interpose/mpi/runtime", "transport/engine"} <= set(counts)
    assert {folder: count for folder, count in counts.items() if count > MOST_SOURCES} == {}
