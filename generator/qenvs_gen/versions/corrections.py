"""Locks that were recorded while errors on a control with `values` were rounded away."""

from dataclasses import replace

from qenvs.definition.control_errors import errors_reach
from qenvs_gen.analysis.document import Document
from qenvs_gen.versions.arguments import evaluated
from qenvs_gen.versions.locks import Lock

FOLLOWS_ROUNDING = "errors_follow_rounding"  # marks a probe in which such errors act
CORRECTED = (
    "a corrected result: errors on a control with `values` were rounded away when it was locked, "
    "and now they act"
)


def _has_rounded_errors(task: Document) -> bool:
    is_rounded = any("values" in action for action in task.get("actions", {}).values())
    return is_rounded and bool(task.get("noise", {}).get("controls"))


def without_corrected_probes(lock: Lock) -> Lock:
    if not _has_rounded_errors(lock.task):
        return lock
    held = [
        p for p in lock.probes if FOLLOWS_ROUNDING in p or not p["arguments"].get("noise", True)
    ]
    return replace(lock, probes=held)


def without_refused_errors(lock: Lock) -> Lock:
    """Less control errors that reach nothing, which its spec has to give up."""
    if not _has_rounded_errors(lock.task) or errors_reach(evaluated(lock.compiled(), {})[0]):
        return lock
    noise = {key: value for key, value in lock.task["noise"].items() if key != "controls"}
    others = {key: value for key, value in lock.task.items() if key != "noise"}
    return replace(lock, task=others | ({"noise": noise} if noise else {}))
