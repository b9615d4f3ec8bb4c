"""`pinion run` under each launcher, and the command's description of itself."""

import json
import re
import shlex
import shutil
import signal
import subprocess
import sys

import cluster
import pytest
from command import OBSTACLES, PINION, make_unfit_programs
from hosts import LIBRARY, installed
from jobs import program, run

OTHER = "libjemalloc.so.2"
ARGUMENTS = ["two words", "", "it's \"$HOME\"", "-x", "LD_PRELOAD=mine", "--export=NONE"]

# Each rank writes one line, at once: what it was given, and what it has loaded.
SHOW = [sys.executable, "-S", "-c", "import json, os, sys; os.write(1, json.dumps({**{name: value "
        "for name, value in os.environ.items() if name[:3] in ('PIN', 'LD_', 'ON_', 'MIN')}, "
        "'arguments': sys.argv[1:], 'loaded': 'libpinion.so' in open('/proc/self/maps').read()}"
        ").encode() + b'\\n')"]


def shown(result, count=1):
    """What the ranks have shown, in the order of their arguments. All must have Pinion."""
    assert result.status == 0 and not result.said(), result.out + result.err
    ranks = [json.loads(line) for line in result.out.splitlines()]
    assert [rank["loaded"] for rank in ranks] == [True] * count
    return sorted(ranks, key=lambda rank: rank["arguments"])


@pytest.fixture
def pinion_run(tmp_path):
    def start(*words, command=PINION, inside=(), **variables):
        return run([*inside, command, "run", *words], tmp_path, variables, 60)
    return start


@pytest.fixture(scope="module")
def network():
    with cluster.network() as inside:
        yield inside


@pytest.fixture(scope="module")
def slurm(network):
    with cluster.slurm(network) as inside:
        yield inside


@pytest.fixture(scope="module")
def spaced(tmp_path_factory):
    """The command of a tree whose path LD_PRELOAD cannot hold."""
    prefix = tmp_path_factory.mktemp("tree") / "my tools"
    for folder, file in ("bin", PINION), ("lib", LIBRARY):
        (prefix / folder).mkdir(parents=True)
        shutil.copy(file, prefix / folder)
    return prefix / "bin/pinion"


def test_a_single_program(pinion_run, tmp_path):
    [rank] = shown(pinion_run("--stats", "my stats", "--lanes=shm,verbs", "--check", "--enable",
                              "yes", "--", *SHOW, *ARGUMENTS, LD_PRELOAD=OTHER, PINION_LANES="host",
                              PINION_TRACE="traces"))
    assert rank == {**rank, "LD_PRELOAD": f"{LIBRARY}:{OTHER}", "arguments": ARGUMENTS,
                    "PINION_STATS": f"{tmp_path}/my stats", "PINION_TRACE": f"{tmp_path}/traces",
                    "PINION_LANES": "shm,verbs", "PINION_CHECK": "on", "PINION_ENABLE": "yes"}


@pytest.mark.parametrize("wrappers, preload", [
    ([PINION, "run"], LIBRARY),
    (["timeout", "-s", "KILL", 30, "env", f"LD_PRELOAD={OTHER}"], f"{LIBRARY}:{OTHER}"),
    (["env", "-i"], LIBRARY),
    (["env", f"LD_PRELOAD={OTHER} /old/libpinion.so"], f"{OTHER}:{LIBRARY}"),
])
def test_wrappers_keep_the_preload(pinion_run, wrappers, preload):
    [rank] = shown(pinion_run("--log=info", *wrappers, *SHOW))
    assert (rank["LD_PRELOAD"], rank["PINION_LOG"]) == (str(preload), "info")


def test_a_link_to_the_command(pinion_run, tmp_path):
    (tmp_path / "link").symlink_to(PINION)
    shown(pinion_run(*SHOW, command="./link"))


def test_streams_status_and_signals_are_the_commands():
    done = subprocess.run([PINION, "run", "sh", "-c", "cat; exit 7"], input=b"in",
                          capture_output=True)
    assert (done.returncode, done.stdout, done.stderr) == (7, b"in", b"")
    with cluster.started([PINION, "run", "sh", "-c", "echo $$; exec sleep 60"],
                         stdout=subprocess.PIPE) as process:
        assert int(process.stdout.readline()) == process.pid
        process.send_signal(signal.SIGUSR1)
        assert process.wait() == -signal.SIGUSR1


@pytest.mark.parametrize("words, variables, status, complaint", [
    ([], {}, 2, "no command"),
    (["--lane", "shm", "--", "ls"], {}, 2, "did you mean --lanes?"),
    (["-n", "2", "ls"], {}, 2, "launcher's own options go after its name"),
    (["--lanes", "tcp", "--", "ls"], {}, 2, '--lanes "tcp" is not valid; valid values: auto'),
    (["--stats", "--", "ls"], {}, 2, "--stats needs a value"),
    (["ls"], {"PINION_DEREG": "never"}, 2, 'PINION_DEREG="never" is not valid'),
    (["./missing"], {}, 127, "cannot run ./missing: No such file"),
    (["/dev/null"], {}, 126, "Permission denied"),
])
def test_bad_input(pinion_run, words, variables, status, complaint):
    result = pinion_run(*words, **variables)
    assert (result.status, result.out) == (status, "") and complaint in result.said()[0]


