"""Every row of the table of functions, against the standard library."""

import cmath
import math

import jax
import numpy as np
import pytest

import qenvs
from qenvs import language
from qenvs.expressions.deferred import Symbol, apply, symbol
from qenvs.expressions.evaluation import NUMPY, evaluate
from qenvs.expressions.functions import FUNCTIONS
from qenvs.expressions.intervals import enclosures
from qenvs.numerics.backend import JAX
from tests.language.specimens import KEY, assert_close, qubit

X, Y = Symbol("control", "x"), Symbol("control", "y")
# What `math` and `cmath` do not have under the row's name.
OTHERS = {"abs": abs, "sign": lambda x: math.copysign(1, x), "conj": lambda z: z.real - 1j * z.imag}
CASES = [(name, math) for name in FUNCTIONS]
CASES += [(name, cmath) for name, row in FUNCTIONS.items() if row.of_rectangle]


@pytest.mark.parametrize(("name", "library"), CASES, ids=lambda v: getattr(v, "__name__", v))
def test_a_row_has_the_right_values_and_its_bounds_hold_them(name, library):
    row, function, random = FUNCTIONS[name], getattr(language, name), np.random.default_rng(0)
    reference = OTHERS.get(name) or getattr(library, name)
    low, high = np.clip(row.domain, -5, 5) if library is math else (-5, 5)
    starts = random.uniform(low, high, (2, 60))
    ends = starts + (high - starts) * 10 ** random.uniform(-4, 0, starts.shape)
    x, y = starts[:, None] + (ends - starts)[:, None] * random.random((2, 20, 60))

    def at(f, x, y):
        return f(x + 1j * y) if library is cmath else f(*(x, y)[: row.arity])

    def everywhere(f):
        return np.vectorize(lambda x, y: complex(at(f, float(x), float(y))))(x, y)

    expected, value = everywhere(reference), at(function, symbol(X), symbol(Y))
    on_backends = [evaluate([value], {X: x, Y: y}, backend)[0] for backend in (NUMPY, JAX)]
    for found in (everywhere(function), *on_backends):
        np.testing.assert_allclose(found, expected, rtol=1e-11)
    assert value.is_complex == bool(expected.imag.any())

    box = enclosures([value], {X: (starts[0], ends[0]), Y: (starts[1], ends[1])})[value]
    rounding = 1e-11 * (1 + abs(expected))
    for span, part in ((box.real, expected.real), (box.imag, expected.imag)):
        assert ((span.low - rounding <= part) & (part <= span.high + rounding)).all()
    is_small = (ends - starts).max(axis=0) < 1e-2
    assert np.median(box.real.width[is_small]) < 0.1, "the bounds say nothing"


@pytest.mark.parametrize("row", [r for r in FUNCTIONS.values() if np.isfinite(r.domain).any()])
def test_the_gradient_is_zero_at_the_end_of_a_domain(row):
    slope = jax.grad(lambda x: evaluate([apply(row.op, symbol(X))], {X: x}, JAX)[0])
    assert all(slope(float(end)) == 0 for end in row.domain if math.isfinite(end))


def test_conj_conjugates_in_a_spec(tmp_path):
    model = {"parameters": {"w": 0.5}, "let": {"c": "conj(w + 1j)"}}
    task = {"quantities": {"fixed": "abs(c + 1j)", "running": "abs(conj(exp(1j * z)) + 1j)"}}
    info = qenvs.make(qubit(tmp_path, task, model)).reset(KEY)[1].info
    assert_close([info["fixed"], info["running"]], [0.5, abs(cmath.exp(-1j) + 1j)])


def test_a_name_of_the_spec_shadows_conj(tmp_path):
    task = qubit(tmp_path, {"quantities": {"twice": "2 * conj"}}, {"parameters": {"conj": 3}})
    assert qenvs.make(task, conj=4).reset(KEY)[1].info["twice"] == 8
