"""The faults of a lowered spec's physics, its pulses, its noise and its `checks`."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from qenvs.definition import claims, feedback_rules, rules
from qenvs.definition.claims import Faults, Place
from qenvs.definition.parameters import positive_count, positive_number, real_number
from qenvs.definition.physics import Dissipator, Physics
from qenvs.definition.playback import clipping
from qenvs.definition.random import domain_of
from qenvs.definition.targets import StateTarget
from qenvs.definition.task import PulseShape, ReferencePolicy, Reward, Task
from qenvs.definition.units import channel_units
from qenvs.operators.scalars import whole
from qenvs.support import limits
from qenvs.support.suggest import suggestion
from qenvs_gen.analysis import ir
from qenvs_gen.analysis.interpreter import Interpreter, maker
from qenvs_gen.analysis.lowering.running import control_entries
from qenvs_gen.analysis.lowering.task import READ_A_STEP, READ_INFO
from qenvs_gen.syntax.diagnostics import Diagnostic, Position
from qenvs_gen.syntax.reading import Node

_LazyPolicy = Callable[[], ReferencePolicy]
# Rules about names, which cannot be judged while a list of them is incomplete.
_NAMING = [(key,) for key in READ_INFO]
# Where a fault of `make` belongs, by its message.
_PLACES = {
    "A draw could": "noise",
    "ontrol error": "noise",
    "his noise": "noise",
    "Shorten dt": "dt",
    "observ": "observation",
    "shots": "observation",
    "stage": "step",
}


# The rules report what is not finite, so NumPy need not warn of it too.
@np.errstate(all="ignore")
def model_faults(spec: ir.Model) -> list[Diagnostic]:
    interpreter = Interpreter()
    if physics := interpreter.model(spec):
        _conditions(interpreter)
        faults = rules.physics_faults(_patched(physics))
        _report(interpreter, faults, partial(_locate_in_model, spec))
    return interpreter.faults


@np.errstate(all="ignore")
def task_faults(spec: ir.Task) -> list[Diagnostic]:
    interpreter = Interpreter()
    task = _checked(interpreter, spec)
    if task is None:
        return interpreter.faults
    # Each part is judged unless it rests on something that has already failed.
    is_playable = all(map(interpreter.is_sound, ["horizon", "dt", "actions"]))
    if is_playable:
        _pulse(interpreter, spec, task, task.reference_pulse, spec.source.get("reference_pulse"))
    if all(parameter.variable in interpreter.variables for parameter in spec.all_parameters):
        _noise(interpreter, task, spec)
    if interpreter.is_sound("observation"):
        _observation(interpreter, task, spec.source.find(["observation"]))
    _outcome_names(interpreter, task, spec)
    _policy(interpreter, spec, task, task.reference_policy, "reference_policy")
    is_flawless = not interpreter.failed
    knows_info = not set(_NAMING).issubset(interpreter.failed)
    references = ["reference_pulse", "reference_policy"]
    if is_playable and knows_info and all(map(interpreter.is_sound, references)):
        for index, source in enumerate(spec.source.entries("checks")):
            if is_flawless or not source.get("with"):
                _check(interpreter, task, spec, index)
    return interpreter.faults + ([] if interpreter.failed else _faults_of_make(spec))


def _faults_of_make(spec: ir.Task) -> list[Diagnostic]:
    """Some limits show only once a task is planned, so the surest test is to make it."""
    import jax

    try:
        with jax.enable_x64(True):
            maker(spec)()
    except (TypeError, ValueError) as error:
        key = next((key for words, key in _PLACES.items() if words in str(error)), "model")
        return [Diagnostic(spec.source.find([key]).key_at, f"The task cannot be made. {error}")]
    return []


def _checked(interpreter: Interpreter, spec: ir.Task) -> Task | None:
    task = interpreter.task(spec)
    _conditions(interpreter)
    if ("observables",) in interpreter.failed or {("target",), ("quantities",)} & spec.damaged:
        interpreter.failed += _NAMING
    if not _knows_outcomes(interpreter):
        interpreter.failed += [(key,) for key in READ_A_STEP]
    if not interpreter.is_sound("action_bound"):
        interpreter.failed.append(("actions",))
    if task is not None:
        target, reward = task.target or StateTarget(None), task.reward or Reward()  # type: ignore[arg-type]
        step = task.step and list(map(_named, task.step))
        task = replace(task, model=_patched(task.model), target=target, reward=reward, step=step)
        _report(interpreter, rules.task_faults(task), partial(_locate, spec))
    return task


def _conditions(interpreter: Interpreter) -> None:
    """What a form or a `require` asks of draws must hold for all their values."""
    domain = domain_of(interpreter.given.random)
    for asker, condition in zip(interpreter.askers, interpreter.given.pending, strict=False):
        with interpreter.at(asker):
            claims.undecided([claims.holds(*condition)], domain)


def _knows_outcomes(interpreter: Interpreter) -> bool:
    """Whether no entry that could name one has failed as a whole, or in its name."""
    places = (place[1:] if place[0] == "model" else place for place in interpreter.failed)
    return not any(p[0] in ("step", "dissipators") and p[2:] in ((), ("as",)) for p in places)


def _patched(physics: Physics) -> Physics:
    """With a stand-in for each entry that has failed as a whole, so the rest can be judged."""
    entries = [_named(each) or Dissipator(None, None) for each in physics.dissipators]  # type: ignore[arg-type]
    return replace(physics, dissipators=entries)


def _named(entry: Any) -> Any:
    """With a stand-in for an outcome's name that has failed."""
    return replace(entry, name="?") if getattr(entry, "name", "") is None else entry


