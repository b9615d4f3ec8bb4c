"""The lock-free code against the C++ memory model: tests/model runs its sources in Relacy."""

import functools
import os
import re
import subprocess

import pytest
from hosts import ROOT, output_of
from jobs import run

pytestmark = pytest.mark.skipif("CHECK_MEMORY_MODEL" not in os.environ,
                                reason="it is slow; tools/matrix runs it")

MODEL = ROOT / "tests/model"
FILE_OF = {name: source for source in sorted(MODEL.glob("*.cc"))
           for name in re.findall(r'describe<.*?>\(\s*"(\w+)"', source.read_text())}
LOSES_A_WAKE_UP = "waking_without_fence"
RACE, SLEEPS = "DATA RACE", "DEADLOCK"


def relaxed(code):
    """The change that relaxes the order with which `code` ends."""
    return code, re.sub(r"_[a-z]+$", "_relaxed", code)


# A scenario, what it must report, a file, and the code that is replaced there.
WEAKENED = {
    "commit": ("cells", RACE, "transport/shm/ring.h",
               *relaxed("sequence.store(cell_count_ + 1, std::memory_order_release")),
    "peek": ("cells", RACE, "transport/shm/ring.h",
             *relaxed("sequence.load(std::memory_order_acquire")),
    "cells_freed": ("cells", RACE, "transport/shm/ring.h",
                    *relaxed("cells_read.store(cell_count_, std::memory_order_release")),
    "cells_reused": ("cells", RACE, "transport/shm/ring.h",
                     *relaxed("= control_->cells_read.load(std::memory_order_acquire")),
    "bytes_freed": ("payloads", RACE, "transport/shm/ring.h",
                    *relaxed("bytes_read.store(byte_count_, std::memory_order_release")),
    "bytes_reused": ("payloads", RACE, "transport/shm/ring.h",
                     *relaxed("bytes_read.load(std::memory_order_acquire")),
    "cells_ahead": ("cells_ahead", RACE, "transport/shm/ring.h",
                    "cell_count_ + 2 * kCellsAhead", "cell_count_ + kCellsAhead"),
    "shuttle_taken": ("shuttles", RACE, "transport/shm/ring.h",
                      *relaxed("sequence.load(std::memory_order_acquire")),
    "board_reused": ("board", RACE, "transport/shm/ring.h",
                     *relaxed("- control_->cells_read.load(std::memory_order_acquire")),
    "ring": ("doorbell", SLEEPS, "base/doorbell.h",
             "fetch_add(1)", "fetch_add(1, std::memory_order_relaxed)"),
    "rings": ("doorbell", SLEEPS, "base/doorbell.h", "load()", "load(std::memory_order_relaxed)"),
    "sleeper_fence": ("waking", SLEEPS, "transport/presence.h",
                      "std::atomic_thread_fence(std::memory_order_seq_cst);", ""),
    "owner_fence": ("one_visitor", RACE, "base/engine_lock.h",
                    "std::atomic_signal_fence(std::memory_order_seq_cst);", ""),
    "membarrier": ("one_visitor", RACE, "base/engine_lock.cc",
                   "membarrier(MEMBARRIER_CMD_PRIVATE_EXPEDITED) == 0", "true"),
    "owner_enters": ("one_visitor", RACE, "base/spin_lock.h",
                     *relaxed("held_.load(std::memory_order_acquire")),
    "owner_leaves": ("one_visitor", RACE, "base/engine_lock.h",
                     *relaxed("();\n    owner_inside_.store(false, std::memory_order_release")),
    "owner_backs_off": ("one_visitor", RACE, "base/engine_lock.h",
                        *relaxed("too.\n    owner_inside_.store(false, std::memory_order_release")),
    "visitor_enters": ("one_visitor", RACE, "base/engine_lock.cc",
                       *relaxed("&& !owner_inside_.load(std::memory_order_acquire")),
    "bias_removed": ("losing_bias", RACE, "base/engine_lock.cc",
                     *relaxed("return !owner_inside_.load(std::memory_order_acquire")),
    "spin_taken": ("unbiased", RACE, "base/spin_lock.h",
                   *relaxed("exchange(true, std::memory_order_acquire")),
    "spin_left": ("unbiased", RACE, "base/spin_lock.h",
                  *relaxed("store(false, std::memory_order_release")),
    "flag_raised": ("exchange", RACE, "transport/collectives/flags.h",
                    *relaxed("store(sequence_, std::memory_order_release")),
    "flag_seen": ("exchange", RACE, "transport/collectives/flags.h",
                  *relaxed("sequence.load(std::memory_order_acquire")),
    "flags_left": ("exchange", RACE, "transport/collectives/flags.cc",
                   "--set->users", "set->users.fetch_sub(1, std::memory_order_relaxed)"),
}


