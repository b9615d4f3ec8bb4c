"""The CUDA Toolkit that Pinion was built with, and how to compile the example with it."""

import os
import shlex
import subprocess
from pathlib import Path
from typing import Optional

from hosts import BUILT, CUDA_HEADERS, ROOT, Host

DOUBLES = BUILT / "tests/fake_cuda"


def find(*places: str) -> Optional[Path]:
    """The first file that one of the patterns matches, under the toolkit's root."""
    header = CUDA_HEADERS / "cuda.h"
    if not header.exists():
        return None
    root = Path(os.readlink(header)).parents[1]
    return next((path for place in places for path in sorted(root.glob(place))), None)


def library(pattern: str) -> Optional[Path]:
    return find(f"lib64/{pattern}", f"lib/{pattern}", f"lib/*-linux-gnu/{pattern}")


def compile_jacobi(nvcc: Path, host: Host, program: Path) -> Path:
    """With the static runtime, which is nvcc's default."""
    shown = subprocess.run([host.compiler, "-show"], check=True, stdout=subprocess.PIPE, text=True)
    flags = [word for word in shlex.split(shown.stdout) if word.startswith(("-I", "-L", "-l"))]
    flags += [f"-Xlinker={flag.removeprefix('-Wl,')}" for flag in host.link_flags]
    subprocess.run([str(nvcc), "-O2", "-DOMPI_SKIP_MPICXX", "-DMPICH_SKIP_MPICXX",
                    "-Xcompiler=-static-libstdc++,-static-libgcc",
                    "-Xlinker=--gc-sections",  # Unused parts of libstdc++ need the newest glibc.
                    str(ROOT / "examples/jacobi/jacobi.cu"), "-o", str(program), *flags],
                   check=True)
    return program
