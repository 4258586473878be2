"""A review, written for a terminal, a pull-request comment, GitHub's annotations or a program."""

import math
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from qenvs_gen.emit.markdown import code, escaped
from qenvs_gen.versions.review import Finding


class _Cause(NamedTuple):
    """One task, or a shared model with every task that its edit affects."""

    title: str
    edits: list[str]
    findings: list[Finding]


def summary(findings: Sequence[Finding], ref: str) -> str:
    blocking = sum(not finding.verdict.may_merge for finding in findings)
    things = "tasks" if all("/" in finding.id for finding in findings) else "tasks and suites"
    if blocking:
        return f"{blocking} of {len(findings)} {things} cannot be merged as they are into {ref}."
    unchanged = sum(finding.verdict.kind == "nothing to do" for finding in findings)
    if unchanged == len(findings):
        return f"Nothing to do: all {unchanged} {things} are as released at {ref}."
    return f"This may be merged: no task released at {ref} behaves differently."


def as_text(findings: Sequence[Finding], ref: str) -> str:
    lines = []
    for cause in _causes(findings):
        lines += [cause.title, *(f"  {edit}" for edit in cause.edits)]
        for finding in cause.findings:
            name = f"{finding.id}: " if finding.model else ""
            lines.append(f"  {name}{finding.verdict.kind}: {finding.verdict.reason}")
            lines += [f"    {fact}" for fact in (*_own_edits(finding), *_effects(finding))]
        lines += [*(f"  {remedy}" for remedy in _remedies(cause)), ""]
    return "\n".join([*lines, summary(findings, ref)])


def as_markdown(findings: Sequence[Finding], ref: str) -> str:
    lines = ["## Task review", "", escaped(summary(findings, ref))]
    for cause in _causes(findings):
        lines += ["", f"### {escaped(cause.title)}", ""]
        if cause.edits:
            lines += [*(f"- {code(edit)}" for edit in cause.edits), ""]
        lines += ["| Task | Verdict | Why | Effect on results |", "|---|---|---|---|"]
        for f in cause.findings:
            why = "<br>".join(map(escaped, [f.verdict.reason, *_own_edits(f)]))
            effects = "<br>".join(map(escaped, _effects(f)))
            lines.append(f"| {escaped(f.id)} | **{f.verdict.kind}** | {why} | {effects} |")
        lines += [line for remedy in _remedies(cause) for line in ("", remedy)]
    return "\n".join(lines)


def as_annotations(findings: Sequence[Finding], ref: str, locate: Callable[[Path], str]) -> str:
    def quoted(text: str, signs: str = "%\r\n") -> str:
        return "".join(f"%{ord(c):02X}" if c in signs else c for c in text)

    lines = []
    for f in (finding for finding in findings if finding.verdict.kind != "nothing to do"):
        place = {"file": locate(f.at.path), "line": f.at.line, "col": f.at.column}
        place["title"] = f"{f.id}: {f.verdict.kind}"
        details = ",".join(f"{key}=" + quoted(str(v), "%\r\n:,") for key, v in place.items())
        body = "\n".join([f.verdict.reason, *map(str, f.verdict.edits), *_effects(f), f.remedy])
        level = "notice" if f.verdict.may_merge else "error"
        lines.append(f"::{level} {details}::{quoted(body.strip())}")
    return "\n".join([*lines, summary(findings, ref)])


def as_data(findings: Sequence[Finding], ref: str) -> dict[str, Any]:
    tasks = [
        {
            "id": f.id,
            "verdict": f.verdict.kind,
            "reason": f.verdict.reason,
            "changes": list(map(str, f.verdict.edits)),
            "model": f.model,
            "file": f.at.file,
            "line": f.at.line,
            "reference_score": dict(zip(("before", "after"), f.scores, strict=True)),
            "probe_change": f.probe_change
            and dict(zip(("size", "where"), f.probe_change, strict=True)),
            "remedy": f.remedy,
        }
        for f in findings
    ]
    return {"ok": all(f.verdict.may_merge for f in findings), "against": ref, "tasks": tasks}


def _causes(findings: Sequence[Finding]) -> list[_Cause]:
    causes: dict[str, _Cause] = {}
    for finding in findings:
        if finding.verdict.kind != "nothing to do":
            title = f"The shared model {finding.model}" if finding.model else finding.id
            edits = [str(e) for e in finding.verdict.edits if str(e) not in _own_edits(finding)]
            shown = [e.removeprefix("model.") for e in edits] if finding.model else edits
            causes.setdefault(title, _Cause(title, shown, [])).findings.append(finding)
    return list(causes.values())


def _own_edits(finding: Finding) -> list[str]:
    """Those of a task that is listed under its model."""
    return [str(e) for e in finding.verdict.edits if finding.model and not e.is_in_model]


def _effects(finding: Finding) -> Iterator[str]:
    if finding.scores != (None, None):
        before, after = ("none" if score is None else f"{score:.6g}" for score in finding.scores)
        yield f"the reference pulse scores {before} -> {after}"
    if finding.probe_change:
        size, where = finding.probe_change
        if size < 1e-9:
            yield "no probe changes"
        elif math.isfinite(size):
            yield f"largest change in the probes, {size:.2g}, in {where}"
        else:
            yield where


def _remedies(cause: _Cause) -> list[str]:
    return list(dict.fromkeys(finding.remedy for finding in cause.findings if finding.remedy))
