"""The commands that the README and the manual show work, and their links lead somewhere."""

import os
import platform
import re
import shlex
from collections.abc import Callable
from dataclasses import dataclass

import cluster
import gpu_toolkit
import pytest
from hosts import ROOT, output_of
from jobs import program, run
from turns import turn

PAGES = ["README.md", *sorted(f"docs/{page.name}" for page in ROOT.glob("docs/*.md"))]
FENCED = re.compile(r"^ *```(\w*)\n(.*?)^ *```$", re.M | re.S)
PLACEHOLDERS = ["your_program", "program", "solver", "master", "worker"]


@dataclass
class Run:
    is_job: bool = False  # Its ranks must say that they have Pinion.


@dataclass
class RunBy:
    """For a command that needs more than a shell, or names its own MPI. It runs only once."""
    check: Callable  # Takes the `shell`, the command, and the earlier commands of its page.


@dataclass
class Skip:
    reason: str


def in_guest(shell, command):
    if platform.machine() != "x86_64":
        pytest.skip("the guest is an x86-64 machine that runs this machine's programs")
    with turn(alone=True):
        return shell(command)


def netpipe_in_guest(shell, command, earlier):
    result = in_guest(shell, command)
    said = result.out + result.err
    assert "MPI_COMM_WORLD: carried" in said and "failed" not in said, said
    assert re.search(r"524288 bytes.*check passed", said), said


def panels_in_guest(shell, command, earlier):
    [compile_it] = [each for each in earlier if "panels.c" in each]
    shell(compile_it)
    out = in_guest(shell, command).out
    assert "ok multiply" in out and "get_panel at" in out and "Unset PINION_ALLOC_MEM" in out, out


def bazel_targets(shell, command, earlier):
    """A build could replace the library under other tests. test_packages.py builds a clone."""
    targets = shlex.split(command)[2:]
    found = output_of(os.environ.get("BAZEL", "bazel"), "query", "--noshow_progress",
                      f"kind(cc_binary, set({' '.join(targets)}))")
    assert len(found.split()) == len(targets) > 0


def module_command(shell, command, earlier):
    [modulecmd] = cluster.site_tools().glob("usr/lib/*/modulecmd.tcl")
    define = f'module() {{ eval "$(tclsh8.6 {modulecmd} bash "$@")"; }}'
    commands = [each for each in [*earlier, command] if each.startswith("module ")]
    loaded = command.startswith("module load")
    proof = "pinion --version" if loaded else "module is-avail pinion"
    shell("\n".join(["PATH=/usr/bin:/bin", define, *commands, proof]))


def job_under_slurm(shell, command, earlier):
    """This Slurm has one node, so the job gets a rank for each node that it asks for."""
    with cluster.network() as network, cluster.slurm(network) as inside:
        line = command.replace("srun -N ", "srun --mpi=pmi2 -n ")
        with_pinion = shlex.quote(f"PATH=PREFIX/bin:$PATH; {line}")
        assert_carried(shell(f"{shlex.join(inside)} bash -c {with_pinion}"), command)


def nvcc_command(shell, command, earlier):
    nvcc = gpu_toolkit.find("bin/nvcc")
    if not nvcc:
        pytest.skip("no CUDA Toolkit with nvcc")
    shell(f"PATH={nvcc.parent}:$PATH; {command}")
    assert "MPI_Init" in shell("nm --dynamic --undefined-only jacobi").out


def assert_carried(result, command):
    assert "ok ring" in result.out, command
    assert "MPI_COMM_WORLD: carried" in result.err, command


# The first that matches, after any variables, applies. A command that has none fails.
RULES = {
    r"tools/test\b": Skip("it is what runs these tests"),
    r"tools/(demo|bench)\b": Skip("it takes times, for a minute or more"),
    r"tools/rdma-guest .*NPmpich2": RunBy(netpipe_in_guest),
    r"tools/rdma-guest .*panels": RunBy(panels_in_guest),
    r"bazel build ": RunBy(bazel_targets),
    r"module (use|load) ": RunBy(module_command),
    r"pinion run .*-- srun ": RunBy(job_under_slurm),
    r"\S*pinion verify ": Skip("it takes times, for half a minute; test_verify.py runs it briefly"),
    r"srun .*pinion doctor": Skip("it needs Slurm; test_doctor.py runs the command without srun"),
    r"nvcc .*jacobi": RunBy(nvcc_command),
    r"mpirun .*jacobi": Skip("it needs a GPU; tools/gpu-check runs it"),
    r"(\S*pinion run .*-- )?(mpirun|mpiexec) ": Run(is_job=True),
    r"(tools/install|mpicc\S*|\S*pinion (doctor|report|options))( |$)": Run(),
}


def is_whole(command):
    try:
        shlex.split(command, comments=True)
    except ValueError:  # A quotation is open.
        return False
    return not command.endswith("\\\n")


