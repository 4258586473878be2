"""Lowering a task."""

from dataclasses import replace
from pathlib import Path

from qenvs.definition.claims import Place
from qenvs.definition.parameters import SETTINGS
from qenvs.definition.targets import TARGETS
from qenvs.support.suggest import suggestion
from qenvs_gen.analysis import ir
from qenvs_gen.analysis.lowering import nodes
from qenvs_gen.analysis.lowering.common import Resolver, name, normalised, without_idle
from qenvs_gen.analysis.lowering.draws import Draws
from qenvs_gen.analysis.lowering.model import LoweredModel, lower_model
from qenvs_gen.analysis.lowering.noise import lower_noise
from qenvs_gen.analysis.lowering.policies import Policies
from qenvs_gen.analysis.lowering.pulses import Pulses
from qenvs_gen.analysis.lowering.running import Running
from qenvs_gen.analysis.lowering.scoring import Scoring
from qenvs_gen.analysis.lowering.stages import Stages
from qenvs_gen.analysis.scope import LIBRARY, Meaning, Scope
from qenvs_gen.syntax.reading import Node
from qenvs_gen.syntax.tree import Expr

_ONLY_PARAMETERS = "A default sees only earlier parameters."


def lower_task(
    source: Node,
    shared: LoweredModel | None,
    resolver: Resolver,
    damaged: frozenset[Place],
    root: Path,
) -> ir.Task:
    """`shared` is the model that the task names; files may be read under `root` alone."""
    timing = {name: Meaning(name, "number", at=source.at) for name in (*SETTINGS, "duration")}
    inner = frozenset(place[1:] for place in damaged if place[0] == "model")
    lowered = shared or lower_model(
        source.value["model"], resolver, inner, timing, Draws.names_in(source)
    )
    model, scope = lowered.model, replace(lowered.scope, taken=set(lowered.scope.taken))
    # A task may reuse the name of a model's `let`, but not of a parameter, control or system.
    free = {normalised(head.partition("(")[0]) for head, _ in model.source.items("let")}
    visible = (scope.names | lowered.running).items()
    resolver.declared = {
        n: m.at for n, m in visible if m.at and n not in {*free, "ket", "duration"}
    }
    only_parameters = _only(scope, [p.name for p in model.parameters])
    only_parameters = only_parameters.explaining(Draws.names_in(source), _ONLY_PARAMETERS)
    parameters, declarations, only_parameters = resolver.parameters(source, only_parameters)
    own = {p.name: only_parameters.names[p.name] for p in parameters}
    scope = replace(scope, names=timing | scope.names).adding(own).quoting(only_parameters.words)
    draws = Draws(source, resolver, scope)
    lets, scope = resolver.lets(resolver.let_names(source, scope), scope.adding(draws.names))
    lets = [*draws.statements(scope), *lets]
    settings = {
        name: resolver.expression(source.get(name), _fixed(scope, f"`{name}`"))
        for name in SETTINGS
        if name != "action_bound" or source.get(name)
    }
    if not source.get("dt") and ("dt",) not in damaged:  # the schema lets that pass with `step`
        settings["dt"] = nodes.literal(1, source.get("step") or source)
    lowered = replace(lowered, shown=lowered.shown + draws.shown)
    keys = _Keys(source, resolver, scope, lowered, model.parameters + parameters, root, damaged)
    result = keys.task()
    _refuse_unused_controls(lowered, keys.running, result, source, damaged, resolver)
    timing_statements = _timing(source, settings, result, damaged, resolver)
    # A default sees only parameters, but a model inside the task may see the timing and its lets.
    first = () if shared else model.statements[: len(model.parameters)]
    rest = () if shared else model.statements[len(model.parameters) :]
    statements = resolver.ordered((*first, *declarations, *rest, *timing_statements, *lets), source)
    statements += tuple(keys.running.placeholders())
    statements += () if shared else (ir.Statement("model", model.result),)
    new_defaults, deprecated = _new_defaults(source, lowered, resolver), source.get("deprecated")
    return ir.Task(
        id=source.text_of("id"),
        description=source.text_of("description"),
        version_note=source.text_of("version_note"),
        references=tuple(node.text for node in source.entries("references")),
        deprecated=deprecated.to_json() if deprecated else False,
        model=model,
        parameters=parameters,
        new_defaults=new_defaults,
        settings=settings,
        pulses=keys.pulses.files,
        opening=_opening(source, new_defaults, model.parameters),
        statements=without_idle((*statements, *keys.statements), result),
        result=result,
        source=source,
        damaged=damaged,
    )


