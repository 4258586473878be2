"""Why a property may not apply. Each gives the reason, or None where it does apply."""

from collections.abc import Sequence

from qenvs.definition.boundary import shown_outcome
from qenvs.definition.stages import MeasureStage
from qenvs.envs.differentiability import omitted_term
from qenvs.expressions.deferred import symbols_of
from qenvs.testing.task_under_test import TaskUnderTest, per_task
from qenvs.wrappers import ObservationModel

SHOTS = 1_000  # of an estimate in a statistical comparison
_DENSE_STATES = 1_024
_DENSE_ENTRIES = 2_500_000


def observables(tested: TaskUnderTest) -> str | None:
    if not (declared := tested.task.all_observables.values()):
        return "the task has no observables"
    return "every observable depends on a draw" if all(map(symbols_of, declared)) else None


def draws(tested: TaskUnderTest) -> str | None:
    return None if tested.task.draws else "the task has no `random`"


def variables(tested: TaskUnderTest) -> str | None:
    return None if tested.task.variables else "the task has no variables"


def the_time_mode(tested: TaskUnderTest) -> str | None:
    """A delay is refused for the same reason."""
    return shown_outcome(tested.task)


def shots(tested: TaskUnderTest) -> str | None:
    if tested.task.outcome_names:
        return "a task that measures takes no shots"
    if tested.hides_draws:
        return "a task with trajectories takes no shots"
    if (reason := observables(tested)) or not tested.is_circuit:
        return reason
    refusals = (refused_shots(tested, [name]) for name in tested.task.all_observables)
    return "no observable can take shots on its tableau" if all(refusals) else None


@per_task
def refused_shots(tested: TaskUnderTest, names: Sequence[str]) -> bool:
    try:
        ObservationModel(tested.env, "expectations", SHOTS, observables=names)
    except ValueError:
        return True
    return False


def chance(tested: TaskUnderTest) -> str | None:
    return None if tested.hides_draws else outcomes(tested)


def no_hidden_draws(tested: TaskUnderTest) -> str | None:
    reason = "with hidden draws no record is replayed; `born` and `mean-state` test its law"
    return reason if tested.hides_draws else None


def outcomes(tested: TaskUnderTest) -> str | None:
    return None if tested.task.outcome_names else "the task measures nothing"


def monitors(tested: TaskUnderTest) -> str | None:
    return None if tested.task.model.monitors else "the task has no monitor"


def measure_stages(tested: TaskUnderTest) -> str | None:
    if any(isinstance(stage, MeasureStage) for stage in tested.task.stages):
        return None
    return outcomes(tested) or "a monitor cannot be replayed, and there is no `measure` stage"


def a_gradient(tested: TaskUnderTest) -> str | None:
    cause = omitted_term(tested.env)
    return cause and f"the gradient is refused, because {cause}"


def a_dense_state(tested: TaskUnderTest) -> str | None:
    too_large = tested.entries > _DENSE_ENTRIES
    return f"the whole state has {tested.entries:,} numbers" if too_large else None


def dense_operators(tested: TaskUnderTest) -> str | None:
    too_large = tested.space.size > _DENSE_STATES
    return f"{tested.space.size:,} states are too many for dense matrices" if too_large else None


def spectra(tested: TaskUnderTest) -> str | None:
    return None if tested.is_circuit else dense_operators(tested)
