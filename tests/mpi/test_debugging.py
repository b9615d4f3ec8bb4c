"""A program is no harder to debug under Pinion: fatal errors, Valgrind and ThreadSanitizer."""

import re

import pytest
from jobs import pinion, program


@pytest.mark.parametrize("call", ["MPI_Recv", "MPI_Sendrecv", "MPI_Mrecv", "MPI_Waitall",
                                  "MPI_Test", "MPI_Bcast"])
def test_a_fatal_error_names_the_call_and_the_message(job, host, call):
    result = job(2, pinion(), program(host, "truncation.c"), call)
    [line] = result.said()
    tag = "" if call == "MPI_Bcast" else " with tag 7"
    # MPICH 5.0 gives the error classes of the standard ABI the wrong texts, in its own errors too.
    assert result.status != 0 and ("truncated" in line or host.has_standard_abi)
    assert line.startswith(f"pinion: rank 1: {call} failed on MPI_COMM_WORLD: ")
    assert line.endswith(f"a message of 400 bytes from rank 0{tag}, for a buffer of 40 bytes")


def findings_of_valgrind(result):
    return set(re.findall(r"^(?:==|--)\d+(?:==|--) (\S.*)", result.err, re.M))


@pytest.mark.alone
@pytest.mark.only_on("mpich", "mpich5")
def test_valgrind_finds_no_more_than_on_the_host(job, host):
    command = "valgrind", "--quiet", program(host, "overlap.c")
    alone, result = job(2, {}, *command), job(2, pinion(), *command)
    assert result.status == 0 and result.total("bytes_sent_shm") > 2 << 20
    assert findings_of_valgrind(result) <= findings_of_valgrind(alone), result.err
    assert "libpinion" not in result.err and "overlap.c" not in result.err


@pytest.mark.alone
@pytest.mark.parametrize("source", ["overlap.c", "threads.c"])
def test_thread_sanitizer_finds_nothing(job, host, source):
    binary = program(host, source, "-fsanitize=thread")
    # UCX's patches of glibc crash the sanitizer, as does its probe of process_vm_readv. The
    # sanitizer's layout needs a fixed address space.
    variables = {"UCX_MEM_EVENTS": "no", "UCX_TLS": "posix,self"}
    command = "setarch", "-R", binary
    if job(2, variables, *command).status != 0:
        pytest.skip("this MPI fails under ThreadSanitizer by itself")
    result = job(2, {**pinion(), **variables}, *command)
    result.assert_clean()
    assert result.total("bytes_sent_shm") > 2 << 20
