"""Why a property may not apply. Each gives the reason, or None where it does apply."""

from qenvs.testing.bench import Bench

_DENSE_STATES = 1_024
_DENSE_ENTRIES = 2_500_000


def observables(bench: Bench) -> str | None:
    return None if bench.task.all_observables else "the task has no observables"


def a_dense_state(bench: Bench) -> str | None:
    too_large = bench.entries > _DENSE_ENTRIES
    return f"the whole state has {bench.entries:,} numbers" if too_large else None


def dense_operators(bench: Bench) -> str | None:
    too_large = bench.space.size > _DENSE_STATES
    return f"{bench.space.size:,} states are too many for dense matrices" if too_large else None
