"""Tests run two at a time. One whose processes spin for long takes the machine for itself."""

import contextlib
import fcntl

_lock = open(__file__)


@contextlib.contextmanager
def turn(alone):
    """A turn within a turn ends both."""
    fcntl.flock(_lock, fcntl.LOCK_EX if alone else fcntl.LOCK_SH)
    try:
        yield
    finally:
        fcntl.flock(_lock, fcntl.LOCK_UN)