def compile_in(folder, source, *flags):
    """Files in `folder` take the place of the tree's."""
    subprocess.run(["g++", "-std=c++20", "-g1", "-fno-pie", f"-I{folder}", f"-I{ROOT}", *flags,
                    "-c", source], cwd=folder, check=True)
    return folder / f"{source.stem}.o"


@pytest.fixture(scope="module")
def check(tmp_path_factory):
    checker = compile_in(tmp_path_factory.mktemp("checker"), MODEL / "checker.cc", "-O1")

    @functools.cache
    def build(source, changed=None, old=None, new=None):
        folder = tmp_path_factory.mktemp("model")
        if changed:
            text = (ROOT / changed).read_text()
            assert text.count(old) == 1, f"{changed} no longer has this once: {old}"
            (folder / changed).parent.mkdir(parents=True)
            (folder / changed).write_text(text.replace(old, new))
        # Unoptimised, so that each access of the source is there.
        code = compile_in(folder, source, "-fsanitize=thread", "-Wno-tsan", "-fno-builtin",
                          "--param=tsan-instrument-func-entry-exit=0", "-ffunction-sections")
        subprocess.run(["g++", "-no-pie", checker, code, "-o", folder / "model",
                        "-Wl,--wrap=memcpy,--wrap=syscall,--wrap=sched_yield,--wrap=usleep",
                        "-Wl,--gc-sections"], check=True)
        return folder / "model"

    def check_scenario(name, *change):
        """Returns None, or the failing execution."""
        program = build(FILE_OF[name], *change)
        result = run(["prlimit", f"--as={1 << 30}", program, name], program.parent, seconds=300)
        assert result.status in (0, 1), result.err
        assert result.status == 1 or "iterations: " in result.out
        return with_lines(program, result.out) if result.status else None

    return check_scenario


def with_lines(program, history):
    """The steps of all threads together, with source lines for the addresses of code."""
    history = history.partition("\nthread 0:")[0]
    addresses = sorted(set(re.findall(r"code\((\d+)\)", history)))
    # An atomic's inlined functions come first, and the line that called them last.
    lines = output_of("addr2line", "-aise", program, *(hex(int(at) - 1) for at in addresses or "1"))
    places = dict(zip(addresses, re.findall(r"^(.*)\n(?=0x|\Z)", lines, re.M)))
    return re.sub(r"code\((\d+)\)", lambda found: places[found[1]], history)


@pytest.mark.parametrize("scenario", [name for name in FILE_OF if name != LOSES_A_WAKE_UP])
def test_no_execution_goes_wrong(check, scenario):
    failure = check(scenario)
    assert failure is None, failure


def test_a_sleep_in_a_wait_needs_its_time_limit(check):
    assert SLEEPS in (check(LOSES_A_WAKE_UP) or "")


@pytest.mark.parametrize("name", WEAKENED)
def test_a_weakened_source_is_reported(check, name):
    scenario, report, *change = WEAKENED[name]
    assert report in (check(scenario, *change) or "")
