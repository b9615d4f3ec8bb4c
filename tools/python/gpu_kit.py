"""Builds the kit that tools/gpu-check runs: a folder that needs nothing of the source tree.

    gpu-check           a copy of the script
    bin/, lib/          Pinion, the shared runtime and helpers; in a pack also MPICH
    mpi/NAME/launch     starts $RANKS ranks on that MPI
    mpi/NAME/...        the single checks and tests/, built for it
    double              present if lib/ holds the test doubles in place of CUDA
"""

import argparse
import os
import re
import shlex
import shutil
import subprocess
import tarfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import gpu_toolkit
from gpu_toolkit import DOUBLES
from hosts import CUDA_HEADERS, LIBRARY, ROOT, Host, installed

PACK_LIMIT = 55 << 20
PROGRAMS = ROOT / "tests/programs"
BENCHMARKS = ROOT / "tools/benchmarks"
SINGLE_CHECKS = {"benchmark": BENCHMARKS / "device.c", "facts": PROGRAMS / "driver_facts.c",
                 "hmm": PROGRAMS / "hmm_kernel.c"}
# glibc's own, which must match the loader of the machine that runs the pack.
GLIBC = re.compile(r"(lib(c|m|dl|rt|pthread|resolv|util)\.so|ld-linux)")
# The doubles serve as the driver to link with: a program records only its name.
CUDA_FLAGS = (f"-I{ROOT}", f"-I{CUDA_HEADERS}", "-pthread", f"-L{DOUBLES}", "-l:libcuda.so.1",
              "-ldl",
              "-Wno-stringop-overflow")  # GCC takes MPICH's MPI_STATUSES_IGNORE for an empty array.

# Shared memory only, and a launcher that needs neither a host name nor a batch system.
PACKED_LAUNCH = """export UCX_TLS=sm,self
exec "$(dirname "$0")/../../bin/mpiexec.hydra" -rmk user -launcher fork -hosts 127.0.0.1 \\
  -localhost 127.0.0.1"""


@dataclass(frozen=True)
class Runtime:
    static: Path
    shared: Path


def fail(reason: str) -> SystemExit:
    return SystemExit(f"gpu-check: {reason}")


def runtime_of(double: bool) -> Runtime:
    if double:
        return Runtime(DOUBLES / "libcudart_static.a", DOUBLES / "libcudart.so.13")
    static, shared = map(gpu_toolkit.library, ("libcudart_static.a", "libcudart.so.[0-9][0-9]"))
    if not (static and shared):
        raise fail("the CUDA Toolkit lacks its runtime libraries; CUDA_HOME names another")
    return Runtime(static, shared)


def test_sources(names: list[str]) -> list[Path]:
    sources = {path.stem: path for path in sorted(PROGRAMS.glob("device*.c"))}
    if unknown := [name for name in names if name not in sources]:
        raise fail(f"no test program {unknown[0]}; there are {', '.join(sources)}")
    return [sources[name] for name in names or sources]


