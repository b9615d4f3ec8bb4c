"""`pinion doctor`: on this machine and on the doubles."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest
from command import OBSTACLES, PINION, make_unfit_programs
from diagnoses import Diagnosis
from hosts import BUILT, LIBRARY
from jobs import fake_driver, plain_program, program, run

ON_DOUBLE = BUILT / "tests/fake_verbs/pinion"


@pytest.fixture
def doctor(tmp_path):
    def examine(*arguments, command=PINION, under=(), **variables):
        words = [*under, command, "doctor", "--json", *arguments]
        return Diagnosis(run(words, tmp_path, variables))
    return examine


@pytest.fixture
def gpu():
    if not fake_driver():
        pytest.skip("built without the CUDA Toolkit, whose header the test double needs")
    return {"LD_LIBRARY_PATH": fake_driver()[0]}


def test_a_laptop_is_healthy(doctor, tmp_path):
    if list(Path("/sys/class").glob("infiniband/*")) or list(Path("/dev").glob("nvidia*")):
        pytest.skip("this machine has an adapter or a GPU")
    found = doctor()
    assert found.healthy and list(tmp_path.iterdir()) == []
    assert found.uses == {"within_node": "shm", "between_nodes": "host",
                          "device_within_node": "none", "device_between_nodes": "none"}
    assert "symbol hooks proved" in found["witnesses"]["detail"]
    for name in "verbs", "cuda", "gpudirect":
        found.expect(name, "absent")
    text = run([PINION, "doctor"], tmp_path)
    text.assert_clean()
    assert "absent   verbs: no RDMA device\n" in text.out and "shared memory" in text.out

    doctor(PINION_LANES="verbs").expect("verbs", "failed", "no RDMA device", "driver")
    assert doctor(PINION_LANES="host").uses["within_node"] == "host"


def test_a_refused_call_limits(doctor):
    found = doctor(under=[plain_program("refuse.c"), "userfaultfd",
                          plain_program("refuse.c"), "process_vm"])
    found.expect("witnesses", "limited", "userfaultfd off", "allow userfaultfd")
    found.expect("cross-memory", "limited", "process_vm_readv: Operation not permitted")
    found.expect("shm", "ok")


def test_the_hooks_are_proved_in_the_users_order(doctor):
    assert "hooks proved" in doctor(LD_PRELOAD="libjemalloc.so.2")["witnesses"]["detail"]
    doctor(LD_PRELOAD=f"libjemalloc.so.2:{LIBRARY}").expect(
        "witnesses", "limited", "another malloc comes before", "first in LD_PRELOAD")


def test_a_command_without_its_library(doctor, tmp_path):
    (tmp_path / "bin").mkdir()
    alone = shutil.copy(PINION, tmp_path / "bin")
    doctor(command=alone).expect("witnesses", "failed", f"there is no {tmp_path}/lib/libpinion.so")


def test_a_lane_that_cannot_start(doctor):
    found = doctor(under=["prlimit", "--fsize=1000"])
    found.expect("shm", "failed", "ulimit -f", "Raise ulimit -f")
    assert found.uses["within_node"] != "shm"


def test_every_bad_variable_is_named(doctor):
    found = doctor(PINION_LANES="tcp", PINION_LOG=os.fsdecode(b'"\x1b[2J\xff'), PINION_DERG="free",
                   PINION_STATS="/dev/null/stats", PINION_DEREG="eager")
    found.expect(("variables", "PINION_LANES"), "failed", "valid values: auto")
    found.expect(("variables", "PINION_LOG"), "failed", r'"\x1b[2J\xff')
    found.expect(("variables", "PINION_DERG"), "limited", "did you mean PINION_DEREG?")
    found.expect(("variables", "PINION_STATS"), "failed", "Not a directory")
    found.expect("variables", "ok", "PINION_DEREG=eager")
    assert "nothing (PINION_DEREG=eager)" in found["witnesses"]["detail"]


def test_each_port_is_tried(doctor):
    found = doctor(command=ON_DOUBLE, FAKE_VERBS_DEVICES="ports=2,state=down+active;link=eth",
                   PINION_LANES="verbs")
    found.expect("verbs", "ok", "mlx5_0 port 2")
    found.expect(("port", "mlx5_0:1"), "limited", "not active", "cable")
    found.expect(("port", "mlx5_0:2"), "ok", "InfiniBand")
    found.expect(("port", "mlx5_1:1"), "ok", "RoCE")
    assert found.healthy and found.uses["within_node"] == found.uses["between_nodes"] == "verbs"


@pytest.mark.parametrize("variables, detail, remedy", [
    ({"FAKE_VERBS_DEVICES": "state=init"}, "not active", "subnet manager"),
    ({"PINION_VERBS_DEVICE": "mlx5_7"}, "no such device", "Correct that variable"),
    ({"FAKE_VERBS_FAULTS": "fail_read=1"}, "lost rank", "ibv_rc_pingpong"),
])
def test_an_adapter_that_does_not_work(doctor, variables, detail, remedy):
    found = doctor(command=ON_DOUBLE, **variables)
    found.expect("verbs", "failed", detail, remedy)
    assert found.uses["between_nodes"] == "host"


def test_a_gpu_and_its_fallbacks(doctor, gpu):
    found = doctor(command=ON_DOUBLE, **gpu)
    found.expect("cuda", "ok", "test double")
    found.expect("gpudirect", "limited", "peer memory", "nvidia-peermem")
    assert (found.uses["device_within_node"], found.uses["device_between_nodes"]) == \
        ("ipc", "staged")

    found = doctor(FAKE_CUDA_FAIL="cuIpcOpenMemHandle,cuModuleLoadData", **gpu)
    found.expect("cuda", "limited", "no pack kernel", "PTX")
    found.expect("cuda-ipc", "limited", "no IPC")
    assert found.healthy and found.uses["device_within_node"] == "staged"

    doctor(FAKE_CUDA_FAIL="cuInit:100", **gpu).expect("cuda", "absent", "no GPU")
    doctor(FAKE_CUDA_FAIL="cuInit:803", **gpu).expect("cuda", "failed", "803", "nvidia-smi")


@pytest.mark.parametrize("call, seconds, words", [
    ('write(2, "last words", 10); abort()', 30, 'crashed (Aborted) after "last words"'),
    ("pause()", 1, "hung: no answer within 1 s"),
])
def test_a_driver_that_crashes_or_hangs(doctor, tmp_path, call, seconds, words):
    source = f"__attribute__((constructor)) static void start(void) {{ {call}; }}"
    subprocess.run(["gcc", "-shared", "-fPIC", "-include", "stdlib.h", "-include", "unistd.h",
                    "-xc", "-", "-o", tmp_path / "libcuda.so.1"], input=source.encode(), check=True)
    found = doctor("--timeout", seconds, LD_LIBRARY_PATH=tmp_path)
    found.expect("cuda", "failed", words)
    assert "gpudirect" in found


def test_the_abi_of_an_mpi(doctor, host):
    abi = "the Open MPI ABI" if host.is_open_mpi else "the MPICH ABI"
    if host.has_standard_abi:
        abi = "the standard ABI"
    binary = program(host, "messages.c")
    named = doctor(binary)["mpi", str(binary)]
    assert named["status"] == "ok" and abi in named["detail"]
    if host.has_standard_abi:  # Its launcher leads to the library with MPICH's own ABI.
        return
    library = os.path.realpath(named["detail"].split(", by ")[1])
    path = f"{Path(shutil.which(host.launcher)).parent}:{os.environ['PATH']}"
    doctor(PATH=path).expect(("mpi", library), "ok", abi)


def test_programs_that_defeat_the_preload(doctor, tmp_path):
    make_unfit_programs(tmp_path)
    found = doctor(*OBSTACLES, "libother.so", "missing", "sh")
    for name, words in {**OBSTACLES, "libother.so": "unknown ABI", "missing": "not a file"}.items():
        found.expect(("mpi", name), "failed", words)
    found.expect(("mpi", "sh"), "absent", "links no MPI")
    assert "within a node:               the host MPI" in \
        run([PINION, "doctor", "unknown"], tmp_path).out


@pytest.mark.parametrize("arguments", [["--jsn"], ["--timeout"], ["--timeout=0"]])
def test_a_bad_argument(tmp_path, arguments):
    result = run([PINION, "doctor", *arguments], tmp_path)
    assert (result.status, result.out) == (2, "") and arguments[0][:5] in result.said()[0]
