"""The names of `qenvs.language`, on normal forms. One that is not listed here stays opaque."""

import functools
from dataclasses import replace
from types import SimpleNamespace
from typing import Any

from qenvs.expressions.functions import FUNCTIONS
from qenvs.expressions.spans import EVERYTHING
from qenvs_gen.versions.prover.arrays import ArrayForm, entrywise, has_array
from qenvs_gen.versions.prover.complex_typed import causes_of, typed
from qenvs_gen.versions.prover.forms import ONE, ZERO, Form, Support, Unprovable, product, total
from qenvs_gen.versions.prover.numbers import PI, symbol
from qenvs_gen.versions.prover.operators import Operators
from qenvs_gen.versions.prover.values import (
    Construct,
    Range,
    Repeated,
    SpaceForm,
    SystemForm,
    are_numbers,
    construct,
    is_listed,
    opaque,
)

_KEEP_THE_TYPE = {"sum", "prod", "dag", "plus_hc"}
_KEEP_THE_TYPE |= {name for name, row in FUNCTIONS.items() if row.of_rectangle and not row.is_real}
LISTED_CONTROLS = 256  # a family up to this count equals its channels, written one by one


class Library:
    def __init__(self, operators: Operators, controls: tuple[str, ...]) -> None:
        self.operators, self.numbers = operators, operators.numbers
        self.controls, self._counts = controls, dict[str, Form]()  # of the families so far
        self.systems: dict[str, SystemForm] = {}
        self._known: dict[str, Any] = {
            "pi": PI,
            "gates": operators.gate,
            "Space": SimpleNamespace(of=self._space),
            "time": lambda: symbol("time", "t"),
            "measured": lambda name: symbol("measured", name),
            "measured_before": lambda name: symbol("before", name),
            "outcome": lambda name: symbol("outcome", name),
            "step_index": lambda: symbol("step", "step_index"),
            "purity": functools.partial(_of_systems, "purity"),
            "entropy": functools.partial(_of_systems, "entropy"),
            "control": self._control,
            "previous": lambda name: symbol("previous", self._place(name)),
            "earlier": _earlier,
            "array": ArrayForm.of,
            "linspace": self._linspace,
            "range": lambda a, b=None, stride=ONE: Range(a if b else ZERO, b or a, stride),
            "sum": self._sum,
            "prod": self._product,
            "min": functools.partial(self._extreme, "min"),
            "max": functools.partial(self._extreme, "max"),
            "dag": operators.dag,
            "plus_hc": lambda value: value + operators.dag(value),
            "dm": operators.density,
            "unit": operators.unit,
            "tensor": operators.tensor,
            "stabilized": self._stabilized,
            "matrix": self._matrix,
            "diag": self._diagonal,
        }

    def __getitem__(self, name: str) -> Any:
        unlisted = functools.partial(construct if name[0].isupper() else self._function, name)
        found = self._known.get(name, unlisted)
        if name in _KEEP_THE_TYPE:
            return lambda *arguments: typed(found(*arguments), name, *arguments)
        return found

    def _place(self, control: str) -> Form:
        """A control goes by its place in the action, so it may be renamed."""
        before = self.controls[: self.controls.index(control)]
        return total(self._counts.get(name, ONE) for name in before)

    def _control(self, name: str, count: Form | None = None) -> Form | ArrayForm:
        first = self._place(name)
        if count is None:
            return symbol("control", first)
        self._counts[name] = count
        if count.rational in range(1, LISTED_CONTROLS + 1):
            places = range(int(count.rational or 0))
            return ArrayForm.of(tuple(symbol("control", first + k) for k in places))
        return ArrayForm(count, symbol("control", ("from", first)))

    def _linspace(self, first: Form, last: Form, count: Form) -> ArrayForm:
        self.numbers.defined("length", count)
        return ArrayForm(count, opaque("linspace", first, last, count, is_number=True))

    def _function(self, name: str, *arguments: Any) -> Form | ArrayForm:
        numbers, row = self.numbers, FUNCTIONS.get(name)
        if row and has_array(arguments):
            return entrywise(numbers, name, functools.partial(self._function, name), *arguments)  # type: ignore[arg-type]
        if row and are_numbers(arguments):
            if not row.of_rectangle:
                arguments = tuple(map(numbers.ordered, arguments))
            elif name not in numbers.identities:
                arguments = tuple(numbers.beside_cuts(each, row.domain) for each in arguments)
            takes_them = row.of_rectangle or all(map(numbers.is_real, arguments))
            if takes_them and name in numbers.identities:
                return numbers.identities[name](*arguments)
            if not takes_them or row.domain != EVERYTHING or row.breaks == "poles":
                numbers.defined(name, *arguments)
            return opaque(name, *arguments, is_number=True)
        if name != "expm":
            numbers.defined(name, *arguments)
        return opaque(name, *arguments, is_number=name == "eigenvalue")

    def _space(self, /, **shapes: Construct) -> SpaceForm:
        for place, (name, shape) in enumerate(shapes.items()):
            size, count = dict(shape.fields)[0], dict(shape.fields).get("count")
            levels, is_spin = size if isinstance(size, tuple) else (), shape.name == "Spin"
            size = Form.of(len(levels)) if levels else size * 2 + 1 if is_spin else size
            for whole in (size, count or ONE):
                self.numbers.assume(whole - 1)
            self.systems[name] = SystemForm(Support(place), size, is_spin, levels, count)
        return SpaceForm(tuple(self.systems.values()))

    def _sum(self, values: Any, start: Form = ZERO) -> Form:
        values = getattr(values, "listed", ()) or values
        if isinstance(values, Range | ArrayForm):
            return start + opaque("sum of", values, is_number=True)
        runs = list(map(Repeated.of, values))
        if not all(isinstance(each, Form) for each in (start, *(run.value for run in runs))):
            raise Unprovable("it adds up lists")
        return total([start, *map(self.operators.summed, runs)])

    def _product(self, values: Any) -> Form:
        if _holds_array(values):
            raise Unprovable("it multiplies a list of arrays")
        if is_listed(values := getattr(values, "listed", ()) or values):
            return product(values)
        is_number = isinstance(values, Range | ArrayForm) or are_numbers(values)
        return opaque("prod", values, is_number=is_number)

    def _extreme(self, name: str, *values: Any) -> Any:
        entries = values[0] if len(values) == 1 else values
        entries = getattr(entries, "listed", ()) or entries
        if _holds_array(entries):
            return entrywise(self.numbers, name, lambda *row: self._extreme(name, row), *entries)
        if is_listed(entries) and entries and are_numbers(entries):
            return self.numbers.extreme(name, list(entries))
        self.numbers.defined(name, entries, *causes_of(entries))
        return opaque(f"{name} of", entries, is_number=True)

    def _stabilized(self, products: Any) -> Form:
        """Their order counts for nothing."""
        products = tuple(sorted(products, key=hash)) if isinstance(products, tuple) else products
        self.numbers.defined("stabilized", products)
        return opaque("stabilized", products)

    def _matrix(self, rows: Any) -> Form:
        if is_listed(rows) and all(map(is_listed, rows)):
            return self.operators.matrix(rows)
        return opaque("matrix", rows)

    def _diagonal(self, entries: Any) -> Form:
        if not is_listed(entries):
            return opaque("diag", entries)
        places = range(len(entries))
        return self._matrix(tuple(tuple(entries[i] * int(i == j) for j in places) for i in places))


def _holds_array(values: Any) -> bool:
    return isinstance(values, tuple) and has_array([Repeated.of(each).value for each in values])


def _earlier(now: Form | ArrayForm) -> Form | ArrayForm:
    if isinstance(now, Form):
        role, name = next(now.atoms).parts
        return symbol("previous" if role == "control" else "former", name)
    if now.listed:
        return ArrayForm.of(tuple(map(_earlier, now.listed)))
    return replace(now, entry=_earlier(now.entry))  # type: ignore[arg-type]


def _of_systems(name: str, *systems: SystemForm) -> Form:
    return opaque(name, *sorted(set(systems), key=hash), is_number=True)
