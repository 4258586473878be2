"""The picture and the score of a task's reference policy or pulse."""

import hashlib
import io
import json
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from qenvs.definition.circuit import dynamics_faults
from qenvs.definition.targets import GateTarget
from qenvs.definition.task import Task
from qenvs.support.mean import Mean
from qenvs_gen.analysis import ir
from qenvs_gen.analysis.document import document
from qenvs_gen.analysis.interpreter import maker
from qenvs_gen.emit.write import HEADER

_MOST_NUMBERS = 20_000_000  # states on the whole space, over all steps; more would hold up a build
_FEWEST_EPISODES, _MOST_EPISODES = 128, 1024  # of a score that is a mean
_STAMP = re.compile(r"<!-- Shows (\w+), which scores (.+?) -->")


class Picture(NamedTuple):
    path: Path
    svg: str
    caption: str  # what its page says of it, such as a score with its standard error


def reference_figure(spec: ir.Task, task: Task, path: Path, is_circuit: bool) -> Picture | None:
    """Drawn again only if what it shows has changed, as the spec writes it."""
    sides = (1 + task.physics.is_open) * (1 + isinstance(task.target, GateTarget))
    space = task.model.space
    numbers = len(space.sites) + len(task.stages) if is_circuit else space.size**sides
    episodes = min(_MOST_EPISODES, _MOST_NUMBERS // (numbers * task.horizon))
    needed = _FEWEST_EPISODES if task.outcome_names else 1
    if not (task.reference_policy or task.reference_pulse) or episodes < needed:
        return None
    played: list[object]
    if task.reference_pulse and not task.reference_policy:
        actions = task.sample(task.reference_pulse)
        played = [*digits_of(actions)]
    else:  # the document leaves out the policy, and the `let`s that serve it alone
        own, model, actions = spec.source, spec.model.source, None
        parts = (own.get("reference_policy"), own.get("let"), model.get("let"))
        played = [part and part.to_json() for part in parts]
    try:
        subject = [spec.id, document(spec), spec.model.units, played]
        subject += [[channel.name, channel.unit] for channel in task.channels if channel.unit]
        return stamped(path, subject, spec.id, lambda: _drawn(spec, actions, episodes))
    except ValueError:  # past a limit of the solver, which `run` then names
        return None


def stabiliser_engine(spec: ir.Task, task: Task) -> str | None:
    """In words, if that is what `make` gives the task by default."""
    if set(task.model.space.dims) != {2} or task.step is None or dynamics_faults(task.model):
        return None
    from qenvs.engines.base import CircuitEngine

    engine = maker(spec)(noise=False).episode.engine
    return engine.describe()["engine"] if isinstance(engine, CircuitEngine) else None


def digits_of(actions: np.ndarray) -> list[str]:
    """As many as a picture shows, so that rounding noise does not have it drawn again."""
    return [f"{round(u, 12) + 0.0:.6g}" for u in actions.ravel().tolist()]


def stamped(path: Path, subject: object, salt: str, draw: Callable[[], tuple[Any, str]]) -> Picture:
    """The picture at `path`, or that of `draw` if its `subject` has changed.

    No two Matplotlibs write the same bytes, and no two releases need draw the same record.
    """
    digest = hashlib.sha256(json.dumps(subject).encode()).hexdigest()[:16]
    drawn = path.read_text("utf-8", "replace") if path.is_file() else ""
    if (stamp := _STAMP.search(drawn)) and stamp[1] == digest:
        return Picture(path, drawn, stamp[2])
    import matplotlib

    text = io.StringIO()
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": salt}):
        figure, score = draw()
        figure.savefig(
            text, format="svg", metadata=dict.fromkeys(["Date", "Creator", "Format", "Type"])
        )
    svg = text.getvalue()
    heading = f"<!-- {HEADER} -->\n<!-- Shows {digest}, which scores {score} -->\n"
    return Picture(path, heading + svg[svg.index("<svg") :], score)


def _drawn(spec: ir.Task, actions: np.ndarray | None, episodes: int) -> tuple[Any, str]:
    """The figure and the score of `actions`, or of the reference policy if they are None."""
    import jax

    from qenvs.envs.chance import varies
    from qenvs.envs.written_policy import WrittenPolicy
    from qenvs.plotting import plot_episode
    from qenvs.robust.means import final_means

    policy: WrittenPolicy | np.ndarray
    with jax.enable_x64(True):
        if actions is None:
            env = maker(spec)(noise=False)
            policy = WrittenPolicy(env.task.reference_policy(), env.task, env)
        else:
            env, policy = maker(spec)(noise=False, observation="record").unwrapped, actions
        count = episodes if varies(env) else 1
        value, error = final_means(env, policy, jax.random.key(0), count)[env.performance_metric]
        score = str(Mean(round(value, 9) + 0.0, round(error, 9)))
        return plot_episode(env, policy, None, spec.id, dict(spec.model.units)), score
