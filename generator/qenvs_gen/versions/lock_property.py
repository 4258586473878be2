"""A lock's probes, as one more property for `test`."""

from pathlib import Path

from qenvs.testing import Property, holds
from qenvs.testing.budget import compiled_for_one_call
from qenvs.testing.task_under_test import TaskUnderTest
from qenvs_gen.versions import corrections, locks, probes


def lock_property(specs: Path | None) -> Property:
    known = locks.read_all(specs) if specs else {}

    def is_locked(tested: TaskUnderTest) -> str | None:
        return None if tested.episode.recipe.owner in known else "the task has no lock"

    @holds("lock", lambda *_: {}, needs=[is_locked], at="fixed")
    def replayed(tested: TaskUnderTest) -> str | None:
        """The task gives the results that its lock records."""
        lock = known[tested.episode.recipe.owner]
        held = corrections.without_corrected_probes(lock)
        size, where = probes.largest_change(held, tested.make, compiled_for_one_call)
        if not size <= probes.TOLERANCE:
            raise AssertionError(
                f"{where}. The spec is the same, so the runtime or a dependency has changed."
            )
        if held.probes == lock.probes:
            return None
        return (
            f"This task has {corrections.CORRECTED}. Run `qenvs-gen lock {lock.id}`, which needs "
            "no bump, and measure its baselines again."
        )

    return replayed
