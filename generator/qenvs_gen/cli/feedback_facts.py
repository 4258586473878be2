"""What `show` says of a task's stages, monitors, draws, variables, drifts, record and policy."""

from typing import Any

from qenvs.definition import operations
from qenvs.definition.distribution import Drift
from qenvs.definition.instructions import Flip, Gate, Instruction
from qenvs.definition.random import Between, Choice, Draw, Gaussian, HaarKet
from qenvs.definition.schedule import Scheduled
from qenvs.definition.stages import ChannelStage, EvolveStage, GateStage, MeasureStage, SetStage
from qenvs.definition.task import Task
from qenvs.definition.variables import Variable
from qenvs.distributions import SpectralNoise
from qenvs.expressions.deferred import Deferred, symbols_of
from qenvs.operators.arrays import Vector
from qenvs.operators.qubits.paulis import ones, support
from qenvs.operators.sites import Sites, names
from qenvs_gen.cli.printing import abridged

_LISTED = 8  # of a choice's numbers, or of a circuit's qubits


def feedback_facts(task: Task, env: Any) -> dict[str, Any]:
    """It gives only those that the task has."""
    sites = task.model.space.sites
    facts: dict[str, Any] = {
        "step": task.step and [_stage(each, sites) for each in task.quick_schedule().stages],
        "monitors": [
            f"{each.monitor} as {each.name}, with efficiency {_value(each.efficiency)}"
            for each in task.model.monitors
        ],
        "random": [f"{name}: {_form(draw)}" for name, draw in task.draws.items()],
        "variables": [f"{name}: {_variable(each)}" for name, each in task.variables.items()],
        "drifts": [
            f"{name}: {_drift(offset)}"
            for name, offset in task.noise().parameters.items()
            if isinstance(offset, Drift)
        ],
    }
    if getattr(env, "observation", None) == "record":
        facts["record"] = list(env.observation_names)
    if task.reference_policy:
        policy = task.reference_policy()
        lines = [f"remembers {name} = {_value(each.next)}" for name, each in policy.memory.items()]
        lines += [f"{name} = {_value(value)}" for name, value in policy.actions.items()]
        facts["reference_policy"] = lines
    return {key: value for key, value in facts.items() if value}


def _qubits(instruction: Instruction) -> set[int]:
    if isinstance(instruction, Gate):
        return {change.row // 2 for gate in instruction.options.listed for change in gate}
    paulis = instruction.paulis if isinstance(instruction, Flip) else instruction.options.listed
    return set(ones(support(paulis)))


def _stage(each: Scheduled, sites: Sites) -> str:
    stage, operator = each.stage, next(iter(each.kraus), each.observable)
    qubits = sorted(set[int]().union(*map(_qubits, each.instructions)))
    systems = names([sites[q] for q in qubits] if operator is None else operator.sites)
    systems = f"{len(qubits)} qubits" if len(qubits) > _LISTED else systems
    if isinstance(stage, SetStage):
        words = f"set {', '.join(stage.set)}"
    elif isinstance(stage, EvolveStage):
        words = f"evolve for {_value(stage.evolve)}"
    elif isinstance(stage, MeasureStage):
        words = f"measure {systems} as {stage.name}"
        words += "" if stage.noise is None else f", with noise {_value(stage.noise)}"
        words += ", with a readout error" if operations.loses_information(stage) else ""
    elif isinstance(stage, GateStage | ChannelStage):
        words = f"{'gate' if isinstance(stage, GateStage) else 'channel'} on {systems}"
    else:
        words = f"reset {systems}"
    if isinstance(stage.when, Deferred):
        return f"{words} if {_value(stage.when)}"
    return words if stage.when else f"{words} (skipped)"


def _form(draw: Draw) -> str:
    if isinstance(draw, Between):
        words = f"between {' and '.join(map(_value, draw.between))}"
    elif isinstance(draw, Gaussian):
        words = f"normal of width {_value(draw.normal)}"
    elif isinstance(draw, Choice):
        words = f"one of {', '.join(map(_value, draw.choice[:_LISTED]))}"
        words += ", ..." if len(draw.choice) > _LISTED else ""
        words += "" if draw.weights is None else " (weighted)"
    elif isinstance(draw, HaarKet):
        words = f"a state of {names(draw.sites)}"
    else:
        words = f"a {draw.shape[0]} × {draw.shape[1]} unitary"
    return f"{words} (shown)" if draw.shown else words


def _variable(variable: Variable) -> str:
    parts = [variable.words if variable.length else f"starts at {_value(variable.start)}"]
    parts += [] if variable.min is None else [f"at least {_value(variable.min)}"]
    parts += [] if variable.max is None else [f"at most {_value(variable.max)}"]
    words = ", ".join(parts)
    return f"{words} (shown)" if variable.shown else words


def _drift(offset: Drift) -> str:
    if isinstance(offset, SpectralNoise):
        low, high = offset.band
        return f"a spectrum from {low:g} to {high:g}, of width {offset.std:g}"
    return str(offset).replace(", unit=''", "")


def _value(value: Any) -> str:
    if isinstance(value, Vector):
        return repr(value)
    if not isinstance(value, Deferred):
        return f"{value:g}"
    earlier = ("previous", "before")
    read = sorted(f"previous.{n}" if role in earlier else n for role, n in symbols_of(value))
    bare = value.args[0] if value.op == "within" else value  # a draw carries its range
    return read[0] if bare.op == "symbol" else f"f({', '.join(abridged(read))})"