def copy(source: Path, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(source, folder / source.name)
    (folder / source.name).chmod(0o755)


def build_programs(host: Host, folder: Path, sources: list[Path], double: bool) -> None:
    runtime = runtime_of(double)
    ways: dict[str, list[str]] = {
        "driver": [],
        "static": ["-DGPU_RUNTIME", str(runtime.static), "-lrt"],
        "shared": ["-DGPU_RUNTIME", "-Wl,--no-as-needed", str(runtime.shared)],
    }
    (folder / "tests").mkdir(parents=True)
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        jobs = [pool.submit(host.compile, source, folder / name, *CUDA_FLAGS)
                for name, source in SINGLE_CHECKS.items()]
        jobs += [pool.submit(host.compile, source, folder / f"tests/{source.stem}.{way}",
                             *flags, *CUDA_FLAGS)
                 for source in sources for way, flags in ways.items()]
        if not double:
            nvcc = gpu_toolkit.find("bin/nvcc")
            if not nvcc:
                raise fail("the CUDA Toolkit has no nvcc; CUDA_HOME names another")
            jobs.append(pool.submit(gpu_toolkit.compile_jacobi, nvcc, host, folder / "jacobi"))
        for job in jobs:
            job.result()


def write_launcher(folder: Path, command: str) -> None:
    (folder / "launch").write_text(f'#!/bin/sh\n{command} -n "$RANKS" "$@"\n')
    (folder / "launch").chmod(0o755)


def libraries_of(program: Path) -> dict[str, Path]:
    listing = subprocess.run(["ldd", str(program)], check=True, stdout=subprocess.PIPE, text=True)
    found = re.findall(r"(\S+) => (/\S+)", listing.stdout)
    return {name: Path(path) for name, path in found
            if not GLIBC.match(name) and not name.startswith("libcuda.")}


def add_mpich(kit: Path, host: Host) -> None:
    """MPICH finds its parts beside itself, so a copy of it runs anywhere."""
    launcher = Path(shutil.which(host.launcher) or host.launcher).resolve()
    commands = [launcher, launcher.with_name("hydra_pmi_proxy")]
    libraries = libraries_of(kit / "mpi" / host.name / "benchmark")
    for command in commands:
        copy(command, kit / "bin")
        libraries |= libraries_of(command)
    for path in libraries.values():
        copy(path, kit / "lib")
    # Without UCX's single-copy module, the benchmark's baseline would be slower than it has to be.
    for module in libraries["libucs.so.0"].parent.glob("ucx/libuct_cma.so.0"):
        copy(module, kit / "lib/ucx")
    (kit / "lib/libmpi.so.12").symlink_to("libmpich.so.12")  # The name that mpi4py looks for.


def build_kit(kit: Path, hosts: list[Host], sources: list[Path], double: bool) -> None:
    copy(ROOT / "tools/gpu-check", kit)
    for helper in (BENCHMARKS / "device_report.awk", ROOT / "examples/cupy_exchange.py"):
        copy(helper, kit / "bin")
    for library in (LIBRARY, runtime_of(double).shared):
        copy(library, kit / "lib")
    if double:
        copy(DOUBLES / "libcuda.so.1", kit / "lib")
        (kit / "double").touch()
    for host in hosts:
        build_programs(host, kit / "mpi" / host.name, sources, double)
        write_launcher(kit / "mpi" / host.name, "exec " + shlex.join(host.launch([])))


def pack(kit: Path, host: Host, archive: Path) -> None:
    add_mpich(kit, host)
    write_launcher(kit / "mpi" / host.name, PACKED_LAUNCH)
    with tarfile.open(archive, "w:gz", compresslevel=1) as tar:
        tar.add(kit, "pinion-gpu-check")
    size = archive.stat().st_size
    if size >= PACK_LIMIT:
        archive.unlink()
        raise fail(f"the pack came to {size >> 20} MiB, and its limit is {PACK_LIMIT >> 20} MiB")
    print(f"Packed {size / (1 << 20):.1f} MiB. On the machine with the GPU:\n"
          f"  tar xzf {shlex.quote(archive.name)} && pinion-gpu-check/gpu-check")


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("kit", type=Path)
    parser.add_argument("--double", action="store_true")
    parser.add_argument("--pack", type=Path)
    parser.add_argument("programs", nargs="*")
    arguments = parser.parse_intermixed_args()
    hosts = [host for host in installed() if not arguments.pack or host.compiler == "mpicc.mpich"]
    if not hosts:
        raise fail("a pack takes Debian's MPICH along, and that is not installed")
    try:
        build_kit(arguments.kit, hosts, test_sources(arguments.programs), arguments.double)
        if arguments.pack:
            pack(arguments.kit, hosts[0], arguments.pack)
    except (OSError, subprocess.CalledProcessError) as error:
        raise fail(str(error))


if __name__ == "__main__":
    main()
