"""The MPI layer under ASan with UBSan, and under TSan. Both builds also assert the lock's rules."""

import pytest
from hosts import ROOT, output_of
from jobs import device_program, program
from sanitizers import ASAN, TSAN, is_the_hosts, reports_in

# Debian's. Others can fail under a sanitizer by themselves, as MPICH 5 does in MPI_Init.
on_both_abis = pytest.mark.only_on("openmpi", "mpich")


@pytest.mark.parametrize("sanitizer, symbols", [
    (ASAN, ["__asan_report_load8", "__ubsan_handle_add_overflow_abort"]),
    (TSAN, ["__tsan_write8"])], ids=["asan", "tsan"])
def test_the_library_is_instrumented(sanitizer, symbols):
    imports = output_of("nm", "--dynamic", "--undefined-only", sanitizer.library).split()
    assert set(symbols) <= set(imports)


def race(first, second):
    """A report on two accesses, each given by its modules from the innermost out."""
    stacks = ["".join(f"    #{depth} /lib/{module} f a.c:1\n"
                      for depth, module in enumerate(modules)) for modules in (first, second)]
    return (f"==================\nWARNING: ThreadSanitizer: data race (pid=1)\n"
            f"  Write of size 8 at 0x1 by thread T1:\n{stacks[0]}\n"
            f"  Previous atomic read of size 8 at 0x1 by thread T2:\n{stacks[1]}\n"
            f"  Thread T1 created by main thread at:\n    #0 /lib/libmpi.so f a.c:1\n\n")


def test_only_the_hosts_own_reports_are_left_out():
    host = ["libtsan.so.2", "libmpi.so", "libpinion.so", "races"]
    callback = ["libtsan.so.2", "libpinion.so", "libmpi.so", "races"]
    leak = "Direct leak of 8 byte(s):\n    #0 /lib/libasan.so.8 malloc\n    #1 /lib/{} f\n\n"
    # Whether it is left out on MPICH, and on Open MPI.
    logs = {race(host, host): (True, True),
            race(host, ["races"]): (False, True),
            race(host, callback): (False, True),
            race(callback, callback): (False, False),
            race(callback, ["races"]): (False, False),
            race(callback, []): (False, False),
            race([], []): (False, False),
            leak.format("libmpi.so"): (True, True),
            leak.format("libpinion.so"): (False, False),
            "==1==ERROR: AddressSanitizer: heap-use-after-free\n"
            "READ of size 8 at 0x1\n    #0 /lib/libmpi.so f\n": (False, False)}
    assert [(is_the_hosts(report, "races", False), is_the_hosts(report, "races", True))
            for report in reports_in("".join(logs))] == list(logs.values())


@pytest.fixture
def sanitized(host, tmp_path):
    def run_sanitized(sanitizer, count, source, *arguments, build=program, **variables):
        binary = build(host, source, sanitizer.flag, "-g1", "-O1", "-w", f"-I{ROOT}")
        return sanitizer.run(host, tmp_path, count, binary, *arguments, **variables)
    return run_sanitized


@on_both_abis
@pytest.mark.alone
@pytest.mark.parametrize("sanitizer", [ASAN, TSAN], ids=["asan", "tsan"])
def test_racing_threads(sanitized, sanitizer):
    result = sanitized(sanitizer, 2, "races.c")
    result.assert_cases_passed("the_same_calls_at_once", "different_calls_at_once")
    assert result.total("bytes_sent_shm") > 50 << 20 and result.total("bytes_forwarded") == 0
    assert result.total("collectives") > 1000


@on_both_abis
@pytest.mark.parametrize("count, source, cases", [
    pytest.param(*row, id=row[1]) for row in [
        (2, "requests.c", []), (2, "datatypes.c", []), (2, "newer_calls.c", []),
        (3, "collectives.c", ["right_data"])]])
def test_messages_under_asan(sanitized, count, source, cases):
    result = sanitized(ASAN, count, source, *cases)
    result.assert_cases_passed(*cases)
    assert result.total("bytes_sent_shm") > 0 and result.total("bytes_forwarded") == 0


@pytest.mark.only_on("mpich")  # Open MPI 4 has no sessions.
@pytest.mark.alone
@pytest.mark.parametrize("sanitizer", [ASAN, TSAN], ids=["asan", "tsan"])
def test_threads_in_a_session_round_the_world(sanitized, sanitizer):
    result = sanitized(sanitizer, 2, "session_threads.c")
    result.assert_clean()
    assert result.total("bytes_sent_shm") == 1600


@on_both_abis
@pytest.mark.parametrize("source, lanes", [
    ("device.c", "shm"), ("device.c", "host"), ("device_collectives.c", "host"),
    ("device_other_calls.c", "shm")])
def test_staging_under_asan(sanitized, source, lanes):
    result = sanitized(ASAN, 2, source, build=device_program, PINION_LANES=lanes)
    result.assert_cases_passed()
    assert result.total("bytes_device_staged") > 100000
