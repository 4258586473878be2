"""Which names an expression can see, and what each stands for."""

from __future__ import annotations

import keyword
import math
import re
from collections.abc import Container, Iterable
from dataclasses import dataclass, field, replace
from typing import Literal

from qenvs import language
from qenvs.expressions.functions import FUNCTIONS
from qenvs.support.suggest import suggestion
from qenvs_gen.syntax.diagnostics import Position

Kind = Literal["number", "text", "list", "operator", "ket", "function", "gates", "any"]
SystemKind = Literal["levels", "spin", "levels array", "spin array"]


@dataclass(frozen=True)
class Meaning:
    variable: str  # in the generated code
    kind: Kind | SystemKind = "any"
    varies: bool = False
    arity: tuple[int, float] = (0, math.inf)
    result: Kind | SystemKind = "any"  # of a function
    is_library: bool = False
    at: Position | None = None
    is_real_parameter: bool = False
    is_family: bool = False  # of controls
    is_shown: bool = False  # of a variable
    draws: tuple[str, ...] = ()  # those of `random` that it is, or reads as a `let`


def _functions(names: str, least: int, most: float, result: Kind) -> dict[str, Meaning]:
    return {n: Meaning(n, "function", False, (least, most), result, True) for n in names.split()}


LIBRARY = {
    "pi": Meaning("pi", "number", is_library=True),
    "π": Meaning("pi", "number", is_library=True),
    "gates": Meaning("gates", "gates", is_library=True),
    **{
        name: Meaning(name, "function", False, (row.arity, row.arity), "number", True)
        for name, row in FUNCTIONS.items()
    },
    **_functions("min max", 1, math.inf, "number"),
    **_functions("sum", 1, 2, "any"),
    **_functions("prod dag plus_hc expm unit array", 1, 1, "any"),
    **_functions("linspace", 3, 3, "any"),
    **_functions("range", 1, 3, "list"),
    **_functions("matrix diag dm", 1, 1, "operator"),
    **_functions("kron", 1, math.inf, "operator"),
    **_functions("tensor", 1, math.inf, "any"),
    **_functions("gibbs", 2, 2, "operator"),
    **_functions("eigenstate dressed", 2, 2, "ket"),
    **_functions("stabilized", 1, 1, "ket"),
    **_functions("eigenvalue", 2, 2, "number"),
}
OF_OPERATORS_TOO = [name for name, row in FUNCTIONS.items() if row.takes_operators]
OF_SYSTEMS = {  # they read the state, so only a quantity sees them
    name: replace(meaning, varies=True)
    for name, meaning in _functions("purity entropy", 1, math.inf, "number").items()
}
_ONLY_IN_PLACES = {
    **dict.fromkeys(OF_SYSTEMS, "Call it under `quantities`, and use that quantity's name."),
    "step_index": "Stages, policies, `stop_when` and a reward's `step` and `final` see it.",
}
# Variables that the templates use themselves.
_TEMPLATE_NAMES = "given space kept model hamiltonian define shared_model Arguments __debug__"
_RESERVED = {*language.__all__, *keyword.kwlist, *_TEMPLATE_NAMES.split()}
_FROM_OTHER_TOOLS = [
    (r"sigma_?[xyzpm]|s[xyz]|σ_?[xyz]", "Operators belong to a system: q.x, q.y, q.z, q.a."),
    (r"destroy|create|num|adag", "Operators belong to a system: q.a, q.adag, q.n."),
    (r"basis|fock", "Write a basis state as ket(0)."),
    (r"qeye|eye|identity", "A number stands for that multiple of the identity."),
    (r"np|jnp|math|dq|qt", "Functions need no prefix: sqrt(2), pi."),
    (r"(?i)nan|inf|infinity", "A number must be finite."),
    (r"i|j", "The imaginary unit is 1j."),
    (r"e", "Write e^x as exp(x)."),
    (r"ln", "The natural logarithm is log."),
    (r"hbar|ħ", "hbar is 1."),
    (r"true|false", "Inside an expression write True or False."),
]


def family_member(name: str, families: Iterable[str]) -> tuple[str, int] | None:
    for family in sorted(families, key=len, reverse=True):
        if found := re.fullmatch(rf"{re.escape(family)}(0|[1-9][0-9]{{0,8}})", name):
            return family, int(found[1])
    return None


@dataclass(frozen=True)
class Scope:
    names: dict[str, Meaning] = field(default_factory=lambda: dict(LIBRARY))
    elsewhere: dict[str, str] = field(default_factory=dict)  # why a name can't be seen from here
    taken: set[str] = field(default_factory=lambda: set(_RESERVED))  # shared by one module's scopes
    words: frozenset[str] = frozenset()  # names of levels, and choices

    def adding(self, names: dict[str, Meaning]) -> Scope:
        return replace(self, names=self.names | names)

    def explaining(self, names: Iterable[str], reason: str) -> Scope:
        return replace(self, elsewhere=self.elsewhere | dict.fromkeys(names, reason))

    def without_draws(self, reason: str, but: Container[str] = ()) -> Scope:
        """Less the draws, and the `let`s that read them."""
        names, elsewhere = dict(self.names), dict(self.elsewhere)
        for name, meaning in self.names.items():
            if draw := next((draw for draw in meaning.draws if draw not in but), None):
                what = "It is" if draw == name else f"It reads `{draw}`, which is"
                elsewhere[name] = f"{what} drawn at each reset. {reason}"
                del names[name]
        return replace(self, names=names, elsewhere=elsewhere)

    def draws_read(self, variables: Container[str]) -> tuple[str, ...]:
        read = (m.draws for m in self.names.values() if m.draws and m.variable in variables)
        return tuple(dict.fromkeys(draw for draws in read for draw in draws))

    def member(self, name: str) -> tuple[str, int] | None:
        """The family of controls that could have this channel, and its place there."""
        families = [known for known, meaning in self.names.items() if meaning.is_family]
        return family_member(name, families)

    def quoting(self, words: Iterable[str]) -> Scope:
        return replace(self, words=self.words.union(words))

    def new_variable(self, name: str) -> str:
        """A variable that nothing else in the module has, as near to `name` as can be."""
        variable = self._plain(name)
        while variable in self.taken:
            variable += "_"
        self.taken.add(variable)
        return variable

    def local_variable(self, name: str) -> str:
        """For an argument or a loop: it may hide only what the spec's name hides."""
        others = {meaning.variable for known, meaning in self.names.items() if known != name}
        variable = self._plain(name)
        while variable in _RESERVED or variable in others:
            variable += "_"
        return variable

    def why_unknown(self, name: str) -> str:
        if reason := self.elsewhere.get(name) or _ONLY_IN_PLACES.get(name):
            return f"`{name}` cannot be used here. {reason}"
        if name in self.words:
            return f"Unknown name `{name}`. A level's name or a choice goes in quotes: '{name}'."
        hints = (hint for pattern, hint in _FROM_OTHER_TOOLS if re.fullmatch(pattern, name))
        hint = next(hints, None) or suggestion(name, self.names)
        if hint.startswith("Known"):
            hint = "Declare it under `parameters` or `let`."
        return f"Unknown name `{name}`. {hint}"

    @staticmethod
    def _plain(name: str) -> str:
        # Inside a class Python mangles names that start with two underscores.
        return f"v{name}" if name.startswith("__") else name
