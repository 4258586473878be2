"""Finding the best open-loop pulse of a task, by GRAPE wherever it has an exact gradient."""

from qenvs.optimize.optimizer import optimize
from qenvs.optimize.optimum import NoFiniteStart, Optimum, Start
from qenvs.support.long_work import Interrupted

__all__ = ["Interrupted", "NoFiniteStart", "Optimum", "Start", "optimize"]