class _Keys:
    """The keys of a task that become arguments of `Task`."""

    def __init__(
        self,
        source: Node,
        resolver: Resolver,
        scope: Scope,
        model: LoweredModel,
        parameters: tuple[ir.Parameter, ...],
        root: Path,
        damaged: frozenset[Place],
    ) -> None:
        self.source, self.resolver, self.scope = source, resolver, scope
        self.controls, self.parameters = model.model.controls, {p.name: p for p in parameters}
        self.value = resolver.within(scope)
        self.damaged, of_the_target = damaged, _quantities_of_the_target(source, damaged)
        if not of_the_target:
            scope = scope.explaining(["fidelity"], "It comes with a `target`; this task has none.")
        self.running = Running(
            scope, model.model.source, source, bool(damaged | model.model.damaged)
        )
        self.scoring = Scoring(resolver, self.running, model, of_the_target)
        self.stages = Stages(resolver, self.running, model)
        self.policies = Policies(resolver, self.running, model, source, of_the_target)
        scope = _fixed(scope, "A pulse")
        self.pulses = Pulses(self.controls, resolver, scope.adding({"t": model.running["t"]}), root)
        self.statements: list[ir.Statement] = []  # that some keys need before the call

    def task(self) -> Expr:
        keys: dict[str, nodes.Lowering] = {
            "random": lambda _: nodes.named("given.random"),
            "initial_state": self.value,
            "target": self._target,
            "step": self.stages.lowered,
            "horizon": lambda _: nodes.variable("horizon"),
            "dt": lambda _: nodes.variable("dt"),
            "action_bound": lambda _: nodes.variable("action_bound"),
            "actions": self._actions,
            "observables": self._observables,
            "quantities": self.scoring.quantities,
            "reward": self.scoring.reward,
            "stop_when": self.scoring.of_a_step,
            "metric": name,
            "noise": lambda node: lower_noise(node, self.resolver, self.scope),
            "observation": self._observation,
            "reference_pulse": self.pulses.lowered,
            "reference_policy": self.policies.lowered,
            "checks": lambda node: nodes.entries(node, self._check),
        }
        first = [nodes.field("model", nodes.variable("model"), None, is_needed=True)]
        if not self.source.get("dt"):
            first.append(nodes.field("dt", nodes.variable("dt"), "dt"))
        required = ["horizon", "reward", *(["target"] if ("target",) in self.damaged else [])]
        return nodes.record("Task", self.source, keys, first, required)

    def _target(self, source: Node) -> Expr:
        kind, scope = next(kind for kind in TARGETS if source.get(kind)), self.scope
        options = {"subspace": self.value, "up_to": nodes.word}
        given = {key: options[key](source.value[key]) for key in options if source.get(key)}
        if of := source.get("of"):
            kept = nodes.call("space.only", self.value(of), source=of)
            self.statements.append(ir.Statement("kept", kept))
            given["of"] = nodes.variable("kept")
            if kind == "state" and scope.names["ket"].variable == "space.ket":
                scope = scope.adding({"ket": replace(scope.names["ket"], variable="kept.ket")})
        value = self.resolver.expression(source.get(kind), scope)
        fields = [nodes.field(key, each, None) for key, each in [(None, value), *given.items()]]
        return nodes.record(TARGETS[kind].__name__, source, {}, fields)

    def _actions(self, source: Node) -> Expr:
        self.resolver.are_controls(source, self.controls)
        value = self.resolver.within(_fixed(self.scope, "A control's limit or filter"))
        keys = dict.fromkeys(["min", "max", "values", "lowpass"], value) | {"unit": nodes.word}
        return self.resolver.by_name(source, lambda node: nodes.record("Action", node, keys))

    def _observables(self, source: Node) -> Expr:
        if isinstance(source.value, list):
            return nodes.listed(source, name)
        return self.resolver.observables(source, self.scope)

    def _observation(self, source: Node) -> Expr:
        value = self.resolver.within(_fixed(self.scope, "An observation's layout"))
        keys = {"mode": nodes.word, "shots": value, "history": value, "delay": value}
        pairs = [(key, keys[key](source.value[key])) for key in keys if source.get(key)]
        return nodes.mapping(source, pairs, allows_none=True)

    def _check(self, source: Node) -> tuple[Expr]:
        scope = self.scope.without_draws("A check holds means over the draws.")
        value = self.resolver.within(scope)

        def argument(text: str, node: Node) -> tuple[str, Expr]:
            known = self.parameters.get(normalised(text))
            kind, choices = (known.type, known.choices) if known else ("real", ())
            return normalised(text), self.resolver.parameter_value(kind, choices, node, scope)

        first = [nodes.field("name", nodes.word(source.value["name"]), "name")]
        if pairs := [argument(*each) for each in source.items("with")]:
            arguments = nodes.mapping(source.value["with"], pairs, allows_none=True)
            first.append(nodes.field("arguments", nodes.lazily(arguments), "with"))
        keys: dict[str, nodes.Lowering] = {
            "pulse": self.pulses.lowered,
            "policy": self.policies.lowered,
            "episodes": value,
            "noise": lambda node: nodes.literal(node.to_json(), node),
            "expect": lambda node: nodes.lazily(self.resolver.by_name(node, value, True)),
            "tolerance": value,
        }
        return (nodes.record("Check", source, keys, first),)


