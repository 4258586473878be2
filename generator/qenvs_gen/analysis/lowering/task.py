"""Lowering a task."""

from dataclasses import replace
from pathlib import Path

from qenvs.definition.claims import Place
from qenvs.definition.parameters import SETTINGS
from qenvs.definition.targets import TARGETS
from qenvs.definition.unravelling import wrong_mode
from qenvs.support.suggest import suggestion
from qenvs_gen.analysis import ir
from qenvs_gen.analysis.lowering import nodes
from qenvs_gen.analysis.lowering.context import TaskContext
from qenvs_gen.analysis.lowering.draws_and_noise import draws_and_lets, lower_noise
from qenvs_gen.analysis.lowering.model import LoweredModel, lower_model
from qenvs_gen.analysis.lowering.references import lower_check, lower_policy, lower_pulse
from qenvs_gen.analysis.lowering.resolver import Resolver
from qenvs_gen.analysis.lowering.running import control_entries, explaining_them
from qenvs_gen.analysis.lowering.scoring import Scoring
from qenvs_gen.analysis.lowering.step import lower_step
from qenvs_gen.analysis.scope import LIBRARY, Meaning, Scope
from qenvs_gen.syntax.reading import Node, normalised
from qenvs_gen.syntax.tree import Expr

READ_A_STEP = ("step", "reward", "stop_when")  # the keys that see its controls and outcomes
READ_INFO = ("quantities", "reward", "stop_when", "metric")  # those that name entries of `info`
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
    lowered = shared or lower_model(source.value["model"], resolver, inner, timing, source)
    model, scope = lowered.model, replace(lowered.scope, taken=set(lowered.scope.taken))
    # A task may reuse the name of a model's `let`, but not of a parameter, control or system.
    free = {normalised(head.partition("(")[0]) for head, _ in model.source.items("let")}
    visible = (scope.names | lowered.running | lowered.variables).items()
    resolver.declared = {
        n: m.at for n, m in visible if m.at and n not in {*free, "ket", "duration"}
    }
    only_parameters = _only(scope, [p.name for p in model.parameters])
    only_parameters = only_parameters.explaining(source.names("random"), _ONLY_PARAMETERS)
    parameters, declarations, only_parameters = resolver.parameters(source, only_parameters)
    own = {p.name: only_parameters.names[p.name] for p in parameters}
    scope = replace(scope, names=timing | scope.names).adding(own).quoting(only_parameters.words)
    draws, lets, scope = draws_and_lets(source, resolver, explaining_them(source, scope))
    settings = {
        name: resolver.expression(source.get(name), _fixed(scope, f"`{name}`"))
        for name in SETTINGS
        if name != "action_bound" or source.get(name)
    }
    if not source.get("dt") and ("dt",) not in damaged:  # the schema lets that pass with `step`
        settings["dt"] = nodes.literal(1, source.get("step") or source)
    task = TaskContext(source, lowered, resolver, scope, damaged, root)
    result = _task(task, scope, model.parameters + parameters)
    _refuse_unused_controls(task, result)
    timed = _timing(task, settings, result)
    # A default sees only parameters, but a model inside the task may see the timing and its lets.
    first = () if shared else model.statements[: len(model.parameters)]
    rest = () if shared else model.statements[len(model.parameters) :]
    statements = resolver.ordered((*first, *declarations, *rest, *timed, *draws, *lets), source)
    statements += tuple(task.placeholders())
    statements += () if shared else (ir.Statement("model", model.result),)
    if of := source.find(["target"]).get("of"):
        kept = nodes.call("space.only", resolver.expression(of, scope), source=of)
        statements += (ir.Statement("kept", kept),)
    new_defaults, deprecated = _new_defaults(source, lowered, resolver), source.get("deprecated")
    return ir.Task(
        id=source.text_of("id"),
        references=tuple(node.text for node in source.entries("references")),
        deprecated=deprecated.to_json() if deprecated else False,
        model=model,
        parameters=parameters,
        controls=tuple(task.own_controls),
        new_defaults=new_defaults,
        settings=settings,
        pulses=task.pulse_files,
        opening=_opening(source, new_defaults, model.parameters),
        statements=ir.without_idle(statements, result),
        result=result,
        source=source,
        damaged=damaged,
    )


