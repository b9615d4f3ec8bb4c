"""What ties the CUDA doubles to the real thing. fake_cuda/driver_test.cc tests their behaviour."""

import subprocess

import gpu_toolkit
import pytest
from hosts import CUDA_HEADERS, ROOT
from jobs import run


def test_ptxas_accepts_the_packing_kernel(tmp_path):
    ptxas = gpu_toolkit.find("bin/ptxas")
    if not ptxas:
        pytest.skip("no CUDA Toolkit with ptxas")
    kernel = ROOT / "cuda/copy_runs.ptx"
    run([ptxas, "--gpu-name=sm_80", "--warning-as-error", kernel, "-o", "cubin"],
        tmp_path).assert_clean()
    assert b".text.copy_runs" in (tmp_path / "cubin").read_bytes()


@pytest.mark.parametrize("name", ["libcudart_static.a", "libcudart.so.13"])
def test_the_runtime_imports_nothing_that_a_preload_could_catch(name):
    if not (CUDA_HEADERS / "cuda_runtime_api.h").exists():
        pytest.skip("built without the CUDA Toolkit, whose headers the test doubles need")
    imports = subprocess.check_output(["nm", "--undefined-only", "-j", gpu_toolkit.DOUBLES / name],
                                      text=True).split()
    assert any(symbol.startswith("dlopen") for symbol in imports)
    assert not [symbol for symbol in imports if symbol.startswith("cu")]
