"""The names in programs/ways.h, and what a way needs around it."""

import re

from jobs import PROGRAMS, plain_program

WAYS = re.findall(r"X\((\w+)\)", (PROGRAMS / "ways.h").read_text().partition("#define WAYS(X)")[2])
ALLOCATORS = {"jemalloc": "libjemalloc.so.2", "tcmalloc": "libtcmalloc_minimal.so.4",
              "mimalloc": "libmimalloc.so.2"}

# Shared memory is never cached, and the kernel leaves pinned pages alone under MADV_FREE.
NEVER_CACHED = ["madv_remove", "file_truncated", "hole_punched", "file_pages_remapped",
                "shmdt_detaches"]
NEVER_STALE = [*NEVER_CACHED, "madv_free"]


def allocator_for(way):
    """The library that must be preloaded for it, in a list; an empty one for glibc's ways."""
    return [library for name, library in ALLOCATORS.items() if way.startswith(name)]


def plugin():
    return {"WAYS_PLUGIN": plain_program("plugin.c", "-shared", "-fPIC")}