def _task(task: TaskContext, scope: Scope, parameters: tuple[ir.Parameter, ...]) -> Expr:
    """The call of `Task`, with an argument for each key in the table."""
    resolver, scoring = task.resolver, Scoring(task)

    def observables(source: Node) -> Expr:
        if isinstance(source.value, list):
            return nodes.listed(source, nodes.name)
        return resolver.observables(source, scope)

    def checks(source: Node) -> Expr:
        made = (
            Expr("entry", None, (lower_check(node, task, scope, parameters),), node)
            for node in source.value
        )
        return Expr("entries", None, tuple(made), source)

    def trajectories(source: Node) -> Expr:
        mode = task.source.find(["observation"]).get("mode")
        if source.to_json() is True and (fault := wrong_mode(mode.text if mode else "state")):
            resolver.refuse((mode or source).at, fault)
        return nodes.literal(source.to_json() is True, source)

    keys: dict[str, nodes.Lowering] = {
        "random": lambda _: nodes.named("given.random"),
        "variables": lambda _: nodes.named("given.variables"),
        "initial_state": resolver.within(scope),
        "target": lambda node: _target(node, resolver, scope),
        "step": lambda node: lower_step(node, task),
        "horizon": lambda _: nodes.variable("horizon"),
        "dt": lambda _: nodes.variable("dt"),
        "action_bound": lambda _: nodes.variable("action_bound"),
        "actions": lambda node: _actions(node, resolver, scope, task.controls),
        "observables": observables,
        "quantities": scoring.quantities,
        "reward": scoring.reward,
        "stop_when": scoring.of_a_step,
        "metric": nodes.name,
        "noise": lambda node: lower_noise(node, resolver, scope),
        "observation": lambda node: _observation(node, resolver, scope),
        "reference_pulse": lambda node: lower_pulse(node, task),
        "reference_policy": lambda node: lower_policy(node, task),
        "checks": checks,
        "trajectories": trajectories,
    }
    first = [nodes.field("model", nodes.variable("model"), None, is_needed=True)]
    if task.own_controls:
        first.append(task.controls_field)
    if not task.source.get("dt"):
        first.append(nodes.field("dt", nodes.variable("dt"), "dt"))
    required = ["horizon", "reward", *(["target"] if ("target",) in task.damaged else [])]
    return nodes.record("Task", task.source, keys, first, required)


def _target(source: Node, resolver: Resolver, scope: Scope) -> Expr:
    """The variable `kept` holds the systems under `of`."""
    kind = source.kind(TARGETS)
    options: dict[str, nodes.Lowering] = {"subspace": resolver.within(scope), "up_to": nodes.word}
    options["of"] = lambda _: nodes.variable("kept")
    given = {key: options[key](source.value[key]) for key in options if source.get(key)}
    if "of" in given and kind == "state" and scope.names["ket"].variable == "space.ket":
        scope = scope.adding({"ket": replace(scope.names["ket"], variable="kept.ket")})
    value = resolver.expression(source.get(kind), scope)
    fields = [nodes.field(key, each, None) for key, each in [(None, value), *given.items()]]
    return nodes.record(TARGETS[kind].__name__, source, {}, fields)


def _actions(source: Node, resolver: Resolver, scope: Scope, controls: dict[str, Meaning]) -> Expr:
    resolver.are_controls(source, controls)
    value = resolver.within(_fixed(scope, "A control's limit or filter"))
    keys = dict.fromkeys(["min", "max", "values", "lowpass"], value) | {"unit": nodes.word}
    return nodes.by_name(source, lambda node: nodes.record("Action", node, keys))


def _observation(source: Node, resolver: Resolver, scope: Scope) -> Expr:
    value = resolver.within(_fixed(scope, "An observation's layout"))
    keys = {"mode": nodes.word, "shots": value, "history": value, "delay": value}
    pairs = [(key, keys[key](source.value[key])) for key in keys if source.get(key)]
    return nodes.mapping(source, pairs, allows_none=True)


def _fixed(scope: Scope, what: str) -> Scope:
    return scope.without_draws(f"{what} is the same in every episode.")


def _refuse_unused_controls(task: TaskContext, call: Expr) -> None:
    model, readers = task.model, ("hamiltonian", "dissipators", *READ_A_STEP)
    fields = [f for f in (*model.result.children[1:], *call.children[1:]) if f.value.key in readers]
    is_missing = any(place[-1] in readers for place in task.damaged | model.damaged)
    is_declared_twice = not task.own_controls.keys().isdisjoint(model.controls)
    if is_missing or is_declared_twice or any(field.is_broken for field in fields):
        return
    used = set().union(*(field.variables for field in fields))
    where = f" in {task.source.text_of('id')}" if model.name else ""
    for node, _ in (*control_entries(model.source), *control_entries(task.source)):
        control = node.name
        meanings = (task.running[control], task.previous[f"previous.{control}"])
        if used.isdisjoint(meaning.variable for meaning in meanings):
            advice = "Put it in the Hamiltonian or a stage, or remove it."
            if control in task.own_controls:
                advice = "Put it in a stage or the reward, or remove it."
            task.resolver.refuse(node.at, f"The control `{control}` is never used{where}. {advice}")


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
        place = names.index(name)
        own, visible = parameters[place], _only(lowered.scope, names[:place])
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


def _timing(task: TaskContext, settings: dict[str, Expr], call: Expr) -> list[ir.Statement]:
    source = task.source
    made = [
        ir.Statement(key, nodes.call(f"given.{key}", value, source=source.get(key)), key)
        for key, value in settings.items()
    ]
    product = Expr("product", ("*",), (nodes.variable("horizon"), nodes.variable("dt")), source)
    made.append(ir.Statement("duration", product, "duration"))
    fields = (part for part in call.walk() if part.form == "field")
    limits = [field for field in fields if field.value.key in ("min", "max", "values")]
    if "action_bound" in settings or not limits:
        return made
    if reader := next((f for f in limits if "action_bound" in f.variables), None):
        if ("action_bound",) not in task.damaged:
            message = "This limit reads `action_bound`, which the task does not set. Add that key."
            task.resolver.refuse(reader.children[0].at, message)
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
