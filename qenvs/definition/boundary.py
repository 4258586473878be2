"""What a shown variable reads, and so may tell the agent."""

from collections import defaultdict

from qenvs.definition.claims import Faults
from qenvs.definition.stages import EvolveStage, SetStage
from qenvs.definition.task import Task
from qenvs.expressions.deferred import TIME, Symbol, is_scalar, symbols_of
from qenvs.expressions.entries import owner_of


def shown_sources(task: Task, role: str) -> dict[str, dict[str, str]]:
    """By shown variable, the names with this role that it reads, each with its way in words."""
    reads: dict[Symbol, set[Symbol]] = defaultdict(set)
    for name, variable in task.variables.items():
        reads[Symbol("variable", name)] |= symbols_of(variable.start, variable.min, variable.max)
    for stage in task.stages:
        if not is_scalar(getattr(stage, "when", None)) or not stage.can_act:
            continue
        if isinstance(stage, SetStage):
            for name, value in (stage.set or {}).items():
                reads[Symbol("variable", name)] |= symbols_of(value, stage.when)
        elif isinstance(stage, EvolveStage):
            reads[TIME] |= symbols_of(stage.evolve, stage.when)
    found = {}
    for name in (name for name, variable in task.variables.items() if variable.shown):
        ways: dict[Symbol, list[str]] = {Symbol("variable", name): []}
        for reader in (pending := list(ways)):
            for key in sorted({owner_of(key)[0] for key in reads[reader]} - ways.keys()):
                ways[key] = [*ways[reader], reader.name]
                pending.append(key)
        found[name] = {
            key.name: f" through {' and '.join(way[1:])}" if way[1:] else ""
            for key, way in ways.items()
            if key.role == role
        }
    return found


def boundary_faults(task: Task, faults: Faults) -> None:
    for name, draws in shown_sources(task, "draw").items():
        with faults.at("variables", name, "shown"):
            for draw in (d for d in draws if d in task.draws and not task.draws[d].shown):
                raise ValueError(
                    f"The variable {name} is shown, but it reads the hidden draw {draw}"
                    f"{draws[draw]}. Show {draw} too, or hide {name}."
                )


def require_no_noise_shown(task: Task) -> None:
    """`task` has its noisy parameters deferred."""
    for name, parameters in shown_sources(task, "parameter").items():
        for parameter, way in parameters.items():
            raise ValueError(
                f"This noise would not be hidden: the shown variable {name} reads {parameter}"
                f"{way}. Leave {parameter} out of the noise, or give the variable a parameter of "
                "its own for the value that the controller assumes."
            )


def shown_outcome(task: Task) -> str | None:
    """In words, a shown variable that reads an outcome, which then cannot be held back."""
    for name, outcomes in shown_sources(task, "outcome").items():
        for outcome, way in outcomes.items():
            return f"the shown variable {name} reads the outcome {outcome}{way}"
    return None
