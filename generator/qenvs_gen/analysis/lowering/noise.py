"""Lowering a task's `noise`."""

from qenvs_gen.analysis.lowering import nodes
from qenvs_gen.analysis.lowering.common import Resolver
from qenvs_gen.analysis.scope import Meaning, Scope
from qenvs_gen.syntax.diagnostics import Diagnostic
from qenvs_gen.syntax.reading import Node
from qenvs_gen.syntax.tree import Expr

# By the keys of an entry, in the order of its arguments.
_DISTRIBUTIONS = {
    ("normal",): "Normal",
    ("uniform",): "Uniform",
    ("truncated_normal",): "TruncatedNormal",
    ("normal", "correlation_time"): "OrnsteinUhlenbeck",
    ("telegraph", "rate"): "Telegraph",
    ("spectrum", "band"): "SpectralNoise",
}


def lower_noise(source: Node, resolver: Resolver, scope: Scope) -> Expr:
    def group(node: Node) -> Expr:
        return resolver.by_name(node, lambda entry: _distribution(entry, resolver, scope))

    return nodes.lazily(nodes.record("Noise", source, {"parameters": group, "controls": group}))


def _distribution(source: Node, resolver: Resolver, scope: Scope) -> Expr:
    keys = next(keys for keys in _DISTRIBUTIONS if set(keys) == set(source.value))
    parts = [source.value[key] for key in keys]
    if keys == ("truncated_normal",):
        parts = [parts[0].value[key] for key in ("std", "low", "high")]
    density = [_density(parts.pop(0), resolver, scope)] if "spectrum" in keys else []
    values = map(resolver.within(_fixed(scope)), parts)
    return nodes.call(_DISTRIBUTIONS[keys], *density, *values, source=source)


def _density(source: Node, resolver: Resolver, scope: Scope) -> Expr:
    """A function of the frequency `f`. A spec's own `f` hides that, as it hides any new name."""
    written, own = resolver.parsed(source), scope.names.get("f")
    if own is None:
        variable = scope.local_variable("f")
        scope = scope.adding({"f": Meaning(variable, "number", varies=True)})
    else:
        variable = scope.new_variable("frequency")
        if "f" in written.variables:
            message = (
                f"`f` here is the one declared at {own.at}, not the frequency. Rename that one."
            )
            resolver.faults.append(Diagnostic(source.position_of(0), message, "warning"))
    return nodes.lazily(resolver.checker.value(written, _fixed(scope))[0], variable)


def _fixed(scope: Scope) -> Scope:
    return scope.without_draws("Noise has the same distribution in every episode.")
