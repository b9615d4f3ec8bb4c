"""What the tests of the `pinion` command share."""

import subprocess

from hosts import BUILT

PINION = BUILT / "tools/pinion/pinion"

# Programs that link a stand-in for an MPI, in each way that defeats the preload.
UNFIT = """
echo 'int PMPI_Init(void) { return 0; } int getpid(void); int f(void) { return getpid(); }' >mpi.c
echo 'int PMPI_Init(void); int main(void) { return PMPI_Init(); }' >main.c
gcc -shared -fPIC mpi.c -o libother.so
gcc main.c "$PWD/libother.so" -o unknown
gcc main.c mpi.c -o embedded
gcc -static main.c mpi.c -o static
cp /bin/true setuid
chmod u+s setuid
"""
OBSTACLES = {"unknown": "unknown ABI", "embedded": "its MPI statically linked",
             "static": "is statically linked", "setuid": "is setuid"}


def make_unfit_programs(folder):
    subprocess.run(["sh", "-ec", UNFIT], cwd=folder, check=True)
