"""Applications on two ranks, at sizes where they communicate much, without and with the preload."""

import re
import subprocess
import sys
import tempfile
from pathlib import Path

from bench_stock import Figures, compare
from contest import SOURCES, Stack, debians

Trial = tuple[float, float]  # Seconds in all, and in communication by the application's own timers.

MELT = """
lattice fcc 0.8442
region box block 0 4 0 4 0 4
create_box 1 box
create_atoms 1 box
mass 1 1.0
velocity all create 3.0 87287 loop geom
pair_style lj/cut 2.5
pair_coeff 1 1 1.0 1.0 2.5
neighbor 0.3 bin
neigh_modify every 20 delay 0 check no
fix 1 all nve
run 8000
"""
WATER_TOPOLOGY = """
#include "oplsaa.ff/forcefield.itp"
#include "oplsaa.ff/spce.itp"
[ system ]
water
[ molecules ]
SOL 216
"""
WATER_RUN = """
dt = 0.002
nsteps = 1500
coulombtype = PME
rcoulomb = 0.6
rvdw = 0.6
fourierspacing = 0.1
"""


def figures(name: str, trial: Trial) -> Figures:
    return {f"{name}, s": trial[0], f"  {name}'s communication, s": trial[1]}


def printed(output: str) -> Trial:
    seconds, in_mpi = map(float, output.split())
    return seconds, in_mpi


def build_fft(stack: Stack, folder: Path) -> Path:
    return stack.host.compile(SOURCES / "fft.c", folder / "fft", "-lfftw3_mpi", "-lfftw3", "-lm")


def lammps(stack: Stack, folder: Path) -> Trial:
    """A melt of 256 atoms. The time in communication includes LAMMPS's own packing."""
    (folder / "melt").write_text(MELT)
    output = stack.run(2, "lmp", "-log", "none", "-in", folder / "melt")
    [seconds] = re.findall(r"^Loop time of (\S+)", output, re.M)
    [communication] = re.findall(r"^Comm +\| \S+ +\| (\S+)", output, re.M)
    return float(seconds), float(communication)


def prepare_gromacs(folder: Path) -> None:
    (folder / "topol.top").write_text(WATER_TOPOLOGY)
    (folder / "grompp.mdp").write_text(WATER_RUN)
    subprocess.run(["gmx", "grompp", "-c", "/usr/share/gromacs/top/spc216.gro"], cwd=folder,
                   check=True, capture_output=True)


def gromacs(stack: Stack, folder: Path) -> Trial:
    """216 molecules of water, with PME."""
    stack.run(2, "gmx_mpi", "-nobackup", "mdrun", "-ntomp", 1, "-dlb", "no", "-notunepme",
              "-noconfout", folder=str(folder))
    table = (folder / "md.log").read_text().partition("R E A L   C Y C L E")[2]
    times = re.findall(r"^ (\S.{18}).* (\d+\.\d+) +\d+\.\d+ +\d+\.\d$", table, re.M)
    [seconds] = (float(time) for name, time in times if name.startswith("Total"))
    return seconds, sum(float(time) for name, time in times if re.search("Comm|redist", name))


def report(runs: int) -> None:
    for stack in debians():
        if not stack.host.is_open_mpi:  # Debian links the applications to Open MPI.
            continue
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            fft = build_fft(stack, folder)
            poisson = sys.executable, SOURCES / "poisson.py"
            prepare_gromacs(folder)
            compare(stack.with_variable("OMP_NUM_THREADS", "1"), runs, [
                lambda each: figures("FFTW", printed(each.run(2, fft))),
                lambda each: figures("PETSc", printed(each.run(2, *poisson))),
                lambda each: figures("GROMACS", gromacs(each, folder)),
                lambda each: figures("LAMMPS", lammps(each, folder))])
