"""`pinion report` on made-up files: its sums, its outputs, and what it says of bad input."""

import errno
import html
import json
import os
import pty
import re
import shutil
import struct
import subprocess

import pytest
import trace_file as layout
from hosts import ROOT
from jobs import PROGRAMS, run
from reports import (BIAS, COMMAND, MIB, churn, findings, kinds_of_advice, made_up_trace, report,
                     write_statistics, write_trace)

RELEASED_STATISTICS = ROOT / "tests/inputs/stats.0.json"


def registrations(found):
    return found["totals"]["pinion"]["registered"]["count"]


def test_ranks_merge_wherever_they_loaded_the_program(tmp_path):
    for rank, bias in enumerate([BIAS, 2 * BIAS]):
        before = layout.module(b"/gone/solver", b"\x12\x34", bias, MIB)
        extra = layout.event(layout.REGISTER, layout.FIRST_USE, 0, 7, 8 * MIB, 2 * MIB)
        write_trace(tmp_path, made_up_trace(1, rank, 2, 0, before, [bias + 0x40]) + extra +
                    layout.live_blocks(1, 3, 300), rank=rank)
    found = findings(tmp_path)
    top, other = found["sites"]
    assert (top["place"]["module"], top["place"]["offset"]) == ("/gone/solver", "0x40")
    assert top["registered"] == {"count": 20, "bytes": 20 * MIB, "ns": 40_000}
    assert (top["ns"], top["ranks"], top["repeats"]) == (60_000, [0, 1], {"MPI_Free_mem": 18})
    assert (other["place"], other["live"]["bytes"]) == (None, 4 * MIB)
    assert [(leak["blocks"], leak["bytes"]) for leak in found["never_freed"]] == [(6, 600)]
    assert [trace["peak_pinned_bytes"] for trace in found["traces"]] == [2 * MIB] * 2
    assert kinds_of_advice(found) == ["alloc_mem_churn"]
    assert "/gone/solver: No such file" in found["problems"][0]
    assert report(tmp_path, "--folded").stdout == (
        "outside MPI [Pinion] 14\nsolver+0x40;MPI_Alloc_mem [Pinion] 60000\n")
    live = report(tmp_path).stdout.split("Live at exit")[1]
    assert "600 B in 6 blocks" in live and "4.0 MiB in 2 regions" in live


@pytest.mark.parametrize("buffers, advice", [(2, ["thrashing"]), (20, [])])
def test_evictions_are_thrashing_only_if_the_buffers_come_back(tmp_path, buffers, advice):
    events = [layout.event(action, reason, step, 1, (1 + step % buffers) * MIB, MIB)
              for step in range(20) for action, reason in
              [(layout.REGISTER, layout.FIRST_USE), (layout.DEREGISTER, layout.EVICTION)]]
    write_trace(tmp_path, b"".join([layout.header(1, 0, 1), *events, layout.end(20)]))
    assert kinds_of_advice(findings(tmp_path)) == advice


def test_churn_is_seen_behind_a_wrapper_whose_callers_each_come_once(tmp_path):
    start = [layout.header(1, 0, 1), layout.name(1, b"MPI_Alloc_mem"),
             layout.module(b"/gone/solver", b"id", BIAS, MIB)]
    calls = [layout.stack(caller, [BIAS + 100, BIAS + caller]) + churn(1, caller)
             for caller in range(1, 9)]
    write_trace(tmp_path, b"".join([*start, *calls, layout.end(100_000)]))
    [advice] = findings(tmp_path)["advice"]
    assert "registered 8 blocks" in advice["finding"]


def test_a_thread_of_the_host_mpis_comes_after_the_programs_lines(tmp_path):
    costly = layout.event(layout.REGISTER, 0, 0, 10**9, 8 * MIB, MIB, owner=1)
    write_trace(tmp_path, made_up_trace() + costly)
    assert [site["call"] for site in findings(tmp_path)["sites"]] == ["MPI_Alloc_mem", None]
    assert "1.0 s went to the MPI's own buffers" in report(tmp_path).stdout


def test_what_format_1_may_gain_is_passed_over(tmp_path):
    longer = layout.record(5, layout.event(layout.REGISTER, 200, 0, 1, MIB, MIB)[4:] + bytes(16))
    write_trace(tmp_path, made_up_trace(before=layout.record(999, b"new")) + longer + bytes(4096))
    found = findings(tmp_path)
    assert (found["problems"], registrations(found)) == ([], 11)


