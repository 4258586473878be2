"""A suite, its entries, and the `registry` of suites with the built-in ones in it."""

import qenvs.tasks  # noqa: F401
from qenvs.registration import Entry, Suite
from qenvs.registration import suites as registry

__all__ = ["Entry", "Suite", "registry"]
