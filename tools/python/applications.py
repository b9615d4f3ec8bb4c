"""Stock applications, as Debian links them to Open MPI, and their known answers."""

import re
from pathlib import Path

from hosts import ROOT

CP2K = "cp2k.psmp", "-i", ROOT / "tests/inputs/cp2k_water.inp"
LAMMPS = "lmp", "-log", "none", "-in", "/usr/share/lammps/examples/melt/in.melt"


def cp2k_is_right(out: str) -> bool:
    [energy] = re.findall(r"Total FORCE_EVAL.*?(-\d+\.\d+)", out)
    return abs(float(energy) - -68.656168641328) < 1e-10


def lammps_is_right(out: str) -> bool:
    [row] = re.findall(r"^ +250 .*", out, re.M)
    return bool(row.split()[4] == "-2.2812174")


def prepare_hpcc(folder: Path) -> None:
    """Its stock input, on a grid of 1 by 2."""
    stock = Path("/usr/share/doc/hpcc/examples/_hpccinf.txt").read_text()
    (folder / "hpccinf.txt").write_text(re.sub(r"^2( +Ps)", r"1\1", stock, flags=re.M))


def hpcc_is_right(folder: Path) -> bool:
    report = folder / "hpccoutf.txt"
    text = report.read_text()
    report.unlink()  # The next run would append to it.
    return "\nSuccess=1\n" in text and "\nMPIRandomAccess_Errors=0\n" in text
