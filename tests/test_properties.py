"""Every registered task is tested, so a new spec needs no test of its own.

Its checks and its lock are tried in every run, and all its properties in the slow one. The checks
that take longest to compile are left to the slow run too. A deprecated task need only keep its
results, so the slow run gives it its checks and its whole lock.
"""

from dataclasses import replace
from functools import partial
from pathlib import Path

import pytest

import qenvs
from qenvs import testing
from qenvs_gen.versions import locks, probes
from qenvs_gen.versions.lock_property import lock_property

SPECS = Path(__file__).parents[1] / "specs"
ALWAYS_IN_FULL = ["qubit/DampedHadamard-v0"]
# These properties do not afford the real size, and the drawn sizes are too small to keep structure.
STRUCTURED = {
    "cavity/GKP-v0": ({"levels": 33, "horizon": 4}, ["born", "mean-state", "return-gradient"]),
    "spin/QAOA-v0": ({"n": 7}, ["propagator", "gradients", "unbiased"]),
}
SLOW_CHECKS = [
    "cavity/GKP-v0",
    "code/Repetition-v0",
    "feedback/BinomialCode-v0",
    "feedback/CavityState-v0",
    "feedback/Cooling-v0",
    "feedback/FockState-v0",
    "feedback/HalfParity-v0",
    "feedback/Purification-v0",
    "feedback/ThermalPurification-v0",
    "spin/QAOA-v0",
    "transmon/CouplerCZ-v0",
]
pytestmark = pytest.mark.filterwarnings("ignore::qenvs.cutoffs.CutoffWarning")


@pytest.mark.parametrize("task_id", sorted(set(qenvs.registry) - set(ALWAYS_IN_FULL)))
def test_the_checks_and_the_default_probe(task_id):
    if task_id not in SLOW_CHECKS and not qenvs.registry[task_id].deprecated:
        assert [result.status for result in testing.check(task_id, "checks")] == ["passed"]
    lock = locks.read_all(SPECS)[task_id]
    first = replace(lock, probes=lock.probes[:1])
    assert probes.largest_change(first, partial(qenvs.make, task_id))[0] <= probes.TOLERANCE


@pytest.mark.parametrize(
    "task_id",
    [i if i in ALWAYS_IN_FULL else pytest.param(i, marks=pytest.mark.slow) for i in qenvs.registry],
)
def test_every_property(task_id):
    if qenvs.registry[task_id].deprecated:
        results = testing.check(task_id, ["checks", lock_property(SPECS)])
        assert not [result for result in results if result.status == "skipped"]
        return
    results = testing.check(task_id, [*testing.PROPERTIES, lock_property(SPECS)])
    skipped = {result.property.name for result in results if result.status == "skipped"}
    task = qenvs.make(task_id).task
    needed = {"checks"} if task.model.monitors else {"checks", "propagator"}
    if task.outcome_names:
        needed |= {"born", "mean-state", "outcome-noise", "record-mode"}
    assert not skipped & needed


@pytest.mark.slow
@pytest.mark.parametrize("task_id", STRUCTURED)
def test_a_size_between_the_drawn_and_the_real(task_id):
    arguments, names = STRUCTURED[task_id]
    results = testing.check(partial(qenvs.make, task_id, **arguments), names)
    assert {result.status for result in results} == {"passed"}
