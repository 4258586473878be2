"""Evaluating a policy over the distribution of episodes that an environment draws from."""

from qenvs.robust.bootstrap import cvar
from qenvs.robust.evaluating import Evaluation, Stability, evaluate, performance_metric, stability
from qenvs.robust.sweeps import Swept, sweep

__all__ = [
    "Evaluation", "Stability", "Swept", "cvar", "evaluate", "performance_metric", "stability",
    "sweep",
]  # fmt: skip
