"""Tests run two at a time. One whose processes spin for long takes the machine for itself."""

import contextlib
import fcntl
import os
import tempfile

_lock = open(os.path.join(tempfile.gettempdir(), f"pinion-tests-{os.getuid()}.lock"), "a")
_modes = [fcntl.LOCK_UN]


@contextlib.contextmanager
def turn(alone):
    _modes.append(fcntl.LOCK_EX if alone else fcntl.LOCK_SH)
    try:
        fcntl.flock(_lock, _modes[-1])
        yield
    finally:
        _modes.pop()
        fcntl.flock(_lock, _modes[-1])