def test_released_statistics_open_whole(tmp_path):
    released = json.loads(RELEASED_STATISTICS.read_text())
    for start in b"", b"\xef\xbb\xbf":
        (tmp_path / "stats.0.json").write_bytes(start + RELEASED_STATISTICS.read_bytes())
        found = findings(tmp_path)
        assert found["counters"] == released["counters"]
        assert {topic: said[0]["sentence"] for topic, said in found["setup"].items()} == \
            released["setup"]
    folded = report(tmp_path, "--folded")
    assert folded.returncode == 1 and "set PINION_TRACE" in folded.stderr


@pytest.mark.parametrize("setup, counters, advice", [
    ({}, {"registrations": 3, "invalidations": 3, "cache_hits": 900}, []),
    ({"verbs": "off (no rank is beyond shared memory)"}, {"alloc_mem_calls": 900}, []),
    ({}, {"registrations": 90, "invalidations": 90, "alloc_mem_calls": 90}, ["alloc_mem_churn"]),
    ({}, {"registrations": 90, "invalidations": 88}, ["malloc_churn"]),
    ({}, {"registrations": 90, "evictions": 80}, ["thrashing"]),
    ({}, {"registration_failures": 2}, ["copy_fallback"]),
    ({"witnesses": "nothing (PINION_DEREG=eager)"}, {"registrations": 90}, ["no_cache"]),
    ({"witnesses": "userfaultfd off (EPERM)"}, {"registrations": 90}, ["uncached_memory"]),
    ({"verbs": "off (no device)", "MPI_COMM_WORLD": "forwarded"}, {}, ["lane_fallback"]),
    ({"verbs": "off (not in PINION_LANES)", "MPI_COMM_WORLD": "forwarded"}, {}, []),
    ({"cuda": "a driver is loaded; no GPUDirect (no dma-buf)"}, {}, ["device_fallback"]),
    ({"MPI_COMM_WORLD": "bypassed (Pinion does not know the ABI of x)"}, {}, ["bypassed"]),
])
def test_advice_from_statistics_alone(tmp_path, setup, counters, advice):
    write_statistics(tmp_path, setup=setup, **counters)
    assert kinds_of_advice(findings(tmp_path)) == advice


@pytest.mark.parametrize("arguments, status, cause", [
    (["missing"], 1, "missing: No such file or directory"),
    (["empty"], 1, "the folder is empty"),
    (["other"], 1, "no readable trace or statistics"),
    (["job/stats.0.json"], 1, "not a folder"),
    (["job", "--job", "ff"], 1, "no job ff, only unnamed-1"),
    (["job", "--html", "missing/page"], 1, "cannot write missing/page"),
    (["job", "--html=/dev/full"], 1, "No space left"),
    ([], 2, "name the folder"),
    (["job", "--html"], 2, "--html needs a value"),
    (["job", "--json", "--folded"], 2, "give one of"),
    (["job", "--top", "-1"], 2, "--top needs a count"),
    (["job", "--debug-dir", "missing"], 2, "--debug-dir missing: No such file"),
    (["job", "--jsn"], 2, 'unknown argument "--jsn"'),
])
def test_a_request_that_cannot_be_met(tmp_path, arguments, status, cause):
    for name in "empty", "other", "job":
        (tmp_path / name).mkdir()
    (tmp_path / "other/notes.txt").write_text("text")
    write_statistics(tmp_path / "job")
    done = report(*arguments, cwd=tmp_path)
    assert (done.returncode, done.stdout) == (status, "") and cause in done.stderr


