"""Telling a hang by counted work, so that no machine's speed or load decides a test."""

import signal
import sys
from contextlib import contextmanager

import pytest

_UNCOUNTED_SECONDS = 5  # of the processor; far too short for the work that `unless_it_hangs` allows
_HANG = 200_000_000  # an ordinary spec takes under a million


@contextmanager
def at_most(work):
    """Fails once this thread has run `work` lines, calls and returns of Python."""
    done, before = 0, sys.gettrace()

    def count(*_):
        nonlocal done
        done += 1
        if done > work:
            pytest.fail(f"It hangs: it has not ended after {work:,} steps of Python.")
        return count

    sys.settrace(count)
    try:
        yield
    finally:
        sys.settrace(before)


class _Long(BaseException):
    """No `except Exception` may stop it."""


def _interrupt(*_):
    raise _Long


def unless_it_hangs(function, work=_HANG, uncounted=_UNCOUNTED_SECONDS):
    """`function()`. Counting is several times slower, so only a long call is repeated with it."""
    before = signal.signal(signal.SIGPROF, _interrupt)
    try:
        try:
            signal.setitimer(signal.ITIMER_PROF, uncounted)
            return function()
        finally:
            signal.setitimer(signal.ITIMER_PROF, 0)
    except _Long:
        with at_most(work):
            return function()
    finally:
        signal.signal(signal.SIGPROF, before)
