"""Tracing, the report and the doctor on Soft-RoCE, in one boot of the guest."""

import errno
import sys

import pytest
from command import PINION
from diagnoses import Diagnosis
from guest import Guest, as_user, open_to_users, verbs
from hosts import BUILT, LIBRARY, installed, ranks
from jobs import fake_driver, pinion, program
from panels import PANEL, STEPS, UNMAPPING, lines_of, marked, panels
from reports import findings, kinds_of_advice, report
from traces import of_rank

pytestmark = pytest.mark.slow

WITH_PEER_MEMORY = BUILT / "tests/gpudirect/pinion"
UCX_ON_VERBS = {"MPIR_CVAR_NOLOCAL": 1, "UCX_TLS": "rc,self", "UCX_NET_DEVICES": "rxe0:1",
                "UCX_UD_VERBS_ETH_DGID_CHECK": "n", "UCX_RNDV_THRESH": 65536}


def doctors(folder):
    arguments = ["doctor", "--json", "--timeout=120", "/bin/true"]
    jobs = {"reach": open_to_users(PINION, LIBRARY, folder / "any", on=str)}
    for name, limit in ("usual", 8 << 20), ("low", 64 << 10):
        jobs[name] = ["prlimit", f"--memlock={limit}", *as_user([str(PINION), *arguments])]
    if fake_driver():
        jobs["gpu"] = ["env", f"LD_LIBRARY_PATH={fake_driver()[0]}", "FAKE_ADAPTER=dma-buf",
                       str(WITH_PEER_MEMORY), *arguments]
    return jobs


@pytest.fixture(scope="module")
def guest(tmp_path_factory):
    mpich = next((host for host in installed() if host.name == "mpich"), None)
    if not mpich:
        pytest.skip("it needs Debian's MPICH, which runs on UCX")
    traced = program(mpich, "traced.c", "-O0")
    module = program(mpich, "own_verbs.c", "-O0", "-shared", "-fPIC", "-libverbs")
    opened_locally = f"import ctypes; ctypes.CDLL({str(module)!r}).main(1, None)"
    groups = {
        "ucx": ranks(2, {**pinion(lanes="host", trace="trace"), **UCX_ON_VERBS}, traced,
                     "unmapped", "alloc_mem", "posted_earlier"),
        "plugin": ranks(1, verbs(trace="trace"), sys.executable, "-S", "-c", opened_locally),
        "full_disk": ranks(2, verbs(trace="/tmp/small"), traced, "many"),
        "register": ranks(2, verbs(trace="trace", alloc_mem="register"), panels(mpich), "multiply"),
        "advised": ranks(2, verbs(trace="trace"), panels(mpich), "multiply"),
        "host": ranks(2, {**pinion(lanes="host", trace="trace"), **UCX_ON_VERBS, **UNMAPPING},
                      panels(mpich), "from_malloc"),
    }
    jobs = {name: mpich.launch(group) for name, group in groups.items()}
    folder = tmp_path_factory.mktemp("guest")
    return Guest({"mount": "mkdir /tmp/small; mount -t tmpfs -o size=16k none /tmp/small", **jobs,
                  "copy": "cp -r /tmp/small full_disk", **doctors(folder)}, folder)


def test_the_programs_lines_are_behind_the_registrations_of_ucx(guest):
    guest["ucx"].assert_cases_passed()
    sender, receiver = (of_rank(guest.folder / "ucx/trace", rank) for rank in range(2))
    assert {event.owner for event in sender.events} == {"host"}
    assert len(sender.lives()) + len(receiver.lives()) == guest["ucx"].pins
    assert sender.events[0].call == "MPI_Init_thread"
    lives = [(start, end) for start, end in sender.lives_from("unmapped")
             if start.allocation.function() == "map"]
    assert len(lives) == 5 and {start.call for start, _ in lives} == {"MPI_Send"}
    assert {(end.reason, end.release.function()) for _, end in lives} == {("unmap", "unmap")}
    assert "MPI_Alloc_mem" in [start.allocator for start, _ in sender.lives_from("alloc_mem")]
    assert [start.call for start, _ in receiver.lives_from("post")] == 2 * ["MPI_Irecv"]