def test_a_prefix_with_a_colon_is_refused(pinion_run, spaced, tmp_path):
    result = pinion_run("ls", command=shutil.copytree(spaced.parents[1], tmp_path / "a:b")
                        / "bin/pinion")
    assert result.status == 125 and "without a colon" in result.said()[0]


def test_it_warns_where_the_preload_cannot_work(pinion_run, host, tmp_path):
    make_unfit_programs(tmp_path)
    groups = [["-n", "1", "env", "A=b", f"./{name}"] for name in OBSTACLES]
    result = pinion_run(*host.launch(*groups))
    assert result.status == 0 and len(result.said()) == len(OBSTACLES)
    for line, (name, words) in zip(result.said(), OBSTACLES.items()):
        assert line.startswith(f"pinion: warning: ./{name} ") and words in line


def test_a_launcher_of_unknown_name_is_asked(pinion_run, tmp_path):
    script = tmp_path / "mpiexec"
    script.write_text('#!/bin/sh\necho "$VERSION $*"\n')
    script.chmod(0o755)
    assert "-x LD_PRELOAD true" in pinion_run(script, "true", VERSION="(Open MPI) 5.0").out
    assert f"-genv LD_PRELOAD {LIBRARY} true" in pinion_run(script, "true", VERSION="HYDRA").out
    unknown = pinion_run(script, "true", VERSION="other")
    assert unknown.out == "other true\n" and "must pass its environment" in unknown.said()[0]


def test_a_job_is_carried(pinion_run, host, spaced, tmp_path_factory):
    group = ["-n", 2, "-wdir", tmp_path_factory.mktemp("other"), program(host, "requests.c")]
    result = pinion_run("--stats=stats", "--", *host.launch(group), command=spaced)
    result.assert_cases_passed()
    assert result.total("bytes_sent_shm") > 0


def test_ranks_on_other_nodes(pinion_run, host, network, tmp_path):
    # The first program has its user's own settings, and the second is denied the environment.
    if host.is_open_mpi:
        own, bare = ["-x", f"LD_PRELOAD={OTHER}", "-x", "PINION_LOG=debug", "-x", "MINE=1"], []
    else:
        own = ["-env", "LD_PRELOAD", OTHER, "-env", "PINION_LOG", "debug", "-env", "MINE", "1"]
        bare = ["-envnone"]
    result = pinion_run("--stats", "my stats", "--log=info", "--",
                        *cluster.on_other_node(host, tmp_path), *own, "-n", 1, *SHOW, ":",
                        *bare, "-n", 1, *SHOW, "last", *ARGUMENTS[:1], *ARGUMENTS[2:],
                        inside=network, PINION_LANES="shm,verbs")
    first, second = shown(result, 2)
    common = {"PINION_STATS": f"{tmp_path}/my stats", "PINION_LANES": "shm,verbs"}
    assert first == {**first, **common, "ON_OTHER_NODE": "yes", "MINE": "1", "PINION_LOG": "debug",
                     "LD_PRELOAD": f"{LIBRARY}:{OTHER}"}
    assert second == {**second, **common, "PINION_LOG": "info", "LD_PRELOAD": str(LIBRARY),
                      "arguments": ["last", *ARGUMENTS[:1], *ARGUMENTS[2:]]}


def test_a_users_own_list_of_variables(pinion_run, host, network, spaced, tmp_path):
    if host.is_open_mpi:
        own = ["--mca", "mca_base_env_list", "MINE;LD_LIBRARY_PATH=/mine"]
    else:
        own = ["-genvlist", "MINE", "-genv", "LD_LIBRARY_PATH=/mine"]
    [rank] = shown(pinion_run("--log=info", *cluster.on_other_node(host, tmp_path), *own, "-n", 1,
                              *SHOW, command=spaced, inside=network, MINE="1"))
    assert (rank["MINE"], rank["PINION_LOG"]) == ("1", "info")
    assert f"{spaced.parents[1]}/lib:/mine" in rank["LD_LIBRARY_PATH"]


@pytest.mark.only_on("openmpi")
def test_a_list_of_variables_in_open_mpis_files(pinion_run, host, network, tmp_path):
    (tmp_path / ".openmpi").mkdir()
    (tmp_path / ".openmpi/mca-params.conf").write_text("mca_base_env_list = MINE=a:b\n")
    [rank] = shown(pinion_run(*cluster.on_other_node(host, tmp_path), "-n", 1, *SHOW,
                              inside=network, HOME=tmp_path))
    assert (rank["MINE"], rank["ON_OTHER_NODE"]) == ("a:b", "yes")


