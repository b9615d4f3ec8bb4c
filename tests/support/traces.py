"""Reads a trace by docs/formats.md alone, and names its frames with addr2line."""

import functools
import struct
import subprocess
from collections import namedtuple

ACTIONS = {1: "register", 2: "deregister", 3: "refusal"}
REASONS = {0: "unknown", 1: "first use", 2: "one transfer", 3: "more rights", 4: "Alloc_mem",
           16: "eviction", 17: "unmap", 18: "discard", 19: "free", 20: "Free_mem", 21: "Finalize",
           22: "replaced", 23: "eager", 24: "device free", 25: "flush", 32: "over limit",
           33: "cache full", 34: "errno"}
MEMORIES = ["unknown", "host", "pool", "device"]

Module = namedtuple("Module", "role bias begin end build_id path")
Event = namedtuple("Event", "action reason memory owner time duration id address length call stack "
                            "during release allocation allocator errno")


@functools.cache
def _function(path, address):
    words = subprocess.check_output(["addr2line", "-f", "-e", path, hex(address)], text=True)
    return words.split()[0]


class Stack(list):
    """Of (module, address in its file)."""

    def function(self, path_end=None):
        """The innermost of the program's, or of the library with that name."""
        for module, address in self:
            if module and (module.path.endswith(path_end) if path_end else module.role == 1):
                return _function(module.path, address)
        return None


class Trace:
    def __init__(self, path):
        data = path.read_bytes()
        magic, version, at, self.job, self.start, self.rank, self.ranks, self.pid = \
            struct.unpack_from("=8sIIQQIII", data)
        assert (magic, version) == (b"PINTRACE", 1)
        assert path.name == f"trace.{self.rank}.{self.job:016x}.pinion"
        self.notes, self.modules, self.events, self.live_blocks = {}, [], [], []
        self.names, self.stacks = [None], [Stack()]
        self.lost, self.errno, self.ended = 0, 0, False
        while at < len(data) and (head := struct.unpack_from("=HH", data, at))[0] != 0:
            kind, size = head
            assert 8 <= size <= min(8192, len(data) - at) and size % 8 == 0
            self._read(kind, data[at + 4:at + size])
            at += size

    def _read(self, kind, body):
        def fields(layout):
            return *struct.unpack_from("=" + layout, body), body[struct.calcsize("=" + layout):]

        if kind == 1:
            key, value, tail = fields("HH")
            self.notes[tail[:key].decode()] = tail[key:key + value].decode()
        elif kind == 2:
            path, build_id, *place, tail = fields("HBBQQQ")
            self.modules.append(Module(*place, tail[:build_id].hex(),
                                       tail[build_id:build_id + path].decode()))
        elif kind == 3:
            number, size, tail = fields("II4x")
            assert number == len(self.names)
            self.names.append(tail[:size].decode())
        elif kind == 4:
            number, frames, tail = fields("II4x")
            assert number == len(self.stacks)
            self.stacks.append(Stack(map(self._frame, struct.unpack(f"={frames}Q", tail))))
        elif kind == 5:
            self.events.append(self._event(Event(*fields("4B5Q7I4x")[:-1])))
        elif kind == 6:
            stack, blocks, size, _ = fields("IQQ")
            self.live_blocks.append((self.stacks[stack], blocks, size))
        elif kind == 7:
            self.errno, count, _ = fields("IQ")
            self.lost += count
        else:
            assert kind == 8
            self.ended = True

    def _frame(self, address):
        module = next((m for m in reversed(self.modules) if m.begin < address <= m.end), None)
        return module, address - 1 - (module.bias if module else 0)

    def _event(self, raw):
        return raw._replace(
            action=ACTIONS[raw.action], reason=REASONS[raw.reason], memory=MEMORIES[raw.memory],
            owner=["Pinion", "host"][raw.owner],
            **{name: self.names[getattr(raw, name)] for name in ("call", "during", "allocator")},
            **{name: self.stacks[getattr(raw, name)]
               for name in ("stack", "release", "allocation")})

    def lives(self):
        """Each registration, with its deregistration or None."""
        pairs, live = [], {}
        for event in self.events:
            if event.action == "register":
                assert event.id not in live
                pairs.append(live.setdefault(event.id, [event, None]))
            elif event.action == "deregister":
                pair = live.pop(event.id)
                assert (pair[0].address, pair[0].length) == (event.address, event.length)
                pair[1] = event
        return pairs

    def lives_from(self, function):
        return [pair for pair in self.lives() if pair[0].stack.function() == function]


def traces_in(folder):
    return sorted(map(Trace, folder.glob("trace.*.pinion")), key=lambda t: (t.start, t.rank))


def of_rank(folder, rank):
    [trace] = map(Trace, folder.glob(f"trace.{rank}.*.pinion"))
    return trace