def test_every_entry_point_is_recorded_once_and_the_lanes_buffers_are_not(guest):
    guest["plugin"].assert_cases_passed()
    events = of_rank(guest.folder / "plugin/trace", 0).events[:-2]
    assert {event.stack.function("own_verbs") for event in events} == {"entry_points"}
    seen = [(event.action, (64 << 10) - event.length) for event in events]
    assert seen[:5] == [("register", 0), ("register", 1), ("register", 2), ("refusal", 3),
                        ("refusal", 4)]
    assert events[3].errno != 0 and f"errno {events[3].errno}\n" in guest["plugin"].out
    assert events[4].memory == "device"
    # Soft-RoCE cannot change a registration's range.
    assert seen[5:] == [("refusal", 5), ("deregister", 0), ("deregister", 1), ("deregister", 2)]


def test_a_late_deregistration_is_blamed_on_the_first_release(guest):
    end = of_rank(guest.folder / "plugin/trace", 0).events[-1]
    assert (end.reason, end.release.function("own_verbs")) == ("unmap", "first_owner")


def test_a_full_disk_costs_only_events(guest):
    result = guest["full_disk"]
    assert (result.status, result.out) == (0, "ok many\n") and result.said()
    assert all("No space left" in line for line in result.said())
    trace = of_rank(guest.folder / "full_disk/small", 0)
    assert trace.ended and trace.events and trace.errno == errno.ENOSPC
    assert len(trace.events) + trace.lost == 2 * result.counters[0]["registrations"]
    assert result.pins == result.total("registrations") + 10  # The lanes' own.


def test_the_top_entry_is_the_line_above_alloc_mem_and_the_advice_removes_it(guest):
    for name in "register", "advised":
        guest[name].assert_cases_passed("multiply")
    trace = guest.folder / "register/trace"
    found = findings(trace)
    top = found["sites"][0]
    assert lines_of(top["stack"])[:2] == [marked("takes"), marked("multiplies")]
    assert (top["call"], top["registered"]["count"]) == ("MPI_Alloc_mem", 2 * (STEPS + 1))
    assert [(leak["blocks"], leak["bytes"]) for leak in found["never_freed"]] == [(2, 2 * PANEL)]
    screen = "\n".join(report(trace).stdout.splitlines()[:30])
    assert f"MPI_Alloc_mem at panels.c:{marked('takes')[1]}" in screen
    assert "Unset PINION_ALLOC_MEM" in screen and "Where the time went" in screen

    advised = findings(guest.folder / "advised/trace")
    assert advised["advice"] == [] and advised["totals"]["pinion"]["registered"]["count"] <= 4
    assert "MPI_Alloc_mem" not in [site["call"] for site in advised["sites"]]
    assert guest["register"].pins - guest["advised"].pins >= 2 * (STEPS - 1)


def test_the_report_names_the_lines_behind_the_registrations_of_ucx(guest):
    guest["host"].assert_cases_passed("from_malloc")
    found = findings(guest.folder / "host/trace")
    top = found["sites"][0]
    assert (top["owner"], top["call"]) == ("host", "MPI_Isend")
    assert lines_of(top["stack"])[0] == marked("sends") and top["registered"]["count"] >= 2 * STEPS
    assert any("libuc" in frame["module"] for frame in top["stack"])
    assert kinds_of_advice(found) == ["malloc_churn"]
    assert found["paths"][0]["why"].startswith("all, by PINION_LANES=host")


def test_the_doctor_tries_the_port_and_the_limit(guest):
    usual, low = Diagnosis(guest["usual"]), Diagnosis(guest["low"])
    usual.expect("witnesses", "ok")
    usual.expect(("port", "rxe0:1"), "ok", "RoCE")
    usual.expect("locked-memory", "limited", "leaves the cache 4.", "limits.conf")
    assert usual.healthy and usual.uses["between_nodes"] == "verbs"
    assert guest["usual"].packets > 1000  # The kernel's count: 2 MiB each time.
    low.expect("verbs", "failed", "ulimit -l", "limits.conf")
    low.expect("locked-memory", "limited", "cannot be locked")
    if fake_driver():
        assert Diagnosis(guest["gpu"]).uses["device_between_nodes"] == "gpudirect"
