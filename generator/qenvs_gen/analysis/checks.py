"""The faults of a resolved spec's physics, its pulses, its noise and its `checks`."""

from functools import partial

import numpy as np

from qenvs.definition import rules
from qenvs.definition.parameters import positive_count, positive_number, real_number
from qenvs.definition.playback import clipping
from qenvs.definition.rules import Place
from qenvs.definition.task import Task
from qenvs.pulses import require_step
from qenvs.support.suggest import suggestion
from qenvs_gen.analysis import ir
from qenvs_gen.analysis.interpreter import Interpreter, maker
from qenvs_gen.syntax.diagnostics import Diagnostic
from qenvs_gen.syntax.reading import Node

_OF_THE_MODEL = {"hamiltonian", "dissipators", "correlations"}
# Rules about names, which cannot be judged while a list of them is incomplete.
_NAMING = {("reward",), ("quantities",), ("stop_when",), ("metric",)}
_PLACES = {"A draw could": "noise", "Shorten dt": "dt", "observ": "observation"}  # by its message


# The rules report what is not finite, so NumPy need not warn of it too.
@np.errstate(all="ignore")
def model_faults(spec: ir.Model) -> list[Diagnostic]:
    interpreter = Interpreter()
    if physics := interpreter.model(spec):
        interpreter.report(rules.physics_faults(physics), spec.source.find)
    return interpreter.faults


@np.errstate(all="ignore")
def task_faults(spec: ir.Task) -> list[Diagnostic]:
    interpreter = Interpreter()
    task = _checked(interpreter, spec)
    if task is None:
        return interpreter.faults
    # Each part is judged unless it rests on something that has already failed.
    is_playable = None not in (task.horizon, task.dt) and interpreter.is_sound("actions")
    if is_playable:
        _pulse(interpreter, task, spec.reference_pulse, spec.source.find(["reference_pulse"]))
    if all(parameter.variable in interpreter.variables for parameter in spec.all_parameters):
        _noise(interpreter, task, spec)
    if interpreter.is_sound("observation"):
        _observation(interpreter, task, spec.source.find(["observation"]))
    is_flawless = not interpreter.failed
    knows_info = not _NAMING.issubset(interpreter.failed)
    if is_playable and knows_info and interpreter.is_sound("reference_pulse"):
        for check, source in zip(spec.checks, spec.source.entries("checks"), strict=True):
            if is_flawless or not check.arguments:
                _check(interpreter, task, spec, check, source)
    if not interpreter.failed and all(f.severity != "error" for f in interpreter.faults):
        return interpreter.faults + _faults_of_make(spec)
    return interpreter.faults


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
    if ("observables",) in interpreter.failed or {("target",), ("quantities",)} & spec.damaged:
        interpreter.failed |= _NAMING
    if task is not None:
        interpreter.report(rules.task_faults(task), partial(_locate, spec))
    return task


def _locate(spec: ir.Task, place: Place) -> Node:
    if place[0] == "actions" and spec.source.find(place[:1]).get(str(place[1])) is None:
        if spec.model.name:
            return spec.source.find(["model"])
        return spec.model.source.find(["controls", spec.model.controls.index(str(place[1]))])
    if place[0] in _OF_THE_MODEL or (place[0] == "initial_state" and spec.initial_state is None):
        return spec.model.source.find(place)
    if place[0] == "observables" and spec.selected and place[1] in spec.selected:
        return spec.source.find(["observables", spec.selected.index(str(place[1]))])
    return spec.source.find(place)


def _pulse(interpreter: Interpreter, task: Task, pulse: ir.Pulse | None, source: Node) -> None:
    shape = interpreter.pulse(pulse)
    if pulse and shape:
        with interpreter.at(source):
            actions = task.unclipped(shape)
            if pulse.dt is not None:
                require_step(pulse.dt, task.dt)
            if pulse.file and (note := clipping(pulse.file.name, actions, task.channels)):
                interpreter.faults.append(Diagnostic(source.key_at, note, "warning"))


def _noise(interpreter: Interpreter, task: Task, spec: ir.Task) -> None:
    specs, source = interpreter.given.specs, spec.source.find(["noise"])
    with interpreter.at(source):
        for name, distribution in task.noise().parameters.items():
            with interpreter.at(source.find(["parameters", name])):
                if name not in specs:
                    hint = suggestion(name, specs, "Those with one")
                    raise ValueError(f"`{name}` is not a parameter with a `spread`. {hint}")
                distribution.check_support(
                    name, real_number(interpreter.given[name], name), specs[name]
                )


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


def _check(defaults: Interpreter, task: Task, spec: ir.Task, check: ir.Check, source: Node) -> None:
    with defaults.at(source.find(["with"])):
        interpreter, changed = defaults, task
        if check.arguments:
            interpreter = Interpreter(defaults.values(check.arguments))
            interpreter.evaluator = defaults.evaluator  # one budget for the whole file
            made = _checked(interpreter, spec)
            if made is None or interpreter.faults or interpreter.failed:
                reasons = " ".join(dict.fromkeys(fault.message for fault in interpreter.faults))
                raise ValueError(f"With these values the task is not valid. {reasons}")
            interpreter.given.refuse_unknown(spec.id)
            interpreter.faults, changed = defaults.faults, made
        with interpreter.at(source):
            if not (check.pulse or spec.reference_pulse):
                raise ValueError(
                    "This check has no `pulse`, and the task no reference pulse. Add one."
                )
            if check.tolerance:
                positive_number(interpreter.value(check.tolerance), "tolerance")
        if check.pulse or check.arguments:
            pulse = check.pulse or spec.reference_pulse
            _pulse(interpreter, changed, pulse, source.find(["pulse"]))
        for name, expr in check.expect:
            with interpreter.at(source.find(["expect", name])):
                if name not in changed.info_names:
                    raise ValueError(
                        f"`info` has no `{name}`. {suggestion(name, changed.info_names)}"
                    )
                real_number(interpreter.value(expr), f"The expected {name}")
