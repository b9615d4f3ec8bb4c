"""The MPI profile, from a job's statistics to the report."""

import json

import pytest
from jobs import PROGRAMS, pinion, program
from reports import findings, kinds_of_advice, report, write_statistics


def profiled(host):
    return program(host, "profiled.c", "-O0", "-g")


def functions_of(found):
    return {each["function"]: each for each in found["functions"]}


def host_path(found):
    [path] = [each for each in found["paths"] if each["name"] == "the host MPI"]
    return path


@pytest.mark.parametrize("collectives, check", [("node", "off"), ("node", "on"), ("host", "off")])
def test_calls_and_bytes_are_counted_with_who_ran_them(job, host, tmp_path, collectives, check):
    variables = pinion(collectives=collectives, check=check)
    job(2, variables, profiled(host), "known_calls").assert_cases_passed()
    found = findings(tmp_path / "stats")
    send, receive, reduce = (functions_of(found)[f"MPI_{name}"]
                             for name in ("Send", "Recv", "Allreduce"))
    assert (send["calls"], send["bytes"], send["forwarded"]) == (20, 20000, {})
    assert (receive["calls"], receive["bytes"]) == (20, None)
    assert (reduce["calls"], reduce["bytes"]) == (6, 6 * 1024) and reduce["ns"] > 0
    forwarded = collectives == "host"
    assert list(reduce["forwarded"]) == forwarded * ["PINION_COLLECTIVES=host"]
    assert host_path(found)["bytes"] == forwarded * 6 * 1024 and host_path(found)["complete"]
    assert all(0 < rank["mpi_ns"] <= rank["run_ns"] for rank in found["rank_times"])
    text = report(tmp_path / "stats").stdout
    assert text.startswith("profiled: 2 ranks") and "What registration cost" not in text


def test_a_trace_names_the_line_where_ranks_wait(job, host, tmp_path):
    job(2, pinion(trace="traces"), profiled(host), "one_rank_works").assert_cases_passed()
    found = findings(tmp_path / "traces")
    site = found["call_sites"][0]
    lines = (PROGRAMS / "profiled.c").read_text().splitlines()
    assert site["function"] == "MPI_Bcast" and "The wait." in lines[site["place"]["line"] - 1]
    assert kinds_of_advice(found) == ["imbalance"] and "rank 0 less" in found["advice"][0]["remedy"]


def test_a_killed_job_leaves_its_statistics(job, host, tmp_path):
    assert job(2, pinion(), profiled(host), "killed_while_waiting").status != 0
    found = findings(tmp_path / "stats")
    assert found["unfinished"] == [0, 1] and functions_of(found)["MPI_Send"]["bytes"] == 20000
    [waiting] = found["open_calls"]
    assert (waiting["function"], waiting["ranks"]) == ("MPI_Recv", [1])
    assert kinds_of_advice(found) == ["stuck"]


def test_what_an_older_file_lacks_is_not_zero(tmp_path):
    write_statistics(tmp_path, bytes_sent_shm=1)
    assert not host_path(findings(tmp_path))["complete"]
    text = report(tmp_path).stdout
    assert "the host MPI     unknown" in text and "Where the time went" not in text


@pytest.mark.parametrize("size, setup, advice", [
    (1 << 20, {}, ["shared_heap"]), (4096, {}, []), (1 << 20, {"heap": "on"}, []),
    (1 << 20, {"heap": "off (ulimit -v is set)"}, ["heap_fallback"])])
def test_the_shared_heap_is_advised_for_large_messages(tmp_path, size, setup, advice):
    second, sent = 10**9, 4 << 30
    path = write_statistics(tmp_path, setup=setup, bytes_sent_shm=sent)
    sends = {"calls": sent // size, "bytes": sent, "nanoseconds": second}
    profile = {"run_nanoseconds": 4 * second, "mpi_nanoseconds": second,
               "calls": {"MPI_Send": sends}}
    path.write_text(json.dumps({**json.loads(path.read_text()), **profile}))
    assert kinds_of_advice(findings(tmp_path)) == advice
