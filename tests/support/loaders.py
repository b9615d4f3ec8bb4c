"""Runs programs under this system's loader, and under those of the older glibcs that
GLIBC_SYSROOTS lists, colon-separated. tools/matrix installs them."""

import functools
import os
import re
import struct
from dataclasses import dataclass
from pathlib import Path
from typing import Optional

from hosts import LIBRARY, output_of
from jobs import plain_program

SHT_GNU_VERNEED, SHT_GNU_VERSYM = 0x6FFFFFFE, 0x6FFFFFFF


@dataclass(frozen=True)
class Loader:
    name: str
    sysroot: Optional[Path] = None

    def build(self, source, *flags):
        if not self.sysroot:
            return plain_program(source, *flags, "-ldl")
        folders = [self.sysroot / "usr/lib64", self.sysroot / "lib64"]
        return plain_program(source, f"--sysroot={self.sysroot}", f"-B{folders[0]}",
                             *(f"-L{folder}" for folder in folders), *flags, "-ldl")

    def command(self, preloads, program, *arguments):
        """`preloads` reach the program alone, and LIBRARY among them is made to fit."""
        start = []
        if self.sysroot:
            libraries = self.sysroot / "lib64"
            start = [next(libraries.glob("ld-linux*")), "--library-path", libraries]
            preloads = [self.fitted() if each == LIBRARY else each for each in preloads]
        return ["env", "LD_PRELOAD=" + ":".join(map(str, preloads)), *start, program, *arguments]

    @functools.cache
    def fitted(self):
        """Preloads that stand for Pinion: the built code, without its demand for newer symbol
        versions, and the few functions that this glibc lacks."""
        versions = output_of("nm", "--dynamic", "--defined-only", self.sysroot / "lib64/libc.so.6")
        lacking = self.build("old_glibc.c", "-shared", "-fPIC", "-Wl,--no-as-needed")
        copy = lacking.with_name("libpinion.so")
        copy.write_bytes(without_versions(LIBRARY, set(re.findall(r"GLIBC_[\d.]+", versions))))
        return f"{copy}:{lacking}"


def without_versions(library, known):
    """The ELF64 file, where each symbol that needs a version outside `known` needs none."""
    data = bytearray(library.read_bytes())
    table, size, count = struct.unpack_from("<40xQ10xHH", data)
    sections = [struct.unpack_from("<4xI16xQQI", data, table + size * i) for i in range(count)]
    by_type = {section[0]: section[1:] for section in sections}
    file, _, link = by_type[SHT_GNU_VERNEED]
    strings, dropped = sections[link][1], set()
    while True:
        needs, first, to_next_file = struct.unpack_from("<2xH4xII", data, file)
        entries = [struct.unpack_from("<IHHI", data, file + first + 16 * i) for i in range(needs)]
        names = [data[strings + entry[3]:].partition(b"\0")[0].decode() for entry in entries]
        kept = [entry for entry, name in zip(entries, names) if name in known]
        for i, entry in enumerate(entries):
            if entry not in kept:  # The loader checks each entry, so it gets a known one's name.
                dropped.add(entry[2])
                struct.pack_into("<IHHI", data, file + first + 16 * i, *kept[0][:2], entry[2],
                                 kept[0][3])
        if not to_next_file:
            break
        file += to_next_file
    start, length, _ = by_type[SHT_GNU_VERSYM]
    for place in range(start, start + length, 2):
        if struct.unpack_from("<H", data, place)[0] in dropped:
            struct.pack_into("<H", data, place, 1)
    return data


def loaders():
    """One in PREFIX/TRIPLE/sysroot, as conda-forge lays it out, is named after PREFIX."""
    sysroots = [Path(text) for text in os.environ.get("GLIBC_SYSROOTS", "").split(":") if text]
    return [Loader("system"), *(Loader(root.parents[1].name, root) for root in sysroots)]
