"""The MPI installations of this machine, and how to compile for and launch on each."""

import json
import os
import shutil
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Optional

ROOT = Path(__file__).resolve().parents[2]
BUILT = (ROOT / "bazel-bin").resolve()
# Bazel has linked the CUDA Toolkit's headers here, if there is a toolkit.
CUDA_HEADERS = (BUILT / "../../../../../external/cuda_toolkit/include").resolve()
LIBRARY = (ROOT / "bazel-bin/libpinion.so").resolve()
GUEST = ROOT / "tools/rdma-guest"


@dataclass(frozen=True)
class Host:
    name: str
    compiler: str
    launcher: str
    is_open_mpi: bool
    netpipe: Optional[str] = None
    link_flags: tuple[str, ...] = ()
    prefix: Optional[Path] = None  # Of one that is not Debian's.
    settings: tuple[str, ...] = ()  # Variables that the launcher needs.

    @property
    def has_standard_abi(self) -> bool:
        return self.compiler.endswith("_abi")

    def tool(self, name: str) -> Optional[Path]:
        """A program that is installed beside this MPI. None of those has the standard ABI."""
        if not self.prefix or self.has_standard_abi:
            return None
        return next(self.prefix.glob(name), None)

    def compile(self, source: Path, program: Path, *flags: str) -> Path:
        compiler = self.compiler
        if source.suffix == ".F90":
            compiler = compiler.replace("mpicc", "mpifort")
        # A relocated wrapper names the compiler of the machine that built it. Fortran modules need
        # the compiler that made them.
        fortran = str(self.tool("bin/gfortran") or "gfortran")
        tools = {"OMPI_CC": "gcc", "MPICH_CC": "gcc", "OMPI_FC": fortran, "MPICH_FC": fortran}
        subprocess.run([compiler, "-O2", str(source), "-o", str(program), *flags, *self.link_flags],
                       check=True, cwd=program.parent, env={**os.environ, **tools})
        return program

    def launch(self, *groups: Sequence[str], bind: bool = False) -> list[str]:
        """The command for a job. Each group comes from `ranks`."""
        command = ["env", *self.settings, self.launcher] if self.settings else [self.launcher]
        if self.is_open_mpi:
            command += ["--allow-run-as-root", "--bind-to", "core" if bind else "none"]
            command += ["--mca", "btl_tcp_if_include", "lo"]  # Every job is on this machine.
            command += [] if bind else ["--oversubscribe"]
        elif bind:
            command += ["-bind-to", "core"]
        for index, group in enumerate(groups):
            command += [":", *group] if index else group
        return command


def output_of(*command: object) -> str:
    return subprocess.run(list(map(str, command)), cwd=ROOT, check=True, stdout=subprocess.PIPE,
                          text=True).stdout


def ranks(count: int, variables: Mapping[str, object], *program: object) -> list[str]:
    """`count` ranks of a program, with variables that the launcher itself does not get."""
    settings = [f"{name}={value}" for name, value in variables.items()]
    return ["-n", str(count), "env", *settings, *map(str, program)]


def _host_in(prefix: Path) -> Host:
    compiler, launcher = prefix / "bin/mpicc", prefix / "bin/mpirun"
    if not (compiler.exists() and launcher.exists()):
        raise SystemExit(f"MPI_PREFIXES: {prefix} has no bin/mpicc and bin/mpirun")
    is_open_mpi = (prefix / "bin/ompi_info").exists()
    # Without an adapter, Open MPI 5's one-sided component for UCX complains at each window.
    settings: tuple[str, ...] = ("OMPI_MCA_osc=^ucx",) if is_open_mpi else ()
    if (prefix / "bin/impi_info").exists():
        settings = f"I_MPI_ROOT={prefix}", "I_MPI_FABRICS=shm"
        launcher = prefix / "bin/mpiexec"  # Its mpirun starts whichever Hydra is on the path.
    return Host(prefix.name, str(compiler), str(launcher), is_open_mpi,
                link_flags=(f"-Wl,-rpath,{prefix}/lib",), prefix=prefix, settings=settings)


def installed() -> list[Host]:
    """Debian's two MPIs, and those under the folders that MPI_PREFIXES lists, colon-separated.
    One that also has the standard ABI counts twice."""
    debians = [Host("openmpi", "mpicc.openmpi", "mpirun.openmpi", True, "NPopenmpi"),
               Host("mpich", "mpicc.mpich", "mpirun.mpich", False, "NPmpich2")]
    prefixes = [Path(text) for text in os.environ.get("MPI_PREFIXES", "").split(":") if text]
    hosts = [host for host in debians if shutil.which(host.compiler)]
    for host in (_host_in(prefix.resolve()) for prefix in prefixes):
        hosts.append(host)
        if compiler := host.tool("bin/mpicc_abi"):
            hosts.append(replace(host, name=f"{host.name}-abi", compiler=str(compiler)))
    if not hosts:
        raise SystemExit("no MPI found: name the folder above its bin/mpicc in MPI_PREFIXES")
    return hosts


def read_counters(folder: Path) -> list[dict[str, int]]:
    """The counters that a job left under PINION_STATS, by rank."""
    files = [json.loads(path.read_text()) for path in folder.glob("stats.*.json")]
    return [file["counters"] for file in sorted(files, key=lambda file: int(file["rank"]))]
