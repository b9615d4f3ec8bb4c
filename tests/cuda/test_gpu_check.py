"""tools/gpu-check, its pack and its example, as far as they go without a GPU."""

import os
import re
import shutil
import subprocess

import gpu_toolkit
import pytest
from gpu_kit import GLIBC, PACK_LIMIT
from hosts import CUDA_HEADERS, ROOT, installed
from jobs import run

GPU_CHECK = ROOT / "tools/gpu-check"


@pytest.fixture(scope="module")
def kit(tmp_path_factory):
    """A pack of the doubles, unpacked under an awkward name."""
    if not (CUDA_HEADERS / "cuda_runtime_api.h").exists():
        pytest.skip("built without the CUDA Toolkit, whose headers the test doubles need")
    folder = tmp_path_factory.mktemp("pack")
    result = run([GPU_CHECK, "--double", "--pack", "pack.tar.gz", "device"], folder)
    assert result.status == 0, result.err
    assert (folder / "pack.tar.gz").stat().st_size < PACK_LIMIT
    subprocess.run(["tar", "xzf", "pack.tar.gz"], cwd=folder, check=True)
    return (folder / "pinion-gpu-check").rename(folder / "moved: elsewhere")


def run_bare(kit, folder, *settings, arguments=()):
    """With no variables, and on the path only what the pack says it needs."""
    (folder / "path").mkdir()
    for name in "awk bash cat dirname env ln mktemp readlink rm tail timeout".split():
        (folder / "path" / name).symlink_to(shutil.which(name))
    return run(["env", "-i", f"PATH={folder}/path", *settings, kit / "gpu-check", *arguments],
               folder)


def lines(result, verdict):
    return re.findall(rf"^{verdict} +mpich (\S+) \((.*)\)$", result.out, re.M)


def test_the_pack_runs_by_itself(kit, tmp_path):
    result = run_bare(kit, tmp_path)
    result.assert_clean()
    assert [name for name, _ in lines(result, "ok")] == [
        "facts", "benchmark", "device.driver", "device.shared", "device.static"]
    assert [name for name, _ in lines(result, "skip")] == ["hmm", "jacobi", "cupy"]
    assert "meaningless for speed" in result.out and "100,000 blocks" in result.out
    assert "asking about the legacy stream gives 906" in result.out


def test_a_fallback_fails_a_chosen_check(kit, tmp_path):
    result = run_bare(kit, tmp_path, "FAKE_CUDA_FAIL=cuIpcOpenMemHandle", "FAKE_CUDA_DEVICES=2",
                      arguments=["--only", "device.static"])
    [(name, cause)] = lines(result, "FAIL")
    assert (name, result.status) == ("device.static", 1) and cause.startswith("no IPC (cuIpcOpen")
    assert result.out.startswith("2 x ") and "0 passed, 1 failed, 0 skipped" in result.out


def test_an_unknown_check_is_named(kit, tmp_path):
    result = run_bare(kit, tmp_path, arguments=["--only", "facts,devise"])
    assert (result.status, result.err) == (2, "gpu-check: no check is called devise\n")


def test_the_pack_holds_every_library_but_glibc(kit, tmp_path):
    (tmp_path / "lib").symlink_to(kit / "lib")
    programs = [*kit.glob("bin/*hydra*"), *kit.glob("mpi/*/tests/*"), *kit.glob("lib/**/*.so*")]
    listing = run(["ldd", *programs], tmp_path, {"LD_LIBRARY_PATH": tmp_path / "lib"}).out
    places = dict(re.findall(r"(\S+) => (\S+)", listing))
    assert {"libmpich.so.12", "libcudart.so.13"} <= set(places)
    assert not [name for name, place in places.items()
                if not GLIBC.match(name) and not place.startswith(str(tmp_path))]


def test_each_way_to_fail_is_seen(kit, tmp_path):
    broken = tmp_path / "broken"
    shutil.copytree(kit, broken, symlinks=True, copy_function=os.link,
                    ignore=shutil.ignore_patterns("device.*"))
    scripts = {"exits": "exit 7", "idle": "true", "noisy": "echo oops >&2",
               "hangs": "exec /bin/sleep 60"}
    for name, script in scripts.items():
        (broken / "mpi/mpich/tests" / name).write_text(f"#!/bin/sh\n{script}\n")
        (broken / "mpi/mpich/tests" / name).chmod(0o755)
    result = run_bare(broken, tmp_path, "FAKE_CUDA_FAIL=cuMemAlloc", arguments=["--seconds", 3])
    failures = dict(lines(result, "FAIL"))
    assert result.status == 1 and "0 passed, 6 failed" in result.out and "oops" in result.out
    assert failures["exits"] == "status 7" and failures["noisy"] == "it wrote to stderr"
    assert failures["hangs"] == "no end after 3 s"
    assert failures["idle"] == "the statistics show no device bytes"


def test_without_a_gpu_it_says_so_and_fails(kit, tmp_path):
    no_device = {"LD_LIBRARY_PATH": gpu_toolkit.DOUBLES, "FAKE_CUDA_FAIL": "cuInit:100"}
    for script in (GPU_CHECK, kit / "gpu-check"):
        result = run([script], tmp_path, no_device)
        assert (result.status, result.out) == (1, "") and "no GPU here" in result.err


def test_the_report_judges_the_median_ratio(tmp_path):
    times = {"staged large": [600, 100, 700], "staged small": [9, 9, 9], "direct small": [10] * 3}
    times |= {f"direct {row}": [100] * 3 for row in ("large", "pool", "contiguous")}
    times |= {"direct vmm": [111] * 3, "direct strided": [149, 900, 140]}
    for row in "halo", "allreduce", "alltoall":
        times |= {f"direct {row}": [100] * 3, f"staged {row}": [400] * 3}
    figures = [f"{row} {time}\n" for row in times for time in times[row]]
    (tmp_path / "times").write_text("".join(figures))
    result = run(["awk", "-f", ROOT / "tools/benchmarks/device_report.awk", "times"], tmp_path)
    assert re.findall(r"(\S+) +\S+ to \S+ +\S+ +(met|MISSED)$", result.out, re.M) == [
        ("6.00", "met"), ("0.90", "MISSED"), ("4.00", "met"), ("4.00", "MISSED"),
        ("4.00", "MISSED"), ("1.00", "met"), ("0.90", "MISSED"), ("0.67", "met")]
    assert result.status == 1


def test_nvcc_compiles_the_example(tmp_path):
    nvcc = gpu_toolkit.find("bin/nvcc")
    if not nvcc:
        pytest.skip("no CUDA Toolkit with nvcc")
    host = installed()[0]
    jacobi = gpu_toolkit.compile_jacobi(nvcc, host, tmp_path / "jacobi")
    result = run(host.launch(["-n", "1", str(jacobi)]), tmp_path, {"CUDA_VISIBLE_DEVICES": ""})
    assert result.status != 0 and "jacobi: cudaGetDeviceCount" in result.err
