"""The commands that the README and the manual show work, and their links lead somewhere."""

import os
import re
import shlex
from dataclasses import dataclass

import pytest
from hosts import ROOT
from jobs import program, run

PAGES = ["README.md", *sorted(f"docs/{page.name}" for page in ROOT.glob("docs/*.md"))]
FENCED = re.compile(r"^ *```(\w*)\n(.*?)^ *```$", re.M | re.S)
PLACEHOLDERS = ["your_program", "program", "solver", "master", "worker"]


@dataclass
class Run:
    is_job: bool = False  # Its ranks must say that they have Pinion.


@dataclass
class RunBy:
    test: str


@dataclass
class Skip:
    reason: str


# The first that matches, after any variables, applies. A command that has none fails.
RULES = {
    r"tools/test\b": Skip("it is what runs these tests"),
    r"tools/(demo|bench)\b": Skip("it takes times, for a minute or more"),
    r"tools/rdma-guest .*NPmpich2": RunBy("verbs/test_verbs.py::test_netpipe"),
    r"tools/rdma-guest .*panels": RunBy(
        "tools/test_diagnosis_in_guest.py::"
        "test_the_top_entry_is_the_line_above_alloc_mem_and_the_advice_removes_it"),
    r"bazel build //:libpinion.so //tools/pinion$": RunBy("tools/test_packages.py::test_a_clone"),
    r"module (use|load) ": RunBy("tools/test_packages.py::test_the_tarball"),
    r"pinion run .*-- srun ": RunBy("tools/test_run.py::test_a_job_under_srun_is_carried"),
    r"srun .*pinion doctor": Skip("it needs Slurm; test_doctor.py runs the command without srun"),
    r"nvcc .*jacobi": RunBy("cuda/test_gpu_check.py::test_nvcc_compiles_the_example"),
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
def test_a_command_that_is_not_run_here_is_accounted_for(command):
    rule = rule_for(command)
    assert rule, f"RULES does not say how to run: {command}"
    for path in re.findall(r"(?<![\w/])(?:tools|tests|examples)/[\w./-]+", command):
        assert (ROOT / path).exists()
    if isinstance(rule, Skip):
        pytest.skip(f"`{command}`: {rule.reason}")
    file, test = rule.test.split("::")
    assert f"\ndef {test}(" in (ROOT / "tests" / file).read_text()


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
            assert "ok ring" in result.out, command
            assert "MPI_COMM_WORLD: carried" in result.err, command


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
