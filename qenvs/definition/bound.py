"""A definition together with its arguments, which can be built again at other values."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Generic, TypeVar

from qenvs.definition.parameters import Parameters, as_keywords
from qenvs.expressions.deferred import Deferred

Built = TypeVar("Built")


class BoundDefinition(Generic[Built]):
    """`built` is `define` at `arguments`. It compares by identity, and pickles unbuilt.

    Arguments named in `spare` go to the definition if it declares them, and else to `unclaimed`.
    """

    def __init__(
        self,
        owner: str,
        define: Callable[[Parameters], Built],
        arguments: Mapping[str, Any],
        also_known: Sequence[str] = (),
        spare: Sequence[str] = (),
    ) -> None:
        self.owner, self.define, self.arguments = owner, define, dict(arguments)
        self.keywords = dict(arguments)  # `make` puts all of its own here
        self.parameters = Parameters(arguments)
        self.built = self._build(self.parameters)
        left = [name for name in spare if name in arguments and name not in self.parameters.values]
        self.unclaimed = {name: self.arguments.pop(name) for name in left}
        for name in left:
            del self.parameters.arguments[name]
        self.parameters.refuse_unknown(owner, [*also_known, *spare])

    def at(self, /, **changes: Any) -> Built:
        """Built with `changes`; every other parameter, and the timing, keeps its value."""
        return self.with_conditions(**changes)[0]

    def with_conditions(self, /, **changes: Any) -> tuple[Built, list[tuple[Deferred, str]]]:
        """The same, and what its limits and requirements ask of the deferred `changes`."""
        parameters = Parameters(self.parameters.values | changes)
        return self._build(parameters), parameters.pending

    def _build(self, parameters: Parameters) -> Built:
        try:
            return self.define(parameters)
        except (ArithmeticError, AttributeError, IndexError) as error:
            given = as_keywords(parameters.arguments)
            raise ValueError(f"{self.owner} is not defined for {given}: {error}") from error

    def __reduce__(self) -> tuple[Any, ...]:
        return BoundDefinition, (self.owner, self.define, self.arguments)

    def __repr__(self) -> str:
        return f"{self.owner}({as_keywords(self.parameters.values)})"
