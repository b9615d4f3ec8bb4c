"""Runs the fuzz target briefly. FUZZ_RUNS asks for longer."""

import os

from hosts import ROOT
from jobs import run


def test_no_packet_takes_the_engine_out_of_bounds(tmp_path):
    run(["clang++", "-std=c++20", "-g1", "-fsanitize=fuzzer,address", f"-I{ROOT}",
         ROOT / "tests/fuzz/packets.cc", "-o", "fuzzer"], tmp_path).assert_clean()
    runs = os.environ.get("FUZZ_RUNS", 10000)
    result = run(["./fuzzer", "-seed=1", f"-runs={runs}", "-max_len=256", "-len_control=0"],
                 tmp_path, seconds=3600)
    assert result.status == 0 and f"Done {runs} runs" in result.err, result.err[-4000:]
