"""Runs programs under this system's loader, and under those of the older glibcs that
GLIBC_SYSROOTS lists, colon-separated. tools/matrix installs them."""

import os
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Optional

from hosts import BUILT, LIBRARY
from jobs import plain_program

PORTABLE = BUILT / "tools/portable"

# Arguments: the sysroot, an empty folder for the new root, what else to show, "--", the command.
ENTER = """sysroot=$1 root=$2; shift 2
mount -t tmpfs none "$root"
show() {
  if [ -d "$1" ]; then mkdir -p "$root$2"; else install -D /dev/null "$root$2"; fi
  mount --rbind "$1" "$root$2"
}
show "$sysroot/lib64" /lib64
while [ "$1" != -- ]; do show "$1" "$1"; shift; done
exec unshare --root="$root" --wd="$PWD" "$@"
"""


@dataclass(frozen=True)
class Loader:
    name: str
    sysroot: Optional[Path] = None
    library: Path = LIBRARY

    def flags(self):
        """For gcc, to build a program for this glibc."""
        if not self.sysroot:
            return []
        folders = [self.sysroot / "usr/lib64", self.sysroot / "lib64"]
        return [f"--sysroot={self.sysroot}", f"-B{folders[0]}", *(f"-L{each}" for each in folders)]

    def build(self, source, *flags):
        return plain_program(source, *self.flags(), *flags, "-ldl")

    def command(self, preloads, program, *arguments):
        """`preloads` reach the program alone. LIBRARY among them stands for this loader's."""
        start = []
        if self.sysroot:
            libraries = self.sysroot / "lib64"
            start = [next(libraries.glob("ld-linux*")), "--library-path", libraries]
        preloads = [self.library if each == LIBRARY else each for each in preloads]
        return ["env", "LD_PRELOAD=" + ":".join(map(str, preloads)), *start, program, *arguments]

    def bare_system(self, root, *shown):
        """The start of a command that runs where this glibc is all that is installed. It sees the
        kernel's folders, the temporary files and `shown`. `root` is an empty folder."""
        as_root = ["--map-root-user"] if os.getuid() != 0 else []
        paths = ["/dev", "/proc", "/sys", "/etc/hosts", tempfile.gettempdir(), *shown]
        return ["unshare", *as_root, "--mount", "sh", "-ec", ENTER, "sh",
                *map(str, [self.sysroot, root, *paths]), "--"]


def old_loaders():
    """One in PREFIX/TRIPLE/sysroot, as conda-forge lays it out, is named after PREFIX."""
    sysroots = [Path(text) for text in os.environ.get("GLIBC_SYSROOTS", "").split(":") if text]
    return [Loader(root.parents[1].name, root, PORTABLE / "lib/libpinion.so") for root in sysroots]


def loaders():
    """This system's first. Beside the old ones, it also gets the portable library."""
    old = old_loaders()
    newest = [Loader("glibc2-of-system", library=old[0].library)] if old else []
    return [Loader("system"), *old, *newest]