def _fixed(scope: Scope, what: str) -> Scope:
    return scope.without_draws(f"{what} is the same in every episode.")


def _quantities_of_the_target(task: Node, damaged: frozenset[Place]) -> list[str]:
    if not task.get("target"):
        return ["fidelity"] if ("target",) in damaged else []
    kind = next(kind for kind in TARGETS if task.value["target"].get(kind))
    names = list(TARGETS[kind].quantities)
    return names + [f"state_{name}" for name in names if kind == "gate"]


def _refuse_unused_controls(
    lowered: LoweredModel,
    running: Running,
    task: Expr,
    source: Node,
    damaged: frozenset[Place],
    resolver: Resolver,
) -> None:
    model, readers = lowered.model, ("hamiltonian", "dissipators", "step", "reward", "stop_when")
    fields = [f for f in (*model.result.children[1:], *task.children[1:]) if f.value.key in readers]
    is_missing = any(place[-1] in readers for place in damaged | model.damaged)
    if is_missing or any(field.is_broken for field in fields):
        return
    used = set().union(*(field.variables for field in fields))
    where = f" in {source.text_of('id')}" if model.name else ""
    for control, node in zip(model.controls, model.source.entries("controls"), strict=True):
        meanings = (lowered.running[control], running.value("previous", control))
        if used.isdisjoint(meaning.variable for meaning in meanings):
            advice = "Put it in the Hamiltonian or a stage, or remove it."
            resolver.refuse(node.at, f"The control `{control}` is never used{where}. {advice}")


def _only(scope: Scope, parameters: list[str]) -> Scope:
    names = LIBRARY | {name: scope.names[name] for name in parameters}
    hidden = [*(name for name in scope.names if name not in names), *SETTINGS, "duration"]
    return replace(scope, names=names).explaining(hidden, _ONLY_PARAMETERS)


def _new_defaults(source: Node, lowered: LoweredModel, resolver: Resolver) -> ir.Named:
    parameters, made = lowered.model.parameters, []
    names = [parameter.name for parameter in parameters]
    for text, node in source.items("with"):
        if (name := normalised(text)) not in names:
            hint = suggestion(name, names, "It has")
            resolver.refuse(node.key_at, f"The model has no parameter `{name}`. {hint}")
            continue
        own, visible = (
            parameters[names.index(name)],
            _only(lowered.scope, names[: names.index(name)]),
        )
        made.append((name, resolver.parameter_value(own.type, own.choices, node, visible)))
    return tuple(made)


def _opening(
    source: Node, new_defaults: ir.Named, parameters: tuple[ir.Parameter, ...]
) -> tuple[ir.Statement, ...]:
    later = {name: nodes.lazily(_from_given(value, parameters)) for name, value in new_defaults}
    value = nodes.construct(nodes.named("given.new_defaults"), source, **later)
    return (ir.Statement(None, value),) if later else ()


def _from_given(expr: Expr, parameters: tuple[ir.Parameter, ...]) -> Expr:
    """`expr` reading `parameters` from `given`, for where they are not variables yet."""
    bound = {part.value for part in expr.children if part.form == "for"}
    visible = tuple(parameter for parameter in parameters if parameter.variable not in bound)
    for parameter in visible:
        if (expr.form, expr.value) == ("name", parameter.variable):
            entry = nodes.entry_of("given", parameter.name)
            return replace(expr, form="index", value=None, children=entry.children)
    return replace(expr, children=tuple(_from_given(child, visible) for child in expr.children))


def _timing(
    source: Node,
    settings: dict[str, Expr],
    task: Expr,
    damaged: frozenset[Place],
    resolver: Resolver,
) -> list[ir.Statement]:
    made = [
        ir.Statement(key, nodes.call(f"given.{key}", value, source=source.get(key)), key)
        for key, value in settings.items()
    ]
    product = Expr("product", ("*",), (nodes.variable("horizon"), nodes.variable("dt")), source)
    made.append(ir.Statement("duration", product, "duration"))
    limits = [
        f for f in task.walk() if f.form == "field" and f.value.key in ("min", "max", "values")
    ]
    if "action_bound" in settings or not limits:
        return made
    if reader := next((f for f in limits if "action_bound" in f.variables), None):
        if ("action_bound",) not in damaged:
            message = "This limit reads `action_bound`, which the task does not set. Add that key."
            resolver.refuse(reader.children[0].at, message)
        return made
    # The largest magnitude among the controls' own limits.
    ends = []
    for field in limits:
        (value,) = field.children
        is_list = field.value.key == "values"
        ends += [nodes.call("min", value), nodes.call("max", value)] if is_list else [value]
    sizes = Expr("list", None, tuple(nodes.call("abs", end) for end in ends))
    largest = nodes.call("max", sizes, source=source)
    return [*made, ir.Statement("action_bound", largest, "action_bound", is_optional=True)]
