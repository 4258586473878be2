"""Resolving a pulse: expressions in `t`, or a Pulse file beside the spec."""

from pathlib import Path

from qenvs.pulses import Pulse
from qenvs.support.suggest import suggestion
from qenvs_gen.analysis import ir
from qenvs_gen.analysis.lowering.common import Resolver, normalised
from qenvs_gen.analysis.scope import Scope
from qenvs_gen.syntax import limits
from qenvs_gen.syntax.diagnostics import Diagnostic
from qenvs_gen.syntax.reading import Node
from qenvs_gen.syntax.tree import BROKEN


def resolve_pulse(
    source: Node, controls: tuple[str, ...], resolver: Resolver, scope: Scope, root: Path
) -> ir.Pulse:
    file = source.get("file")
    if file and "file" not in controls and len(source.value) == 1:
        try:
            path = source.at.path.parent / file.text
            pulse = _opened(path, root)
            samples = tuple(map(tuple, pulse.to_actions(controls).tolist()))
        except (OSError, ValueError) as error:
            reason = error.strerror if isinstance(error, OSError) else error
            resolver.refuse(file.at, f"The pulse file {file.text} cannot be used: {reason}")
            return ir.Pulse((("file", BROKEN),))
        if note := pulse.placement(controls):
            resolver.faults.append(Diagnostic(file.at, note, "warning"))
        return ir.Pulse(samples=samples, dt=pulse.dt_ns, file=path.resolve())
    for text, node in source.value.items():
        if normalised(text) not in controls:
            hint = suggestion(text, controls, "The controls are")
            resolver.refuse(node.key_at, f"There is no control `{text}`. {hint}")
            return ir.Pulse(((text, BROKEN),))
    return ir.Pulse(resolver.named(source.value.items(), scope))


def _opened(path: Path, root: Path) -> Pulse:
    if not path.resolve().is_relative_to(root.resolve()):
        raise ValueError("it lies outside the specs folder. Put it beside the spec.")
    if path.stat().st_size > limits.PULSE_BYTES or not path.is_file():
        raise ValueError(f"it is not a file within the limit of {limits.PULSE_BYTES:,} bytes.")
    return Pulse.from_json(path)
