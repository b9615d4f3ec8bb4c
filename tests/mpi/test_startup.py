"""What MPI_Init makes of the options, and of a job in which some ranks lack Pinion."""

import json
import os

import pytest
from hosts import ranks
from jobs import PRELOAD, pinion, program, run

CONTRACT = ["bytes_sent_shm", "bytes_sent_verbs", "bytes_forwarded", "bytes_device_ipc",
            "bytes_device_staged", "registrations", "deregistrations", "cache_hits",
            "invalidations", "evictions", "memtype_hits", "memtype_queries", "alloc_mem_calls"]


@pytest.fixture
def start(job, host):
    binary = program(host, "first_call.c")
    return lambda variables, count=3: job(count, variables, binary, "nothing")


def test_by_default_pinion_adds_no_output_and_no_file(start, tmp_path):
    assert start(PRELOAD) == start({})
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("name, value, valid", [
    ("lanes", "shm,tcp", "shm, verbs"),
    ("enable", "maybe", "on, off"),
    ("cache_max_bytes", "64 cows\nmore", "64MB"),
])
def test_a_bad_value_stops_the_job_with_one_line(start, name, value, valid):
    result = start(pinion(**{name: value}))
    assert result.status != 0 and "returned" not in result.out
    [line] = result.said()
    assert f"PINION_{name.upper()}" in line and valid in line


def test_a_bad_value_on_one_rank_stops_them_all(host, tmp_path):
    command = program(host, "first_call.c"), "nothing"
    result = run(host.launch(ranks(2, pinion(), *command), ranks(1, pinion(log="loud"), *command)),
                 tmp_path)
    assert result.status != 0 and "returned" not in result.out and len(result.said()) == 1


def test_values_are_read_as_people_write_them(start):
    result = start(pinion(enable=" TRUE ", lanes=" Shm ", cache_max_bytes="64MiB", dereg="Eager",
                          cache_max_regions="", check="no"))
    result.assert_clean()
    assert len(result.counters) == 3


def test_an_unknown_variable_gets_one_warning(start):
    result = start(pinion(lane="shm"))
    assert result.status == 0
    assert result.err == "pinion: ignoring the unknown variable PINION_LANE; did you mean " \
                         "PINION_LANES?\n"


def test_a_named_lane_that_cannot_start_is_an_error(start):
    if os.path.exists("/dev/infiniband"):
        pytest.skip("this machine has an RDMA device")
    result = start(pinion(lanes="verbs"))
    [line] = result.said()
    assert result.status != 0 and "PINION_LANES" in line and "no RDMA device" in line


def test_info_names_lanes_and_witnesses_once(start):
    said = "\n".join(start(pinion(log="info")).said())
    for words in ("shm: on", "verbs: off (", "symbol hooks proved", "userfaultfd"):
        assert said.count(words) == 1, said


def test_off_passes_everything_through(job, host):
    cases = ["arrays_mix_with_the_hosts_requests", "a_freed_send_still_arrives"]
    result = job(2, pinion(enable="off", log="debug"), program(host, "requests.c"), *cases)
    result.assert_cases_passed(*cases)
    assert result.counters == []


def test_statistics_have_the_promised_form(start, tmp_path):
    start(pinion(stats="new folder/inner")).assert_clean()
    files = sorted((tmp_path / "new folder/inner").iterdir())
    assert [file.name for file in files] == [f"stats.{rank}.json" for rank in range(3)]
    content = json.loads(files[2].read_text())
    assert content["format"] == 1 and content["rank"] == 2
    assert all(type(content["counters"][name]) is int for name in CONTRACT)


def test_statistics_that_cannot_be_written_do_not_harm_the_job(start, tmp_path):
    (tmp_path / "file").touch()
    result = start(pinion(stats="file/stats"), 1)
    [line] = result.said()
    assert result.status == 0 and "file/stats" in line and "Not a directory" in line


def test_statistics_are_written_without_finalize(job, host):
    assert len(job(1, pinion(), program(host, "first_call.c"), "no_finalize").counters) == 1


@pytest.mark.parametrize("call", ["receive", "allreduce", "dup", "nothing"])
@pytest.mark.parametrize("order", [1, -1], ids=["first-has-it", "second-has-it"])
def test_a_rank_without_pinion_stops_the_job(host, tmp_path, call, order):
    command = program(host, "first_call.c"), call
    groups = [ranks(1, pinion(init_timeout=1), *command), ranks(1, {}, *command)][::order]
    result = run(host.launch(*groups), tmp_path, seconds=60)
    [line] = result.said()
    assert result.status != 0 and "within 1 s" in line and "preload" in line
    assert call == "nothing" or "returned" not in result.out
