"""Lowering what is left to chance: the draws under `random`, and a task's `noise`."""

from qenvs.support import limits
from qenvs_gen.analysis import ir
from qenvs_gen.analysis.lowering import nodes
from qenvs_gen.analysis.lowering.resolver import Resolver
from qenvs_gen.analysis.scope import Kind, Meaning, Scope
from qenvs_gen.syntax.reading import Node, normalised
from qenvs_gen.syntax.tree import BROKEN, Expr

# By its key, a form's class in `qenvs.language` and what it draws.
_FORMS: dict[str, tuple[str, Kind]] = {
    "between": ("Between", "number"),
    "normal": ("Gaussian", "number"),
    "choice": ("Choice", "number"),
    "haar_ket": ("HaarKet", "ket"),
    "haar_unitary": ("HaarUnitary", "operator"),
}
# By the keys of an entry of `noise`, in the order of its arguments.
_DISTRIBUTIONS = {
    ("normal",): "Normal",
    ("uniform",): "Uniform",
    ("truncated_normal",): "TruncatedNormal",
    ("normal", "correlation_time"): "OrnsteinUhlenbeck",
    ("telegraph", "rate"): "Telegraph",
    ("spectrum", "band"): "SpectralNoise",
}
_SAME_NOISE = "Noise has the same distribution in every episode."


def draws_and_lets(
    owner: Node, resolver: Resolver, scope: Scope
) -> tuple[list[ir.Statement], list[ir.Statement], Scope]:
    """A `let` may read a draw, and a form a `let`. So the names come first, and the forms last."""
    earlier = {draw for meaning in scope.names.values() for draw in meaning.draws}
    declared = {}
    for text, node in owner.items("random"):
        details = {"kind": _FORMS[node.kind(_FORMS)][1], "draws": (normalised(text),)}
        name, meaning = resolver.declare(text, node.key_at, scope, varies=True, **details)
        declared[name] = meaning.variable, node
        scope = scope.adding({name: meaning})
    lets, scope = resolver.lets(owner, scope)
    draws = []
    for name, (variable, node) in declared.items():
        if len(earlier) == limits.DRAWS:
            resolver.refuse(node.key_at, f"There are too many draws; the limit is {limits.DRAWS}.")
        is_allowed = len(earlier) < limits.DRAWS
        value = _draw(name, node, resolver, scope, earlier) if is_allowed else BROKEN
        draws.append(ir.Statement(variable, value, name, export=nodes.exported(name)))
        earlier.add(name)
    return draws, lets, scope


def is_shown(draw: Node) -> bool:
    shown = draw.get("shown")
    return bool(shown and shown.to_json())


def _draw(name: str, source: Node, resolver: Resolver, scope: Scope, earlier: set[str]) -> Expr:
    key = source.kind(_FORMS)
    if key == "haar_unitary":
        scope = scope.without_draws("A size is the same in every episode.")
    scope = scope.without_draws("A draw sees only the draws before it.", earlier)
    value, meaning = resolver.checked(source.get(key), scope)
    if key == "haar_ket" and meaning.kind not in ("list", "any"):
        value = Expr("list", None, (value,), source.get(key))
    fields = {key: value}
    if weights := source.get("weights"):
        fields["weights"] = resolver.expression(weights, scope)
    if is_shown(source):
        fields["shown"] = nodes.literal(True, source.get("shown"))
    form = nodes.construct(nodes.named(_FORMS[key][0]), source, **fields)
    return nodes.call("given.draw", nodes.literal(name), form, source=source.get(key))


def lower_noise(source: Node, resolver: Resolver, scope: Scope) -> Expr:
    def group(node: Node) -> Expr:
        return nodes.by_name(node, lambda entry: _distribution(entry, resolver, scope))

    return nodes.lazily(nodes.record("Noise", source, {"parameters": group, "controls": group}))


def _distribution(source: Node, resolver: Resolver, scope: Scope) -> Expr:
    keys = next(keys for keys in _DISTRIBUTIONS if set(keys) == set(source.value))
    parts = [source.value[key] for key in keys]
    if keys == ("truncated_normal",):
        parts = [parts[0].value[key] for key in ("std", "low", "high")]
    density = [_density(parts.pop(0), resolver, scope)] if "spectrum" in keys else []
    values = map(resolver.within(scope.without_draws(_SAME_NOISE)), parts)
    return nodes.call(_DISTRIBUTIONS[keys], *density, *values, source=source)


def _density(source: Node, resolver: Resolver, scope: Scope) -> Expr:
    """A function of the frequency `f`. A spec's own `f` hides that, as it hides any new name."""
    own = scope.names.get("f")
    if own is None:
        variable = scope.local_variable("f")
        scope = scope.adding({"f": Meaning(variable, "number", varies=True)})
    else:
        variable = scope.new_variable("frequency")
    if own and "f" in resolver.parsed(source).variables:
        message = f"`f` here is the one declared at {own.at}, not the frequency. Rename that one."
        resolver.warn(source.position_of(0), message)
    return nodes.lazily(resolver.expression(source, scope.without_draws(_SAME_NOISE)), variable)
