"""What stages and monitors mean. Their order and their outcomes' names are part of that."""

from dataclasses import replace
from typing import Any

from qenvs_gen.versions.prover.forms import ONE, ZERO, Form, product, total
from qenvs_gen.versions.prover.library import record
from qenvs_gen.versions.prover.operators import Operators
from qenvs_gen.versions.prover.values import Record, Run, System, is_listed


def is_monitored(run: Run) -> bool:
    return run.value.name == "MonitoredDissipator"


def monitors(jumps: list[Run], operators: Operators) -> list[Run]:
    """Each with √rate × operator. Its phase shows in the record, so no two merge."""
    numbers, made = operators.numbers, []
    for run in filter(is_monitored, jumps):
        fields = {"efficiency": ONE} | dict(run.value.fields)
        rate, numbers.guard = fields.pop("rate"), run.guard
        numbers.assume(rate)
        fields["operator"], numbers.guard = numbers.sqrt(rate) * fields["operator"], ONE
        made.append(replace(run, value=fields))
    return made


def stages(step: Any, dt: Form, operators: Operators, is_open: bool) -> list[Run]:
    """`is_open` if the state is surely a density matrix."""
    runs = map(Run.of, [record("EvolveStage", evolve=dt)] if step is None else step)
    return [replace(run, value=_stage(run.value, operators, is_open)) for run in runs]


def surely_forgets(step: Any) -> bool:
    """Whether a stage makes the state a density matrix, whatever the arguments."""
    plain = (entry for entry in step or () if isinstance(entry, Record))
    always = (stage for stage in plain if dict(stage.fields).get("when", ONE) == ONE)
    return any(stage.name in ("ChannelStage", "ResetStage") for stage in always)


def _stage(stage: Record, operators: Operators, is_open: bool) -> tuple[str, dict[str, Any]]:
    fields = dict(stage.fields)
    fields["when"] = operators.numbers.nonzero(fields.get("when", ONE))
    if stage.name == "GateStage" and is_open:  # its phase shows only in a ket's
        fields["gate"] = operators.on_both_sides(fields["gate"])
    elif stage.name == "ChannelStage" and isinstance(fields["channel"], tuple):
        runs = map(Run.of, fields["channel"])
        doubled = (replace(run, value=operators.on_both_sides(run.value)) for run in runs)
        fields["channel"] = ("sum of", total(map(operators.summed, doubled)))
    elif stage.name == "ResetStage":
        systems = (fields["reset"],) if isinstance(fields["reset"], System) else fields["reset"]
        if "to" not in fields and is_listed(systems):
            fields["to"] = product(operators.ket(system, ZERO) for system in systems)
        fields |= {"reset": systems, "to": "to" in fields and operators.density(fields["to"])}
    elif stage.name == "MeasureStage":
        fields.setdefault("readout_error", ZERO)
    return stage.name, fields
