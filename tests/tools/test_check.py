"""PINION_CHECK: each fault is found, once and where it is, and legal programs hear nothing."""

import re
from dataclasses import dataclass, field

import pytest
from adapters import on_double
from hosts import BUILT, ranks
from jobs import device_program, pinion, program, run

on_one_mpi = pytest.mark.only_on("mpich")
both_routes = pytest.mark.parametrize("lanes", ["shm", "host"])

RELEASED, CHANGED = "buffer released in flight", "send buffer changed"
OVERLAP, INACCESSIBLE = "overlapping receives", "inaccessible buffer"

# By case of checked.c: the fault, the calls whose backtraces follow, and words of the details.
FAULTS = {
    "freed_small": (RELEASED, ["MPI_Irecv", "free"], "the 8 bytes"),
    "freed_large": (RELEASED, ["MPI_Irecv", "free"], ""),
    "reallocated": (RELEASED, ["MPI_Irecv", "realloc"], ""),
    "unmapped": (RELEASED, ["MPI_Irecv", "munmap"], ""),
    "discarded": (RELEASED, ["MPI_Irecv", "madvise"], ""),
    "freed_to_mpi": (RELEASED, ["MPI_Irecv", "MPI_Free_mem"], ""),
    "changed_small": (CHANGED, ["MPI_Isend", "MPI_Waitany"], ""),
    "changed_large": (CHANGED, ["MPI_Isend", "MPI_Waitany"], ""),
    "changed_persistent": (CHANGED, ["MPI_Start", "MPI_Waitany"], ""),
    "changed_collective": (CHANGED, ["MPI_Iallreduce", "MPI_Wait"], ""),
    "overlapping": (OVERLAP, ["MPI_Irecv", "MPI_Irecv"], ""),
    "overlapping_blocking": (OVERLAP, ["MPI_Recv", "MPI_Irecv"], ""),
    "read_only": (INACCESSIBLE, ["MPI_Irecv"], "is read-only"),
    "with_a_hole": (INACCESSIBLE, ["MPI_Irecv"], "is not mapped"),
    "beyond_a_file": (INACCESSIBLE, ["MPI_Irecv"], "beyond the end of its file"),
    "scribbled": ("payload changed", ["MPI_Irecv", "MPI_Wait"], "source 0 with tag 5"),
    "own_piece_differs": ("payload changed", ["MPI_Irecv", "MPI_Wait"], ""),
    "forgotten": ("request never completed", ["MPI_Isend", "MPI_Finalize"], "3 of MPI_Isend"),
}
LEGAL = ["legal_interleaving", "legal_reuse", "legal_gaps", "legal_jump"]


@dataclass
class Finding:
    rank: int
    fault: str
    details: str
    calls: list = field(default_factory=list)
    stacks: list = field(default_factory=list)  # Of (function, module, offset).

    def functions(self, scene=0):
        return [function for function, _, _ in self.stacks[scene]]


def findings_of(result):
    found = []
    for line in result.said():
        rank, text = re.fullmatch(r"pinion: rank (\d+): (.*)", line).groups()
        if head := re.fullmatch(r"check: ([^:]+): (.*)", text):
            found.append(Finding(int(rank), *head.groups()))
        elif frame := re.fullmatch(r"    #\d+ (.+) \((.*)\+(0x\w+)\)", text):
            found[-1].stacks[-1].append(frame.groups())
        else:
            found[-1].calls.append(text.removesuffix(":").split()[-1])
            found[-1].stacks.append([])
    return found


def checked(host, *flags):
    return program(host, "checked.c", "-O0", "-g", *flags)


def assert_finds(result, expected):
    assert result.status == 0, result.err
    found = findings_of(result)
    for case, (fault, calls, words) in expected.items():
        own = [each for each in found if case in each.functions()]
        assert [(each.rank, each.fault, each.calls) for each in own] == [(1, fault, calls)], case
        assert words in own[0].details
        assert all("main" in own[0].functions(scene) for scene in range(len(calls)))
    assert len(found) == len(expected), result.err


@both_routes
def test_each_fault_is_found_once_and_near_misses_are_not(job, host, lanes):
    result = job(2, pinion(check="on", lanes=lanes), checked(host), *FAULTS, *LEGAL)
    assert_finds(result, FAULTS)
    assert result.total("bytes_forwarded" if lanes == "host" else "bytes_sent_shm") > 1 << 20


@both_routes
def test_a_nonblocking_exchange_is_no_finding(job, host, lanes):
    job(2, pinion(check="on", lanes=lanes), checked(host), "legal_exchange").assert_cases_passed()


@on_one_mpi
def test_nothing_is_said_without_the_option(job, host):
    result = job(2, pinion(), checked(host), *FAULTS)
    assert result.status == 0 and not result.said()


@on_one_mpi
@both_routes
def test_device_buffers(job, host, lanes):
    """The double's memory faults when the host touches it."""
    expected = {case: FAULTS[case] for case in ("changed_large", "overlapping")}
    expected["freed_large"] = RELEASED, ["MPI_Irecv", "cuMemFree_v2"], ""
    if lanes == "shm":  # A forwarded message reaches the device only in the wait.
        expected["scribbled"] = FAULTS["scribbled"]
    binary = device_program(host, "checked.c", "-O0", "-DON_DEVICE")
    assert_finds(job(2, pinion(check="on", lanes=lanes), binary, *expected, *LEGAL[:2]), expected)


@on_one_mpi
def test_a_crash_has_its_report_first(job, host, tmp_path):
    result = job(2, pinion(check="on"), checked(host), "crashes")
    [finding] = findings_of(result)
    assert result.status != 0 and (finding.fault, finding.calls) == (INACCESSIBLE, ["MPI_Send"])
    _, module, offset = finding.stacks[0][0]
    source, line = run(["addr2line", "-e", module, offset], tmp_path).out.split()[0].split(":")
    assert "MPI_Send(pages, kSmall" in open(source).readlines()[int(line) - 1]


@pytest.mark.parametrize("checking", [0, 1])
def test_ranks_may_differ_in_the_option(host, tmp_path, checking):
    groups = [ranks(1, pinion(check="on" if rank == checking else "off"), checked(host),
                    "changed_small", "scribbled", *LEGAL) for rank in range(2)]
    expected = {"changed_small": FAULTS["changed_small"]} if checking == 1 else {}
    assert_finds(run(host.launch(*groups), tmp_path), expected)


@on_one_mpi
def test_a_stale_hit_is_found_and_mended(job, host):
    broken = {"LD_PRELOAD": BUILT / "tests/fake_verbs/libpinion_no_invalidation.so"}
    cases = checked(host), "new_pages", "new_pages_unseen"
    job(2, on_double(check="on"), *cases).assert_cases_passed()
    result = job(2, {**on_double(check="on"), **broken}, *cases)
    assert_finds(result, {
        "new_pages": ("stale registration", ["MPI_Recv", "madvise", "MPI_Recv"], "were released"),
        "new_pages_unseen": ("stale registration", ["MPI_Recv", "MPI_Recv"], "has moved")})
    assert result.counters[1]["registrations"] == 4


@both_routes
@pytest.mark.parametrize("source, arguments", [("traffic.c", [1, 4]), ("threads.c", [])])
def test_correct_programs_hear_nothing(job, host, lanes, source, arguments):
    result = job(2, pinion(check="on", lanes=lanes), program(host, source), *arguments)
    result.assert_clean()
    assert result.total("bytes_forwarded" if lanes == "host" else "bytes_sent_shm") > 0
