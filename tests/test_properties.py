"""Every registered task has every property, so a new spec needs no test of its own."""

import pytest

import qenvs
from qenvs import testing


@pytest.mark.filterwarnings("ignore::qenvs.cutoffs.CutoffWarning")
@pytest.mark.parametrize("task_id", sorted(qenvs.registry))
def test_task(task_id):
    results = testing.check(task_id)
    skipped = {result.property.name for result in results if result.status == "skipped"}
    assert "checks" not in skipped and "propagator" not in skipped
