# shellcheck shell=bash
# What the scripts in tools/ share: where the tree is, its Debian packages, and how to call Bazel.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
PATH=$PATH:/usr/sbin:/sbin
# shellcheck disable=SC2034
matrix_home=${XDG_CACHE_HOME:-$HOME/.cache}/pinion/matrix

# Each entry is PACKAGE:EVIDENCE, where the evidence is a command, a file or a Python module. It
# lets the lists serve on systems that are not Debian.
# shellcheck disable=SC2034
{
  build_needs=(g++:g++ "bazel-bootstrap:${BAZEL:-bazel}" libibverbs-dev:infiniband/verbs.h
    libunwind8:libunwind.so.8 libelf-dev:gelf.h
    libdw-dev:elfutils/libdwfl.h libjansson-dev:jansson.h)
  mpi_needs=(python3:python3 libopenmpi-dev:ompi_info libmpich-dev:mpichversion)
  netpipe_needs=(netpipe-openmpi:NPopenmpi netpipe-mpich2:NPmpich2)
  guest_needs=(qemu-system-x86:qemu-system-x86_64 busybox-static:busybox cpio:cpio kmod:depmod
    xz-utils:xz iproute2:rdma ibverbs-providers:/etc/libibverbs.d/rxe.driver)
  test_needs=(libgtest-dev:gtest/gtest.h python3-pytest:pytest.py binutils:nm gfortran:gfortran
    liburing-dev:liburing.h libjemalloc-dev:jemalloc/jemalloc.h libucx0:libucs.so.0
    libtcmalloc-minimal4:libtcmalloc_minimal.so.4 libmimalloc2.0:libmimalloc.so.2
    python3-pytest-xdist:xdist.py valgrind:valgrind
    clang:clang libclang-rt-14-dev:clang chromium:chromium)
  command_test_needs=(git:git iproute2:ip man-db:man bash-completion:/usr/share/bash-completion
    tcl8.6:tclsh8.6 libreadline8:libreadline.so.8 libdbus-1-3:libdbus-1.so.3 tcl:tclsh
    lua5.3:lua5.3 lua-posix:/usr/share/lua/5.3/posix lua-term:/usr/share/lua/5.3/term
    lua-json:/usr/share/lua/5.3/json.lua lua-filesystem:/usr/share/doc/lua-filesystem)
  application_needs=(cp2k:cp2k.psmp cp2k-data:/usr/share/cp2k lammps:lmp hpcc:hpcc
    lammps-examples:/usr/share/lammps/examples python3-mpi4py:mpi4py.py)
  bench_needs=(libbenchmark-dev:benchmark/benchmark.h libucx-dev:ucs/memory/rcache.h
    time:/usr/bin/time libfftw3-dev:fftw3.h libfftw3-mpi-dev:fftw3-mpi.h)
  scaling_needs=(gromacs:gmx_mpi python3-petsc4py:petsc4py.py python3-petsc4py-real:petsc4py.py)
  aarch64_needs=(g++-aarch64-linux-gnu:aarch64-linux-gnu-g++ qemu-system-arm:qemu-system-aarch64
    qemu-user:qemu-aarch64 cpio:cpio kmod:depmod xz-utils:xz)
  model_needs=(relacy-dev:relacy/relacy.hpp)
  plot_needs=(gnuplot-nox:gnuplot)
  lint_needs=(clang-format:clang-format clang-tidy:clang-tidy shellcheck:shellcheck
    flake8:flake8.py mypy:mypy.py)
}

say() { printf '%s: %s\n' "${0##*/}" "$*" >&2; }

die() {
  say "$@"
  exit 1
}

is_debian() { grep -qsx 'ID=debian' /etc/os-release; }

# Debian's packages are for Debian's Python, which need not be the first on the path.
python=python3
if is_debian; then python=/usr/bin/python3; fi

is_present() {
  local package=${1%%:*} evidence=${1#*:}
  # A Bazel from elsewhere serves as well as Debian's.
  if is_debian && [ "$package" != bazel-bootstrap ]; then
    [ "$(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null)" = installed ]
    return
  fi
  case $evidence in
    *.h) printf '#include <%s>\n' "$evidence" | g++ -x c++ -E - ;;
    *.py) "$python" -c "import ${evidence%.py}" ;;
    *.so.*) ldconfig -p | grep -F "$evidence" ;;
    /*) [ -e "$evidence" ] ;;
    *) command -v "$evidence" ;;
  esac >/dev/null 2>&1
}

as_root() {
  if [ "$(id -u)" = 0 ]; then "$@"; else sudo "$@"; fi
}

# Says which of the given needs are missing. On Debian it then installs them; elsewhere it stops.
require() {
  local need missing=()
  for need in "$@"; do
    is_present "$need" || missing+=("${need%%:*}")
  done
  [ ${#missing[@]} -gt 0 ] || return 0
  say "missing packages: ${missing[*]}"
  is_debian || die "those are Debian 12's names; install this system's equivalents and try again"
  if [ "$(id -u)" != 0 ] && ! command -v sudo >/dev/null; then
    die "without sudo, run as root: apt-get install ${missing[*]}"
  fi
  as_root apt-get -qq update >&2 || say "could not refresh the package lists; trying the old ones"
  as_root env DEBIAN_FRONTEND=noninteractive apt-get -qq install --no-install-recommends \
    "${missing[@]}" >&2 || die "could not install: ${missing[*]}"
}

# download_packages PACKAGE...: puts Debian's files in the current folder.
download_packages() { apt-get -qq -o APT::Sandbox::User="$(id -un)" download "$@" >/dev/null; }

# Runs a command that needs apt's lists, and once more with new ones if it fails.
with_fresh_lists() { "$@" || { as_root apt-get -qq update >&2 && "$@"; }; }

# cached_folder NAME MAKE FILE...: prints a folder of the user's cache. For each content of the files,
# MAKE is called once, in a scratch folder, to fill its subfolder `result`.
cached_folder() {
  local cache=${XDG_CACHE_HOME:-$HOME/.cache}/pinion folder
  folder=$cache/$1-$(cat "${@:3}" | sha256sum | cut -c-12)
  mkdir -p "$cache"
  (
    flock 9
    [ ! -d "$folder" ] || exit 0
    work=$(mktemp -d "$cache/work.XXXXXX")
    trap 'rm -rf "$work"' EXIT
    cd "$work" || exit
    mkdir result
    "$2"
    mv result "$folder"
  ) 9>"$cache/lock"
  echo "$folder"
}

# run_bazel COMMAND ARGUMENT...: with $BAZEL, or the bazel on the path.
run_bazel() {
  (cd "$root" && "${BAZEL:-bazel}" "$1" --noshow_progress --show_result=0 "${@:2}") 2>&1 |
    sed -u '/while reading option defaults file/,/invalid command name/d' # See .bazelrc.
}

# Builds the library and the command into $root/bazel-bin.
build_product() {
  say "building"
  run_bazel build //:libpinion.so //tools/pinion >&2
}

# Makes the headers that are not in the tree, for tools that read the sources without Bazel.
build_headers() { run_bazel build @cuda_toolkit//:headers //cuda:{combine,copy_runs}_text; }

# run_python MODULE ARGUMENT...: a module of tools/python, or an installed one.
run_python() {
  PYTHONPATH=$root/tools/python PYTHONDONTWRITEBYTECODE=1 "$python" -m "$@"
}
