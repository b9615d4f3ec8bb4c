"""Runs the fuzz targets briefly. FUZZ_RUNS asks for longer."""

import os

import pytest
import trace_file
from hosts import ROOT
from jobs import run
from reports import BIAS, made_up_trace

pytestmark = pytest.mark.slow


def fuzz(source, folder, *arguments):
    run(["clang++", "-std=c++20", "-g1", "-fsanitize=fuzzer,address", f"-I{ROOT}",
         ROOT / "tests/fuzz" / source, "-o", "fuzzer"], folder).assert_clean()
    runs = os.environ.get("FUZZ_RUNS", 10000)
    result = run(["./fuzzer", "-seed=1", f"-runs={runs}", "-len_control=0", *arguments], folder,
                 seconds=3600)
    assert result.status == 0 and f"Done {runs} runs" in result.err, result.err[-4000:]


def test_no_packet_takes_the_engine_out_of_bounds(tmp_path):
    fuzz("packets.cc", tmp_path, "-max_len=256")


def test_no_trace_takes_its_reader_out_of_bounds(tmp_path):
    every_other_kind = b"".join([
        trace_file.note(b"host", b"node"), trace_file.module(b"/bin/a", b"id", BIAS, 4096),
        trace_file.live_blocks(0, 1, 1), trace_file.lost(1, 1)])
    (tmp_path / "corpus").mkdir()
    (tmp_path / "corpus/seed").write_bytes(
        made_up_trace(before=every_other_kind, addresses=[BIAS + 1, 1], rounds=2))
    fuzz("trace.cc", tmp_path, "-max_len=1024", "-malloc_limit_mb=4", "corpus")


def test_no_environment_upsets_the_option_parser(tmp_path):
    (tmp_path / "corpus").mkdir()
    seeds = ["PINION_LANES=shm,verbs\npinion_dereg=free", "1.5 GiB", "mlx5_0:1", "0x8001", "20s"]
    for number, seed in enumerate(seeds):
        (tmp_path / f"corpus/{number}").write_text(seed)
    fuzz("options.cc", tmp_path, "-max_len=300", "corpus")