def _report(interpreter: Interpreter, faults: Faults, locate: Callable[[Place], Node]) -> None:
    reported = set[Position]()
    for place, message in faults:
        # What fails in a stage's main field also fails the rules of its other fields.
        if interpreter.is_sound(*(place[:2] if place[0] == "step" else place)):
            node = locate(place)
            is_written = isinstance(node.value, str) and node.value
            start = node.position_of(0) if is_written else node.key_at
            at = interpreter.positions.get(place, start)
            if place[0] != "step" or at not in reported:  # a loop's other rounds would echo it
                interpreter.faults.append(Diagnostic(at, message))
            reported.add(at)
    interpreter.failed += [place for place, _ in faults]


def _control(name: str | int, *owners: Node) -> Node | None:
    written = (node for owner in owners for node, _ in control_entries(owner))
    return next((node for node in written if node.name == name), None)


def _locate_in_model(spec: ir.Model, place: Place) -> Node:
    return (place[0] == "controls" and _control(place[1], spec.source)) or spec.source.find(place)


def _locate(spec: ir.Task, place: Place) -> Node:
    own = spec.source.get(str(place[0]))
    if place[0] == "controls" or (place[0] == "actions" and not (own and own.get(str(place[1])))):
        owners = [spec.source] if spec.model.name else [spec.source, spec.model.source]
        return _control(place[1], *owners) or spec.source.find(["model"])
    if place[0] == "variables" and place[1] not in spec.source.names("variables"):
        return spec.model.source.find(place)
    if own and isinstance(own.value, list) and len(place) > 1:
        return next((node for node in own.value if node.value == place[1]), own.find(place[1:]))
    is_the_models = own is None and spec.model.source.get(str(place[0]))
    return (spec.model.source if is_the_models else spec.source).find(place)


def _pulse(
    interpreter: Interpreter,
    spec: ir.Task,
    task: Task,
    shape: PulseShape | None,
    source: Node | None,
) -> None:
    if shape and source:
        with interpreter.at(source):
            actions = task.unclipped(shape)
            if file := spec.pulses.get(source.at):
                units = dict(spec.model.units)
                # Telling an amplitude from a phase takes a Hamiltonian that has no fault.
                if not interpreter.failed:
                    file.content.checked_units(channel_units(task, units), units)
                file.content.require_step(task.dt)
                if note := clipping(file.path.name, actions, task.channels):
                    interpreter.faults.append(Diagnostic(source.key_at, note, "warning"))


def _outcome_names(interpreter: Interpreter, task: Task, spec: ir.Task) -> None:
    """A family's names are known only here, so all are held to the declared names here."""
    declared = {s.name for s in spec.program if s.variable != "space"} | {"ket"}
    declared |= set(task.model.space.systems)
    for key, entries in (("step", task.step or ()), ("dissipators", task.model.dissipators)):
        for index, entry in enumerate(entries):
            if (name := getattr(entry, "name", None)) and name in declared:
                message = f"`{name}` is already declared. Give the outcome another name."
                at = interpreter.positions[key, index, "as"]
                interpreter.faults.append(Diagnostic(at, message))
                interpreter.failed.append((key, index, "as"))