SECOND = made_up_trace(rank=1, ranks=2)
UNENDED = SECOND[:-len(layout.end(0))]
BAD_TRACES = {
    "empty": (b"", 0, "it is empty"),
    "foreign": (b"\x7fELF" * 99, 0, "not a Pinion trace"),
    "newer": (layout.header(1, 1, 2, version=2)[:12], 0, "format 2 is newer"),
    "swapped": (layout.header(1, 1, 2, version=1 << 24), 0, "byte order"),
    "cut_header": (SECOND[:30], 0, "cut inside its header"),
    "no_such_rank": (layout.header(1, 2, 2), 0, "header is damaged"),
    "cut": (UNENDED[:-90], 9, "cut inside the record"),
    "killed": (UNENDED + bytes(4096), 10, "the job was killed"),
    "huge_record": (UNENDED + struct.pack("=HH", 5, 65528), 10, "cannot have 65,528 bytes"),
    "huge_name": (UNENDED + layout.record(3, struct.pack("=III", 2, 2**32 - 1, 0)), 10, "damaged"),
    "huge_stack": (UNENDED + layout.record(4, struct.pack("=III", 2, 2**32 - 1, 0)), 10, "damaged"),
    "no_such_stack": (UNENDED + churn(stack=2), 10, "damaged at byte"),
    "full_disk": (SECOND + layout.lost(errno.ENOSPC, 5), 10, "lost 5 events (No space left"),
    "copy": (made_up_trace(ranks=2), 0, "same job and rank"),
}


@pytest.mark.parametrize("case", BAD_TRACES)
def test_a_bad_trace_is_named_and_the_rest_reported(tmp_path, case):
    content, readable, cause = BAD_TRACES[case]
    write_trace(tmp_path, made_up_trace(ranks=2))
    bad = write_trace(tmp_path, content, rank=1)
    found = findings(tmp_path)
    assert found["problems"][0].startswith(bad.name) and cause in found["problems"][0]
    assert registrations(found) == 10 + readable


@pytest.mark.parametrize("content, cause", [
    ("", "it is empty"),
    ('{"format": 1, "rank": 1, "cou', "it is cut"),
    ("rank,bytes\n1,2\n", "line 1 is not JSON"),
    ("[" * 100_000, "not Pinion's statistics"),
    (" " * (2 * MIB), "too large"),
    ('{"name": "other"}', 'no "format"'),
    ('{"format": 2}', "format 2 is newer"),
    ('{"format": 1, "rank": 1, "ranks": 2}', "counters"),
    ('{"format": 1, "rank": 1, "ranks": 2, "counters": {"evictions": "1"}}', "is not a count"),
    (None, "not a regular file"),
], ids=range(10))
def test_bad_statistics_are_named_and_the_rest_reported(tmp_path, content, cause):
    write_statistics(tmp_path, ranks=2, bytes_sent_shm=5)
    bad = tmp_path / "stats.1.json"
    os.mkfifo(bad) if content is None else bad.write_text(content)
    found = findings(tmp_path)
    assert found["problems"][0].startswith(bad.name) and cause in found["problems"][0]
    assert "only 1 of 2 ranks" in found["problems"][1]
    assert found["counters"] == {"bytes_sent_shm": 5}


def test_jobs_in_one_folder_stay_apart(tmp_path):
    write_trace(tmp_path, made_up_trace(job=0xa << 60, start_ns=2, rounds=3), job=0xa << 60)
    write_trace(tmp_path, made_up_trace(job=0xb << 60, start_ns=1, rounds=4), job=0xb << 60)
    write_statistics(tmp_path, job=0xa << 60, cache_hits=1)
    write_statistics(tmp_path, rank=3, ranks=4, cache_hits=10)  # From before jobs had ids.
    (tmp_path / "spawned.7").mkdir()
    latest = findings(tmp_path)
    assert (registrations(latest), latest["counters"]) == (3, {"cache_hits": 1})
    assert latest["other_jobs"] == ["b000000000000000", "unnamed-4"]
    assert "spawned job" in latest["problems"][0] and "mixes 3 jobs" in latest["problems"][1]
    assert registrations(findings(tmp_path, "--job", "b")) == 4
    assert registrations(findings(tmp_path, "--job=all")) == 7


def test_progress_shows_on_a_terminal_alone(tmp_path):
    write_trace(tmp_path, made_up_trace(rounds=2000))
    assert report(tmp_path).stderr == ""
    screen, terminal = pty.openpty()
    assert report(tmp_path, stderr=terminal).returncode == 0
    shown = os.read(screen, 1 << 16).decode()
    os.close(terminal)
    os.close(screen)
    assert len(re.findall(r"reading the traces, +\d+%", shown)) > 2 and "\n" not in shown


MARKUP = "</script><img src=x onerror=alert(1)>\"'&amp;;%s%n"
HOSTILE = MARKUP.encode() + "é\u202e\x9b".encode() + b"\x1b[2J\n\xff"
SHOWN = MARKUP + r"é\xe2\x80\xae\xc2\x9b\x1b[2J\x0a\xff"

