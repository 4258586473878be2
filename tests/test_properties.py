"""Every registered task has every property, so a new spec needs no test of its own."""

from pathlib import Path

import pytest

import qenvs
from qenvs import testing
from qenvs_gen.versions.replay import lock_property

SPECS = Path(__file__).parents[1] / "specs"


@pytest.mark.filterwarnings("ignore::qenvs.cutoffs.CutoffWarning")
@pytest.mark.parametrize("task_id", sorted(qenvs.registry))
def test_task(task_id):
    results = testing.check(task_id, [*testing.PROPERTIES, lock_property(SPECS)])
    skipped = {result.property.name for result in results if result.status == "skipped"}
    assert not skipped & {"checks", "propagator"}
