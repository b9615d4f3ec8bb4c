"""Builds programs/panels.c, and finds the lines that a report must name."""

import re

from jobs import PROGRAMS, program

STEPS = 20
PANEL = 256 << 10
UNMAPPING = {"MALLOC_MMAP_THRESHOLD_": 65536}


def marked(mark, source="panels.c"):
    """The file and the number of the line whose comment is `mark`."""
    [line] = [number for number, text in enumerate((PROGRAMS / source).read_text().splitlines(), 1)
              if re.search(f"(//|!) {mark}$", text)]
    return str(PROGRAMS / source), line


def lines_of(stack):
    return [(frame["file"], frame["line"]) for frame in stack if frame["own"]]


def panels(host):
    return program(host, "panels.c", "-g")
