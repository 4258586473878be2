"""Suites: tasks with fixed budgets and fixed scales. `registry` has them by name."""

from qenvs.suites.suite import Entry, Suite, registry

__all__ = ["Entry", "Suite", "registry"]
