"""Writes traces of format 1 as docs/formats.md lays it out, for tests and benchmarks."""

import struct
from collections.abc import Sequence

REGISTER, DEREGISTER, REFUSAL = 1, 2, 3
FIRST_USE, ALLOC_MEM, EVICTION, UNMAP, FREE_MEM, FINALIZE, OVER_LIMIT = 1, 4, 16, 17, 20, 21, 32


def header(job: int, rank: int, ranks: int, start_ns: int = 0, version: int = 1) -> bytes:
    return struct.pack("=8sIIQQIIII", b"PINTRACE", version, 48, job, start_ns, rank, ranks, 1, 0)


def record(kind: int, body: bytes) -> bytes:
    body += bytes(-(len(body) + 4) % 8)
    return struct.pack("=HH", kind, len(body) + 4) + body


def note(key: bytes, value: bytes) -> bytes:
    return record(1, struct.pack("=HH", len(key), len(value)) + key + value)


def module(path: bytes, build_id: bytes, bias: int, size: int) -> bytes:
    fixed = struct.pack("=HBBQQQ", len(path), len(build_id), 0, bias, bias, bias + size)
    return record(2, fixed + build_id + path)


def name(number: int, text: bytes) -> bytes:
    return record(3, struct.pack("=III", number, len(text), 0) + text)


def stack(number: int, addresses: Sequence[int]) -> bytes:
    return record(4, struct.pack(f"=III{len(addresses)}Q", number, len(addresses), 0, *addresses))


def event(action: int, reason: int, time_ns: int, duration_ns: int, address: int, length: int,
          call: int = 0, stack_number: int = 0, owner: int = 0) -> bytes:
    """Of host memory. Its address serves as its id."""
    return record(5, struct.pack("=4B5Q8I", action, reason, 1, owner, time_ns, duration_ns, address,
                                 address, length, call, stack_number, call, 0, 0, 0, 0, 0))


def live_blocks(stack_number: int, blocks: int, size: int) -> bytes:
    return record(6, struct.pack("=IQQ", stack_number, blocks, size))


def lost(error: int, events: int) -> bytes:
    return record(7, struct.pack("=IQ", error, events))


def end(time_ns: int) -> bytes:
    return record(8, struct.pack("=IQ", 0, time_ns))
