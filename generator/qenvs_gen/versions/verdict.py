"""Judging a task against its lock."""

from dataclasses import dataclass
from typing import Literal

from qenvs_gen.analysis import ir
from qenvs_gen.analysis.document import are_identical, compiled, document, unlowered
from qenvs_gen.syntax.diagnostics import ProjectError, shown_path
from qenvs_gen.versions import prover
from qenvs_gen.versions.arguments import Accepted, domains
from qenvs_gen.versions.corrections import without_refused_errors
from qenvs_gen.versions.edits import Edit, edits
from qenvs_gen.versions.locks import Lock
from qenvs_gen.versions.witness.counterexample import difference

Kind = Literal["nothing to do", "equivalent", "compatible", "needs a bump", "refused"]
_PROVED = "it is proved to behave the same for all arguments, controls and times"


@dataclass(frozen=True)
class Verdict:
    kind: Kind
    reason: str = ""
    edits: tuple[Edit, ...] = ()

    @property
    def may_merge(self) -> bool:
        return self.kind not in ("needs a bump", "refused")


def judge(lock: Lock, task: ir.Task | None) -> Verdict:
    """`task` is None if its spec is gone. Needs no JAX."""
    if task is None:
        return Verdict("refused", "a released task was deleted")
    if are_identical(lock.task, written := document(task)):
        return Verdict("nothing to do")
    try:
        old = without_refused_errors(lock).compiled()
        # The lock may order its keys in another way.
        if are_identical(released := document(old), written):
            return Verdict("nothing to do")
        before = domains(old)
    except ValueError as error:
        raise ProjectError(
            f"The task in {shown_path(lock.path)} is not valid. Restore it from git. {error}"
        ) from None
    made, new = tuple(edits(released, written)), compiled(task.id, written, lock.path)
    if unread := [".".join(map(str, e.place)) for e in edits(unlowered(old), unlowered(new))]:
        return Verdict("needs a bump", f"the review has no rule for {', '.join(unread)}", made)
    # Also after a proof, which is in exact arithmetic: rounding can decide a tie such as t == 0.3.
    if found := difference(old, new):
        return Verdict("needs a bump", found, made)
    if doubts := prover.unproved(old, new):
        reason = f"no difference was found, but {', '.join(doubts)} could not be proved the same"
        return Verdict("needs a bump", reason, made)
    wider = [name for name, now in domains(new).items() if _accepts_more(before.get(name), now)]
    wider += ["require"] if any("require" in edit.place for edit in made) else []
    if wider:
        return Verdict("compatible", f"{', '.join(wider)} is new or takes more; {_PROVED}", made)
    return Verdict("equivalent", _PROVED, made)


def _accepts_more(old: Accepted | None, new: Accepted) -> bool:
    return (
        old is None
        or new.low < old.low
        or new.high > old.high
        or bool(set(new.choices) - set(old.choices))
        or new.is_optional > old.is_optional
        or (old.spread is None and new.spread is not None)
    )
