"""Handing a record of outcomes to an episode, through any wrappers."""

from collections.abc import Mapping
from typing import Any

import jax
from jax import Array

from qenvs.envs.outcomes import ALL, as_row
from qenvs.numerics.arrays import real_array
from qenvs.support.suggest import suggestion


def checked_record(env: Any, outcomes: Any) -> dict[str, Array]:
    """One reading for each step, of each `measure` stage."""
    if not isinstance(outcomes, Mapping):
        raise TypeError(f"outcomes maps each measurement's name to its readings, not {outcomes!r}.")
    refuse_hidden_draws(env, "replay")
    monitors = [each.name for each in env.planned.task.model.monitors] if env.planned else []
    measures = [name for name in env.outcome_names if name not in monitors]
    for name in outcomes:
        if name in monitors:
            raise ValueError(
                f"{name} is a monitor, which cannot be replayed: the state depends on its whole "
                "signal, and not just on each step's outcome. Leave it out; it is drawn from key."
            )
        if name not in measures:
            hint = suggestion(name, measures, "It measures") if measures else "It measures nothing."
            raise ValueError(f"The task has no measurement {name!r}. {hint}")
    if missing := [name for name in measures if name not in outcomes]:
        raise ValueError(f"The record lacks {', '.join(missing)}; a replay needs them all.")
    shape = (env.horizon,)
    record = {name: real_array(outcomes[name], shape, f"The record of {name}") for name in measures}
    in_a_row = env.planned and env.planned.recorder.in_a_row
    return {ALL: as_row(record, measures)} if in_a_row else record


def refuse_hidden_draws(env: Any, what: str) -> None:
    if env.planned and env.planned.engine.hides_draws:
        raise ValueError(
            f"There is no {what} with trajectories: the state also rests on samples that no record "
            "holds. Make the task with trajectories=False."
        )


def replaying(state: Any, record: dict[str, Array]) -> Any:
    """`state`, from which steps take their readings from `record`; or draw them, if it is empty."""

    def has_tape(part: Any) -> bool:
        return "replay" in getattr(part, "__dict__", {}).get("carries", ())

    def loaded(part: Any) -> Any:
        return part.carrying(replay=record) if has_tape(part) else part

    return jax.tree.map(loaded, state, is_leaf=has_tape)