@pytest.mark.only_on("openmpi", "mpich")
def test_a_signal_reaches_the_ranks(host):
    rank = "trap 'echo caught; exit 7' USR1; echo ready; for i in $(seq 600); do sleep 0.1; done"
    with cluster.started([PINION, "run", *host.launch(["-n", "1", "sh", "-c", rank])],
                         stdin=subprocess.DEVNULL, stdout=subprocess.PIPE) as process:
        assert process.stdout.readline() == b"ready\n"
        process.send_signal(signal.SIGUSR1)
        assert b"caught" in process.stdout.read()
        # After it has passed a signal on, Hydra loses the rank's status in about half of all runs.
        assert process.wait() in ({7} if host.is_open_mpi else {0, 7})


def test_the_status_is_the_launchers(pinion_run, host):
    assert pinion_run(*host.launch(["-n", 1, "sh", "-c", "exit 7"])).status == 7


@pytest.mark.parametrize("options, variables, expected", [
    (["-p", "test"], {}, {"MINE": "1"}),
    (["--export=NONE"], {}, {"MINE": None}),
    ([], {"SLURM_EXPORT_ENV": "NONE"}, {"MINE": None}),
    (["-J", "test", "--export", f"MINE,LD_PRELOAD={OTHER}"], {},
     {"MINE": "1", "LD_PRELOAD": f"{LIBRARY}:{OTHER}"}),
    (["--export=ALL,PINION_LOG=debug"], {}, {"MINE": "1", "PINION_LOG": "debug"}),
])
def test_what_srun_exports(pinion_run, slurm, options, variables, expected):
    [rank] = shown(pinion_run("--lanes=shm,verbs", "srun", *options, *SHOW, *ARGUMENTS,
                              inside=slurm, MINE="1", **variables))
    expected = {"PINION_LANES": "shm,verbs", "arguments": ARGUMENTS, **expected}
    assert {name: rank.get(name) for name in expected} == expected


def test_srun_behind_salloc(pinion_run, slurm):
    shown(pinion_run("salloc", "-J", "test", "-n2", "srun", "--export=NONE", *SHOW,
                     inside=slurm), 2)


def test_the_status_is_sruns(pinion_run, slurm):
    assert pinion_run("srun", "sh", "-c", "exit 7", inside=slurm).status == 7


def test_a_job_under_srun_is_carried(pinion_run, slurm, tmp_path_factory):
    host = next((host for host in installed() if host.name == "mpich"), None)
    if not host:
        pytest.skip("it needs Debian's MPICH")
    result = pinion_run("--stats=stats", "srun", "--mpi=pmi2", "--export=NONE", "-n2",
                        "--chdir", tmp_path_factory.mktemp("other"),
                        program(host, "requests.c"), inside=slurm)
    result.assert_cases_passed()
    assert len(result.counters) == 2 and result.total("bytes_sent_shm") > 0


def test_a_dry_run_prints_a_line_for_the_shell(pinion_run, tmp_path):
    line = pinion_run("--dry-run", "--stats=a b", *SHOW, *ARGUMENTS).out
    [rank] = shown(run(["sh", "-c", line], tmp_path))
    assert (rank["arguments"], rank["PINION_STATS"]) == (ARGUMENTS, f"{tmp_path}/a b")


def test_output_that_cannot_be_written(tmp_path):
    result = run(["sh", "-c", f"{PINION} manual >/dev/full"], tmp_path)
    assert result.status == 1 and "No space left" in result.said()[0]


def completions(line, folder):
    script = f"""source /usr/share/bash-completion/bash_completion; source <({PINION} completion)
        COMP_LINE={shlex.quote(line)} COMP_POINT={len(line)}
        COMP_WORDS=({shlex.join(line.split(' '))}) COMP_CWORD={line.count(' ')}
        _pinion; echo "${{COMPREPLY[@]}}" """
    return run(["bash", "-c", script], folder).out.split()


def test_help_manual_and_completion_have_every_option(tmp_path):
    names = re.findall(r"^PINION_(\w+)$", run([PINION, "options"], tmp_path).out, re.M)
    (tmp_path / "page.1").write_text(run([PINION, "manual"], tmp_path).out)
    manual = run(["man", "--warnings", "--local-file", "page.1"], tmp_path, {"LC_ALL": "C"})
    manual.assert_clean()
    usage, offered = run([PINION, "run", "--help"], tmp_path).out, \
        completions("pinion run --", tmp_path)
    assert len(names) > 10 and "pinion run -- mpirun" in usage
    for name in names:
        flag = "--" + name.lower().replace("_", "-")
        assert flag in offered
        for text in usage, manual.out:
            assert re.search(f"{flag}.* PINION_{name}$", text, re.M)
    assert completions("pinion d", tmp_path) == ["doctor"]
    assert completions("pinion doctor --j", tmp_path) == ["--json"]
    assert completions("pinion run --dereg ", tmp_path) == ["lazy", "free", "eager"]
    assert completions("pinion run --lanes = v", tmp_path) == ["verbs"]
    assert "timeout" in completions("pinion run -- timeo", tmp_path)
