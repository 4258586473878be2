"""The Wigner function of a task's cavity, at the start and after the reference."""

from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from qenvs.definition.targets import GateTarget
from qenvs.definition.task import Task
from qenvs.operators.systems import System
from qenvs_gen.analysis import ir
from qenvs_gen.analysis.document import document
from qenvs_gen.analysis.interpreter import maker
from qenvs_gen.emit.pages.figures import Picture, digits_of, stamped

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_FEWEST_LEVELS, _MOST_STATES = 30, 1_024  # a shorter ladder shows little in phase space


def wigner_figure(spec: ir.Task, task: Task, path: Path) -> Picture | None:
    """Its caption is the cavity's name. None without a cavity or a reference pulse."""
    space = task.model.space
    ladders = [s for s in space.systems.values() if isinstance(s, System) and s.is_ladder]
    cavity = max((s.site for s in ladders), key=lambda site: site.size, default=None)
    if not cavity or cavity.size < _FEWEST_LEVELS or space.size > _MOST_STATES:
        return None
    if not task.reference_pulse or isinstance(task.target, GateTarget):
        return None
    actions, place = task.sample(task.reference_pulse), cavity.position
    subject = [spec.id, document(spec), digits_of(actions)]
    try:
        return stamped(path, subject, spec.id, lambda: (_drawn(spec, actions, place), cavity.name))
    except ValueError:  # past a limit of the solver, which `run` then names
        return None


def _drawn(spec: ir.Task, actions: np.ndarray, position: int) -> "Figure":
    import dynamiqs as dq
    import jax
    from matplotlib.figure import Figure

    with jax.enable_x64(True):
        env, key = maker(spec)(noise=False, observation="record").unwrapped, jax.random.key(0)
        ends = env.reset(key)[0], env.rollout(actions, key)[0]
        states = [dq.ptrace(end.qstate.todm(), position) for end in ends]
        photons = max(float(dq.expect(dq.number(s.shape[0]), s).real) for s in states)
        reach = 2 + 1.5 * photons**0.5
        values = [np.asarray(dq.wigner(state, reach, reach, 121)[2]) for state in states]
    drawing, top = Figure(figsize=(7, 3), layout="constrained"), abs(np.array(values)).max()
    panels = drawing.subplots(1, 2, sharey=True)
    for panel, value, title in zip(panels, values, ("At the start", "At the end"), strict=True):
        extent = (-reach, reach, -reach, reach)
        image = panel.imshow(value, "RdBu_r", vmin=-top, vmax=top, origin="lower", extent=extent)
        panel.set(title=title, xlabel="Re α")
    panels[0].set_ylabel("Im α")
    drawing.colorbar(image, ax=panels, label="W(α)")
    return drawing
