"""How clang's tools read the tree's C and C++. As a command, writes compile_commands.json."""

import functools
import json
import re
from pathlib import Path

from hosts import CUDA_HEADERS, ROOT, output_of


def has_toolkit() -> bool:
    return (CUDA_HEADERS / "cuda.h").exists()


def _needs_toolkit(source: Path) -> bool:
    if source.suffix == ".c":
        if re.search(r'<cuda.h>|"(gpu|device_buffers).h"', (ROOT / source).read_text()):
            return True
    return str(source.parent) in ("cuda", "tests/fake_cuda")


def sources() -> list[Path]:
    """Those that can be compiled on this machine, relative to the root."""
    names = output_of("git", "ls-files", "--cached", "--others", "--exclude-standard", "--",
                      "*.c", "*.cc").splitlines()
    present = [Path(name) for name in names if (ROOT / name).exists()]
    return [source for source in present if has_toolkit() or not _needs_toolkit(source)]


@functools.cache
def _system_folders() -> list[str]:
    folders = re.findall(r"(?<!\S)-I(\S+)", output_of("mpicc.mpich", "-show"))
    return folders + ([str(CUDA_HEADERS)] if has_toolkit() else [])


def flags(source: Path) -> list[str]:
    """For a compiler that runs in the root. What is built for each ABI is read as MPICH's."""
    return ["-std=gnu11" if source.suffix == ".c" else "-std=c++20", "-I.", "-Ibazel-bin",
            "-DPINION_ABI=mpich", "-Wthread-safety",
            *(f"-isystem{folder}" for folder in _system_folders())]


def main() -> None:
    entries = [{"directory": str(ROOT), "file": str(source),
                "arguments": ["clang" if source.suffix == ".c" else "clang++", *flags(source),
                              "-c", str(source)]} for source in sources()]
    (ROOT / "compile_commands.json").write_text(json.dumps(entries, indent=1) + "\n")
    print(f"wrote {ROOT}/compile_commands.json, for {len(entries)} files")


if __name__ == "__main__":
    main()
