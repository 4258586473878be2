"""The picture and the score of a task's reference pulse."""

import hashlib
import io
import json
import re
from pathlib import Path
from typing import Any, NamedTuple

from qenvs.definition.targets import GateTarget
from qenvs.definition.task import Task
from qenvs_gen.analysis import ir
from qenvs_gen.analysis.document import document
from qenvs_gen.analysis.interpreter import maker
from qenvs_gen.emit.write import HEADER

_MOST_NUMBERS = 2e7  # states on the whole space, over all steps; more would hold up a build
_STAMP = re.compile(r"<!-- Shows (\w+), which scores (\S+) -->")


class Figure(NamedTuple):
    svg: str
    score: str


def reference_figure(spec: ir.Task, task: Task, path: Path) -> Figure | None:
    """Drawn again only if what it shows has changed: no two Matplotlibs write the same bytes."""
    sides = (1 + task.physics.is_open) * (1 + isinstance(task.target, GateTarget))
    if task.reference_pulse is None or task.model.space.size**sides * task.horizon > _MOST_NUMBERS:
        return None
    actions = task.sample(task.reference_pulse)
    rounded = [f"{round(u, 12) + 0.0:.6g}" for u in actions.ravel().tolist()]
    subject = json.dumps([spec.id, document(spec), spec.model.units, rounded])
    digest = hashlib.sha256(subject.encode()).hexdigest()[:16]
    drawn = path.read_text("utf-8", "replace") if path.is_file() else ""
    if (stamp := _STAMP.search(drawn)) and stamp[1] == digest:
        return Figure(drawn, stamp[2])
    try:
        picture, score = _drawn(spec, actions)
    except ValueError:  # past a limit of the solver, which `run` then names
        return None
    return Figure(
        f"<!-- {HEADER} -->\n<!-- Shows {digest}, which scores {score} -->\n{picture}", score
    )


def _drawn(spec: ir.Task, actions: Any) -> tuple[str, str]:
    import jax
    import matplotlib

    from qenvs.plotting import plot_episode

    text = io.StringIO()
    with (
        jax.enable_x64(True),
        matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": spec.id}),
    ):
        env = maker(spec)(noise=False, observation="time")
        score = float(env.info(env.rollout(actions)[0])[env.performance_metric])
        figure = plot_episode(env.unwrapped, actions, None, spec.id, dict(spec.model.units))
        figure.savefig(
            text, format="svg", metadata=dict.fromkeys(["Date", "Creator", "Format", "Type"])
        )
    svg = text.getvalue()
    return svg[svg.index("<svg") :], f"{round(score, 9) + 0.0:.7g}"
