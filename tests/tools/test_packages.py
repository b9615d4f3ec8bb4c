"""Each way to install Pinion: outside the checkout, moved afterwards, and for an ordinary user."""

import os
import re
import shlex
import shutil
import tempfile
from pathlib import Path

import pytest
from cluster import site_tools
from guest import as_user
from hosts import BUILT, ROOT, installed, output_of
from jobs import run

FILES = {"bin/pinion", "lib/libpinion.so", "share/man/man1/pinion.1.gz",
         "share/bash-completion/completions/pinion", "share/modules/modulefiles/pinion/VERSION"}


@pytest.fixture
def place():
    """A folder that any user can reach and write, which pytest's own are not."""
    with tempfile.TemporaryDirectory(prefix="pinion-place-") as name:
        os.chmod(name, 0o777)
        yield Path(name)


def shell(script, folder, seconds=120):
    result = run(["bash", "-ec", script], folder, seconds=seconds)
    assert result.status == 0, result.out + result.err
    return result.out


def assert_works_after_a_move(prefix, place, name):
    host = next((host for host in installed() if host.name == "mpich"), None)
    if not host:
        pytest.skip("it needs the NetPIPE of Debian's MPICH")
    moved = Path(shutil.move(prefix, place / name))
    version = shell(f"'{moved}/bin/pinion' --version", place).split()[1]
    files = {str(path.relative_to(moved)) for path in moved.rglob("*") if path.is_file()}
    assert files == {file.replace("VERSION", version) for file in FILES}

    [modulecmd] = site_tools().glob("usr/lib/*/modulecmd.tcl")
    load = shell(f"env -i PATH=/usr/bin:/bin MODULEPATH='{moved}/share/modules/modulefiles' "
                 f"tclsh8.6 {modulecmd} bash load pinion", place)
    script = f"""{load}
        command -v pinion; man --where pinion; pinion doctor {host.netpipe} >doctor.txt
        pinion run --stats stats -- {host.launcher} -n 2 {host.netpipe} -i -n 2 -u 1048576"""
    command = ["bash", "-ec", script]
    result = run(as_user(command) if os.getuid() == 0 else command, place)
    assert result.status == 0 and not result.said(), result.out + result.err
    assert result.out.splitlines()[:2] == [f"{moved}/bin/pinion",
                                           f"{moved}/share/man/man1/pinion.1.gz"]
    assert (place / "stats").stat().st_uid != 0 and "failed" not in result.err
    checked = sum(map(int, re.findall(r"(\d+) bytes .* Integrity check passed", result.err)))
    assert result.total("bytes_sent_shm") > checked > 1 << 20
    assert result.total("bytes_forwarded") == 0


def assert_needs_only_glibc_2_28(binary):
    """test_portable.py runs the binaries there."""
    listing = output_of("readelf", "--dynamic", "--version-info", binary)
    needed = set(re.findall(r"NEEDED.*\[(lib\w+)", listing))
    assert {"libc", "libdl", "libpthread"} <= needed <= {"libc", "libdl", "libm", "libpthread",
                                                         "librt"}
    versions = re.findall(r"Name: (\S+)", listing.partition("Version needs")[2])
    assert max(int(re.match(r"GLIBC_2\.(\d+)", each)[1]) for each in versions) <= 28


def test_the_tarball(place):
    shell(f"tar -xf {BUILT}/pinion.tar.gz", place)
    [prefix] = place.iterdir()
    for binary in "bin/pinion", "lib/libpinion.so":
        assert_needs_only_glibc_2_28(prefix / binary)
    assert_works_after_a_move(prefix, place, "with a space")


def test_the_module_file_under_lmod(place):
    shell(f"tar -xf {BUILT}/pinion.tar.gz", place)
    [prefix] = place.iterdir()
    load = shell(f"env -i HOME={place} PATH=/usr/bin:/bin "
                 f"MODULEPATH={prefix}/share/modules/modulefiles "
                 f"{site_tools()}/usr/share/lmod/lmod/libexec/lmod bash load pinion", place)
    assert shell(f"{load}\ncommand -v pinion", place) == f"{prefix}/bin/pinion\n"


def test_the_deb(place):
    if not shutil.which("dpkg"):
        pytest.skip("this system has no dpkg")
    # A root of its own, with a copy of the system's list of packages to check the needs against.
    dpkg = f"dpkg --root={place}/root --log=/dev/null --force-not-root --force-bad-path"
    shell(f"""mkdir -p root/var/lib/dpkg/{{info,updates}}; cd root/var/lib/dpkg
        echo 1 >info/format
        dpkg-query -s $(dpkg-deb --field {BUILT}/pinion.deb Depends | sed 's/([^)]*)\\|,//g') |
          grep -E '^($|(Package|Status|Version|Architecture|Maintainer|Description):)' >status
        {dpkg} --install {BUILT}/pinion.deb""", place)
    assert shell(f"{dpkg} --verify pinion", place) == ""
    needs = shell(f"dpkg-deb --field {BUILT}/pinion.deb Depends", place)
    assert re.match(r"libc6 \(>= 2\.\d+\), ", needs) and "libelf1" in needs
    assert_works_after_a_move(place / "root/usr", place, "moved")


def test_a_clone(place, tmp_path):
    """The repository has the working tree's files. The clone's Bazel starts from a copy of the
    checkout's results, and so builds only what differs from them, which should be nothing."""
    git = f"git --git-dir={tmp_path}/origin.git --work-tree={ROOT}"
    shell(f"""git init --quiet --bare origin.git; {git} add --all
        {git} -c user.name=test -c user.email=test@localhost commit --quiet --message=Pinion
        git clone --quiet file://{tmp_path}/origin.git clone""", tmp_path)
    base = BUILT.parents[4]
    shell(f"""mkdir {tmp_path}/base; cp --archive --parents --reflink=auto action_cache \
        {BUILT.relative_to(base)} {tmp_path}/base""", base)
    bazel = tmp_path / "bazel"
    bazel.write_text(f"#!/bin/sh\nexec {shlex.quote(os.environ.get('BAZEL', 'bazel'))} --batch "
                     "--host_jvm_args=-XX:TieredStopAtLevel=1 "  # Cheaper for a short run.
                     f'--nohome_rc --output_base={tmp_path}/base "$@"\n')
    bazel.chmod(0o755)
    shell(f"BAZEL={bazel} clone/tools/install {place}/first; chmod -R u+w base; rm -rf clone base",
          tmp_path, 1200)
    assert_works_after_a_move(place / "first", place, "moved")
