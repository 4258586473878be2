"""Suites: tasks with fixed budgets and fixed scales. `registry` has them by name."""

from typing import TYPE_CHECKING

from qenvs.suites.suite import Entry, Suite, registry
from qenvs.support import lazy

if TYPE_CHECKING:
    from qenvs.suites.picture import plot_report
    from qenvs.suites.reporting import Summary, TaskSummary, report
    from qenvs.suites.results import Results, ResultsError, Run, load
    from qenvs.suites.scoring import score
    from qenvs.suites.statistics import (
        iqm,
        iqm_interval,
        performance_profile,
        probability_of_improvement,
    )

__all__ = [
    "Entry", "Results", "ResultsError", "Run", "Suite", "Summary", "TaskSummary", "iqm",
    "iqm_interval", "load", "performance_profile", "plot_report", "probability_of_improvement",
    "registry", "report", "score",
]  # fmt: skip
# Listing suites must not wait for JAX.
_HOMES = {
    "picture": "plot_report",
    "reporting": "Summary TaskSummary report",
    "results": "Results ResultsError Run load",
    "scoring": "score",
    "statistics": "iqm iqm_interval performance_profile probability_of_improvement",
}
__getattr__ = lazy.attributes(
    __name__,
    **{name: f"{__name__}.{home}:{name}" for home, own in _HOMES.items() for name in own.split()},
)