# Appended to the page: what the browser made of it, before and after a click on a flame.
PROBE = """<script>
const all = selector => [...document.querySelectorAll(selector)];
const flame = all('#flames .own')[0], share = () => flame.offsetWidth / flames.offsetWidth;
const seen = {elements: all('img, script').length, flames: all('#flames *').map(f => f.innerText),
              text: document.body.innerText, title: document.title, share: share(),
              charts: all('svg .most').map(path => path.getBBox().height),
              loaded: performance.getEntriesByType('resource').length};
flame.click();
document.body.textContent = JSON.stringify({...seen, zoomed: share()});
</script>"""


@pytest.fixture(scope="module")
def hostile(tmp_path_factory):
    """Two ranks, on which every string is hostile. The second has a further, costly stack."""
    folder, build = tmp_path_factory.mktemp("hostile"), tmp_path_factory.mktemp("build")
    library = bytes(build) + b"/" + HOSTILE.replace(b"/", b"")
    subprocess.run(["gcc", "-shared", "-fPIC", "-Wl,--build-id=0x12345678", PROGRAMS / "plugin.c",
                    "-o", build / "plain"], check=True)
    [start] = re.findall(r"(\w+) T plugin_munmap", run(["nm", "plain"], build).out)
    subprocess.run(["objcopy", b"--redefine-sym=plugin_munmap=" + HOSTILE, build / "plain",
                    library], check=True)
    before = b"".join([layout.module(library, b"\x12\x34\x56\x78", BIAS, MIB),
                       layout.name(2, HOSTILE), layout.note(b"host", HOSTILE),
                       layout.note(b"PINION_" + HOSTILE, HOSTILE)])
    costly = layout.event(layout.REGISTER, layout.FIRST_USE, 0, 180_000, MIB, 4 * MIB, call=2)
    for rank, extra in enumerate([b"", costly]):
        trace = made_up_trace(1, rank, 2, 0, before, [BIAS + int(start, 16) + 1])
        write_trace(folder, trace + extra, rank=rank)
        write_statistics(folder, rank, 2, {"shm": "off (" + HOSTILE.decode("latin-1")}, job=1)
    (folder / os.fsdecode(HOSTILE.replace(b"/", b""))).touch()
    return folder


def test_hostile_names_stay_text(hostile):
    text = report(hostile, "--top", 2)
    assert f"  {SHOWN} in " in text.stdout and f"ranks on {SHOWN}" in text.stdout
    assert (text.stdout + text.stderr).replace("\n", "").isprintable()
    assert findings(hostile)["sites"][1]["place"]["function"] == SHOWN
    folded = SHOWN.replace(";", r"\x3b")
    assert report(hostile, "--folded").stdout.splitlines() == [
        f"{folded} [Pinion] 180000", f"{folded};MPI_Alloc_mem [Pinion] 60000"]


def test_the_page_in_a_browser(hostile, tmp_path):
    page = tmp_path / "page.html"
    assert report(hostile, "--html", page).returncode == 0
    page.write_text(page.read_text() + PROBE)
    dump = run(["chromium", "--headless", "--no-sandbox", "--disable-gpu", "--no-first-run",
                "--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND",
                f"--user-data-dir={tmp_path}/profile", "--dump-dom", page.as_uri()], tmp_path)
    seen = json.loads(html.unescape(re.search("<body>(.*)</body>", dump.out, re.S)[1]))
    assert (seen["elements"], seen["loaded"]) == (2, 0)  # The page's script, and the probe.
    assert seen["flames"] == [SHOWN, "MPI_Alloc_mem [Pinion]", f"{SHOWN} [Pinion]"]
    assert SHOWN in seen["title"] and f"Rank 1 on {SHOWN}" in seen["text"]
    assert "Unset PINION_ALLOC_MEM" in seen["text"]
    assert seen["charts"] == [250, 1000]
    assert (seen["share"], seen["zoomed"]) == pytest.approx((0.25, 1), abs=0.01)


def test_a_moved_command_reports(tmp_path):
    write_trace(tmp_path, made_up_trace())
    (tmp_path / ".bin").mkdir()
    moved = shutil.copy(COMMAND, tmp_path / ".bin")
    assert run([moved, "report", "."], tmp_path).out == report(tmp_path).stdout != ""