def _policy(
    interpreter: Interpreter,
    spec: ir.Task,
    task: Task,
    policy: _LazyPolicy | None,
    *place: str | int,
) -> None:
    knows_names = _knows_outcomes(interpreter) and ("observables",) not in interpreter.failed
    if policy and knows_names and interpreter.is_sound("observation"):
        with interpreter.at(spec.source.find(place), *place):
            faults = Faults()
            feedback_rules.policy_faults(task, policy(), faults, *place)
            _report(interpreter, faults, spec.source.find)


def _noise(interpreter: Interpreter, task: Task, spec: ir.Task) -> None:
    specs, source = interpreter.given.specs, spec.source.find(["noise"])
    with interpreter.at(source):
        for name, distribution in task.noise().parameters.items():
            with interpreter.at(source.find(["parameters", name])):
                if name not in specs:
                    hint = suggestion(name, specs, "Those with one")
                    raise ValueError(f"`{name}` is not a parameter with a `spread`. {hint}")
                nominal = real_number(interpreter.given[name], name)
                distribution.check_support(name, nominal, specs[name])


def _observation(interpreter: Interpreter, task: Task, source: Node) -> None:
    mode, shots = task.observation.get("mode"), task.observation.get("shots")
    with interpreter.at(source):
        if shots is not None:
            positive_count(shots, "shots")
            if mode not in ("expectations", "correlations"):
                raise ValueError("`shots` needs the mode expectations or correlations.")
        is_known = interpreter.is_sound("observables")
        if mode == "expectations" and is_known and not task.default_observables:
            raise ValueError("There is nothing to measure. Add `observables`.")
    for key, least in (("history", 1), ("delay", 0)):
        with interpreter.at(source.find([key])):
            if key in task.observation and mode != "record":
                raise ValueError(f"`{key}` needs the mode record.")
            if (steps := whole(task.observation.get(key, least), key)) < least:
                raise ValueError(f"{key} must be at least {least}, not {steps}.")
            limits.refuse_above(steps, limits.HISTORY, f"The {key} is {{}} steps")


def _check(defaults: Interpreter, task: Task, spec: ir.Task, index: int) -> None:
    source, interpreter = spec.source.find(["checks", index]), defaults
    with defaults.at(source.find(["with"])):
        if arguments := task.checks[index].arguments():
            interpreter = Interpreter(arguments)
            # One budget serves the whole file.
            interpreter.work, interpreter.allowed = defaults.work, defaults.allowed
            made = _checked(interpreter, spec)
            defaults.work, defaults.allowed = interpreter.work, interpreter.allowed
            if made is None or interpreter.faults or interpreter.failed:
                reasons = " ".join(dict.fromkeys(fault.message for fault in interpreter.faults))
                raise ValueError(f"With these values the task is not valid. {reasons}")
            interpreter.given.refuse_unknown(spec.id)
            interpreter.faults, interpreter.failed, task = defaults.faults, defaults.failed, made
        check, own = task.checks[index], source.get("pulse")
        with interpreter.at(source):
            if not (own or source.get("policy") or task.reference_pulse or task.reference_policy):
                raise ValueError(
                    "This check has no `pulse` or `policy`, and the task no reference pulse or "
                    "policy. Add one."
                )
            if check.tolerance is not None:
                positive_number(check.tolerance, "tolerance")
        with interpreter.at(source.find(["noise"])):
            if check.noise and not spec.source.get("noise") and ("noise",) not in spec.damaged:
                raise ValueError("The task has no `noise` to turn on. Draws are always on.")
        if check.episodes is not None:
            with interpreter.at(source.find(["episodes"])):
                positive_count(check.episodes, "episodes")
        if check.policy:
            _policy(interpreter, spec, task, check.policy, "checks", index, "policy")
        elif own:
            _pulse(interpreter, spec, task, check.pulse, own)
        elif arguments and (reference := spec.source.get("reference_pulse")):
            _pulse(interpreter, spec, task, task.reference_pulse, reference)
        elif arguments:
            _policy(interpreter, spec, task, task.reference_policy, "reference_policy")
        for name, value in check.expect().items():
            with interpreter.at(source.find(["expect", name])):
                if name not in (*task.info_names, "return"):
                    raise ValueError(f"`info` has no `{name}`. {suggestion(name, task.info_names)}")
                real_number(value, f"The expected {name}")
