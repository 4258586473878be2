"""What a task's fields mean together, under a reviewer's word for each.

A field that has no rule here is an aspect of its own, and must have the same form in both tasks.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from qenvs.definition.targets import TARGETS
from qenvs_gen.versions.prover.forms import ONE, ZERO, Atom, Form, free_in, product, total
from qenvs_gen.versions.prover.library import LISTED_CONTROLS
from qenvs_gen.versions.prover.numbers import RUNNING, is_running, symbol
from qenvs_gen.versions.prover.operators import Operators
from qenvs_gen.versions.prover.values import (
    Construct,
    Repeated,
    SystemForm,
    construct,
    is_listed,
    sites_of,
)

Fields = dict[Any, Any]
_LIMITS = {"min", "max"}


def aspects(task: Construct, operators: Operators) -> dict[str, Any]:
    own = dict(task.fields)
    model, numbers = dict(own.pop("model").fields), operators.numbers
    controls = model.pop("controls") + own.pop("controls", ())
    target = own.pop("target", Construct("NoTarget", ()))
    jumps = [Repeated.of(entry) for entry in model.pop("dissipators", ())]
    hamiltonian, step = model.pop("hamiltonian", ZERO), own.pop("step", None)
    opening = _surely_forgets(step) or _opening(jumps, operators)
    start = own.pop("initial_state", model.pop("initial_state", None))
    if opening is True:  # an offset of the energy shows only in a ket's phase
        hamiltonian = Form((term, w) for term, w in hamiltonian.terms.items() if term[1])
    if start is not None and (opening is True or target.name == "GateTarget"):
        start = operators.density(start), opening is True or operators.kind(start)
    observables = model.pop("observables", ())
    names = tuple(name for name, _ in observables) if is_listed(observables) else None
    reward, rewarded = _reward(own.pop("reward"))
    firsts = {kind.__name__: kind.quantities[0] for kind in TARGETS.values()}
    observing = {"mode": "state", "shots": None, "history": ONE, "delay": ZERO}
    found = {
        "the size of the systems": [(s.size, s.count) for s in model.pop("space").systems],
        "the draws": _draws(model.pop("random", {}) | own.pop("random", {})),
        "the variables": _variables(model.pop("variables", {}) | own.pop("variables", {})),
        "the horizon": own.pop("horizon"),
        "the bounds": _channels(controls, own.pop("actions", ()), own.pop("action_bound", None)),
        "the dynamics": (hamiltonian, _lindbladian(jumps, operators), opening),
        "the monitors": _monitors(jumps, operators),
        "the stages": _stages(step, own["dt"], operators, opening is True),
        "the initial state": start,
        "the target": _target(target, operators),
        "the observables": (observables, own.pop("observables", names)),
        "the quantities": dict(own.pop("quantities", ())),
        "the reward": reward,
        "the early end": numbers.nonzero(own.pop("stop_when", ZERO)),
        "the metric": own.pop("metric", rewarded or firsts.get(target.name, "return")),
        "the noise": own.pop("noise")() if "noise" in own else None,
        "the sampling of trajectories": own.pop("trajectories", ZERO),
        "the observation mode": observing | dict(own.pop("observation", ())),
    }
    return found | {f"the model's {key}": value for key, value in model.items()} | own


def _lindbladian(jumps: list[Repeated], operators: Operators) -> Form:
    """Σ rate × L ⊗ conj(L), which is the same however a jump is split from its rate."""
    numbers, terms = operators.numbers, []
    for run in (run for run in jumps if not _is_monitored(run)):
        fields = dict(run.value.fields)
        operator, rate = fields.pop("operator"), fields.pop("rate")
        with numbers.guarded(run.guard):
            numbers.assume(rate)
        pairs = operators.on_both_sides(operator)
        # With a field that has no rule, the entry counts as it is written.
        term = Form.of(Atom("entry", run.value, sites=())) if fields else rate * pairs
        terms.append(operators.summed(Repeated(run.loops, run.condition, term)))
    return total(terms)


def _opening(jumps: list[Repeated], operators: Operators) -> Any:
    """True if the state is surely a density matrix; else the rates on which that depends."""
    numbers, deciding = operators.numbers, set[Any]()
    for run in jumps:
        fields = dict(run.value.fields)
        rate, seen = fields["rate"], fields.get("efficiency", ONE if "monitor" in fields else ZERO)
        if is_running(seen) or numbers.sign(ONE - seen) <= 0:  # the monitor may miss nothing
            deciding |= set() if seen == ONE else {(run.guard, numbers.positive(rate), seen)}
            continue
        parts = [part for part, _ in rate.each()]
        for part in parts if all(numbers.sign(part) >= 0 for part in parts) else [rate]:
            roles = [{atom.parts[0] for atom in free_in(term)} for term, _ in part.each()]
            always_varies = any(each and each <= set(RUNNING) for each in roles)
            if run.guard == ONE and (always_varies or numbers.sign(part) > 0):
                return True
            deciding.add((run.guard, part.normalised))
    return deciding


def _is_monitored(run: Repeated) -> bool:
    return run.value.name == "MonitoredDissipator"


def _monitors(jumps: list[Repeated], operators: Operators) -> list[Repeated]:
    """Each with √rate × operator. Its phase shows in the record, so no two merge."""
    numbers, made = operators.numbers, []
    for run in filter(_is_monitored, jumps):
        fields = {"efficiency": ONE} | dict(run.value.fields)
        with numbers.guarded(run.guard):
            numbers.assume(rate := fields.pop("rate"))
            fields["operator"] = numbers.sqrt(rate) * fields["operator"]
        made.append(replace(run, value=fields))
    return made


def _stages(step: Any, dt: Form, operators: Operators, is_open: bool) -> list[Repeated]:
    """`is_open` if the state is surely a density matrix."""
    runs = map(Repeated.of, [construct("EvolveStage", evolve=dt)] if step is None else step)
    return [replace(run, value=_stage(run.value, operators, is_open)) for run in runs]


def _surely_forgets(step: Any) -> bool:
    """Whether a stage makes the state a density matrix, whatever the arguments."""
    plain = (entry for entry in step or () if isinstance(entry, Construct))
    always = (stage for stage in plain if dict(stage.fields).get("when", ONE) == ONE)
    return any(stage.name in ("ChannelStage", "ResetStage") for stage in always)


def _stage(stage: Construct, operators: Operators, is_open: bool) -> tuple[str, dict[str, Any]]:
    fields = dict(stage.fields)
    fields["when"] = operators.numbers.nonzero(fields.get("when", ONE))
    if stage.name == "GateStage" and is_open:  # its phase shows only in a ket's
        fields["gate"] = operators.on_both_sides(fields["gate"])
    elif stage.name == "ChannelStage" and isinstance(fields["channel"], tuple):
        runs = map(Repeated.of, fields["channel"])
        doubled = (replace(run, value=operators.on_both_sides(run.value)) for run in runs)
        fields["channel"] = ("sum of", total(map(operators.summed, doubled)))
    elif stage.name == "ResetStage":
        systems = (fields["reset"],) if isinstance(fields["reset"], SystemForm) else fields["reset"]
        if "to" not in fields and is_listed(systems):
            fields["to"] = product(operators.ket(system, ZERO) for system in systems)
        fields |= {"reset": systems, "to": "to" in fields and operators.density(fields["to"])}
    elif stage.name == "MeasureStage":
        fields.setdefault("readout_error", ZERO)
    return stage.name, fields


def _draws(draws: Mapping[str, Construct]) -> tuple[list[str], dict[str, Any]]:
    """The shown ones in order, and all forms by name, since a name keys the random numbers."""
    shown = [name for name, form in draws.items() if "shown" in dict(form.fields)]
    return shown, {name: (form.name, _draw(form)) for name, form in draws.items()}


def _draw(form: Construct) -> dict[str, Any]:
    fields = dict(form.fields)
    if sites := sites_of(fields.get("haar_ket")):
        fields["haar_ket"] = sites
    if is_listed(fields.get("choice")):
        weights = fields.setdefault("weights", (ONE,) * len(fields["choice"]))
        if is_listed(weights) and (whole := total(weights).rational):
            fields["weights"] = tuple(weight * (1 / abs(whole)) for weight in weights)
    return fields


def _variables(variables: Mapping[str, Construct]) -> tuple[list[str], dict[str, Any]]:
    """The shown ones in order, and all by name."""
    fields = {name: dict(form.fields) for name, form in variables.items()}
    return [name for name in fields if "shown" in fields[name]], fields


def _channels(controls: tuple[str | Construct, ...], actions: Any, bound: Form | None) -> list[Any]:
    written = {n: {k: v for k, v in action.fields if k != "unit"} for n, action in actions}
    limits = {} if bound is None else {"min": -bound, "max": bound}

    def channel(name: str, family: Fields) -> Fields:
        own = written.get(name, {})
        dropped = ("min", "max") if "values" in own else ("values",) if _LIMITS & set(own) else ()
        fields = {key: value for key, value in family.items() if key not in dropped} | own
        return fields if "values" in fields else limits | fields

    made: list[Any] = []
    for entry in controls:
        if isinstance(entry, str):
            made.append(channel(entry, {}))
            continue
        name, count = dict(entry.fields).values()
        if count.rational in range(1, LISTED_CONTROLS + 1):
            made += [
                channel(f"{name}{k}", written.get(name, {})) for k in range(int(count.rational))
            ]
        else:
            own = {n.removeprefix(name): written[n] for n in written if n.startswith(name)}
            made.append((count, limits, own))
    return made


def _target(target: Construct, operators: Operators) -> Any:
    fields = dict(target.fields)
    if target.name == "StateTarget":
        fields[0] = operators.density(fields[0])
    return target.name, fields


def _reward(reward: Construct) -> tuple[Fields, str | None]:
    """Its parts, and the name of what it pays if it is written as one."""
    fields, nothing = dict(reward.fields), dict.fromkeys(["gain", "step", "final"], ZERO)
    if reward.name == "Reward":
        return nothing | fields, None
    return nothing | {"gain": symbol("measured", fields[0])}, fields[0]
