"""Lowering a pulse: expressions in `t`, or a Pulse file beside the spec."""

from pathlib import Path

from qenvs.pulses.stored import StoredPulse, opened
from qenvs_gen.analysis import ir
from qenvs_gen.analysis.lowering import nodes
from qenvs_gen.analysis.lowering.common import Resolver
from qenvs_gen.analysis.scope import Scope
from qenvs_gen.syntax import limits
from qenvs_gen.syntax.diagnostics import Diagnostic, Position
from qenvs_gen.syntax.reading import Node
from qenvs_gen.syntax.tree import BROKEN, Expr


class Pulses:
    """Files may be read under `root` alone. `files` lists those that were."""

    def __init__(
        self, controls: tuple[str, ...], resolver: Resolver, scope: Scope, root: Path
    ) -> None:
        self.controls, self.resolver, self.scope, self.root = controls, resolver, scope, root
        self.files: dict[Position, ir.PulseFile] = {}

    def lowered(self, source: Node) -> Expr:
        resolver, file = self.resolver, source.get("file")
        if file and "file" not in self.controls and len(source.value) == 1:
            return self._stored(source, file)
        if not resolver.are_controls(source, self.controls):
            return BROKEN
        return nodes.lazily(resolver.by_name(source, resolver.within(self.scope), True))

    def _stored(self, source: Node, file: Node) -> Expr:
        try:
            path = source.at.path.parent / file.text
            stored = _opened(path, self.root)
            rows = stored.pulse.to_actions(self.controls).tolist()
        except (OSError, ValueError) as error:
            reason = error.strerror if isinstance(error, OSError) else error
            self.resolver.refuse(file.at, f"The pulse file {file.text} cannot be used: {reason}")
            return BROKEN
        if note := stored.pulse.placement(self.controls):
            self.resolver.faults.append(Diagnostic(file.at, note, "warning"))
        self.files[source.at] = ir.PulseFile(path.resolve(), stored)
        return nodes.lazily(nodes.literal(tuple(map(tuple, rows)), source))


def _opened(path: Path, root: Path) -> StoredPulse:
    if not path.resolve().is_relative_to(root.resolve()):
        raise ValueError("it lies outside the specs folder. Put it beside the spec.")
    if path.stat().st_size > limits.PULSE_BYTES or not path.is_file():
        raise ValueError(f"it is not a file within the limit of {limits.PULSE_BYTES:,} bytes.")
    return opened(path)