def commands_in(text):
    command = ""
    for language, block in FENCED.findall(text):
        if language not in ("sh", "bash", "shell", "console"):
            continue
        for line in block.splitlines(keepends=True):
            command += line
            if is_whole(command):
                if shlex.split(command, comments=True):
                    yield command.strip()
                command = ""
        assert not command, f"this command has no end: {command}"


def rule_for(command):
    words = " ".join(shlex.split(command, comments=True))
    return next((rule for pattern, rule in RULES.items()
                 if re.match(rf"(\w+=\S* )*(?:{pattern})", words, re.S)), None)


COMMANDS = {page: list(commands_in((ROOT / page).read_text())) for page in PAGES}
TO_RUN = {page: chosen for page, commands in COMMANDS.items()
          if (chosen := [each for each in commands if isinstance(rule_for(each), Run)])}


def test_commands_are_found_whole_and_a_new_one_has_no_rule():
    page = "```sh\n# A note.\nmake \\\n  all\necho 'a\nb'  # it's two lines\n```\n```\noutput\n```"
    commands = list(commands_in(page))
    assert commands == ["make \\\n  all", "echo 'a\nb'  # it's two lines"]
    assert not any(map(rule_for, commands)) and "README.md" in TO_RUN


@pytest.mark.parametrize("command", [
    pytest.param(command, id=f"{page}-{number}") for page, commands in COMMANDS.items()
    for number, command in enumerate(commands) if command not in TO_RUN.get(page, [])])
def test_a_command_that_is_not_run_with_its_page_is_accounted_for(command):
    rule = rule_for(command)
    assert rule, f"RULES does not say how to run: {command}"
    for path in re.findall(r"(?<![\w/])(?:tools|tests|examples)/[\w./-]+", command):
        assert (ROOT / path).exists()
    if isinstance(rule, Skip):
        pytest.skip(f"`{command}`: {rule.reason}")


@pytest.fixture
def shell(host, tmp_path):
    """Runs a command as a reader would, who has installed Pinion and has a program."""
    folder, launchers, prefix = tmp_path / "checkout", tmp_path / "bin", tmp_path / "prefix"
    folder.mkdir()
    launchers.mkdir()
    for name in "tools", "tests", "examples", "bazel-bin":
        (folder / name).symlink_to(ROOT / name)
    for name in PLACEHOLDERS:
        (folder / name).symlink_to(program(host, "ring.c"))
    for name in "mpirun", "mpiexec":
        (launchers / name).symlink_to(f"/usr/bin/{host.launcher}")
    (launchers / "hydra_pmi_proxy").symlink_to("/usr/bin/hydra_pmi_proxy")
    variables = {
        "HOME": tmp_path, "PATH": f"{prefix}/bin:{launchers}:{os.environ['PATH']}",
        "BAZEL": "true",  # All is built, and under another HOME Bazel would start from nothing.
        "XDG_CACHE_HOME": os.environ.get("XDG_CACHE_HOME", os.path.expanduser("~/.cache")),
        "PINION_LOG": "info", "OMPI_ALLOW_RUN_AS_ROOT": 1, "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": 1,
        "OMPI_MCA_rmaps_base_oversubscribe": 1, "OMPI_MCA_btl_tcp_if_include": "lo"}

    def succeed(command):
        line = re.sub(r"\bPREFIX\b", str(prefix), command)
        result = run(["bash", "-eo", "pipefail", "-c", line], folder, variables)
        assert result.status == 0, f"{command}\n{result.out}{result.err}"
        return result

    succeed("tools/install PREFIX")
    return succeed


@pytest.mark.only_on("openmpi", "mpich")
@pytest.mark.parametrize("page", TO_RUN)
def test_the_commands_of_a_page_work_in_their_order(shell, page):
    for command in TO_RUN[page]:
        result = shell(command)
        if rule_for(command).is_job:
            assert_carried(result, command)


@pytest.mark.only_on("mpich")
@pytest.mark.parametrize("page, number", [
    (page, number) for page, commands in COMMANDS.items()
    for number, command in enumerate(commands) if isinstance(rule_for(command), RunBy)])
def test_a_command_with_a_check_of_its_own_works(shell, page, number):
    command = COMMANDS[page][number]
    rule_for(command).check(shell, command, COMMANDS[page][:number])


def prose_of(page):
    return FENCED.sub("", page.read_text())


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", prose_of(page), re.M)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("page", PAGES)
def test_links_resolve(page):
    source = ROOT / page
    for path, anchor in re.findall(r"\]\((?!\w+:)([^)#]*)#?([^)]*)\)", prose_of(source)):
        target = source.parent / path if path else source
        assert target.exists(), path
        assert not anchor or anchor in anchors_of(target), f"{path}#{anchor}"
