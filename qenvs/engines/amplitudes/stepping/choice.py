"""The one place that chooses how to take a step: the first rule that applies, then by cost."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from qenvs.definition.claims import located
from qenvs.engines.amplitudes.generator import Generator, depends_on_time
from qenvs.engines.amplitudes.method import Equation, Method, SteadyMethod
from qenvs.engines.amplitudes.reach import is_structured
from qenvs.engines.amplitudes.stepping import time_series
from qenvs.engines.amplitudes.stepping.dyson import DysonTable, piece_counts
from qenvs.engines.amplitudes.stepping.meshes import Timeline
from qenvs.engines.amplitudes.stepping.series import Series, SparseBatch
from qenvs.engines.amplitudes.stepping.squaring import Squaring
from qenvs.engines.amplitudes.stepping.table import MOST_ENTRIES, Table
from qenvs.engines.amplitudes.stepping.time_series import MOST_BLUR, PIECE_NORM, TimedSeries
from qenvs.engines.amplitudes.stepping.unplanned import DenseExponential, Dynamiqs
from qenvs.expressions.deferred import TIME, in_order, symbol
from qenvs.expressions.intervals import enclosures
from qenvs.expressions.smoothness import Fit
from qenvs.expressions.subdivision import Domain
from qenvs.numerics.kernels import BATCH_LAST_SIDE
from qenvs.operators import scalars
from qenvs.support import limits

_DENSE_EXPONENTIAL_UP_TO = 700  # coordinates


class _Option(NamedTuple):
    applies: Callable[[Equation], bool]
    candidates: Callable[[Equation], Sequence[Method]]
    reason: str


def choose(equation: Equation) -> tuple[Method, str]:
    """The method, and the reason for it."""
    options = (
        _Option(lambda e: e.solver is not None, lambda e: [Dynamiqs(e)], "method= asks for it"),
        _Option(_has_timed_coefficients, _timed, "the model varies with t within a step"),
        _Option(_is_steady, _steady, "the generator is bounded, and constant within a step"),
        _Option(
            lambda e: not depends_on_time(e.physics) and e.layout.size <= _DENSE_EXPONENTIAL_UP_TO,
            lambda e: [DenseExponential(e)],
            "an operator's entries or a coefficient's bounds are not known ahead",
        ),
        _Option(
            lambda e: True,
            lambda e: [Dynamiqs(e)],
            "the step cannot be planned ahead, and it varies with t or its state is large",
        ),
    )
    option = next(option for option in options if option.applies(equation))
    best, *others = sorted(option.candidates(equation), key=lambda method: method.cost)
    if math.isinf(best.cost):
        raise ValueError(
            f"One step turns or decays by {equation.generator.norm:.3g}, which takes more than "
            f"{limits.STEP_PRODUCTS:,} products in a space this large. Shorten dt."
        )
    if not others or math.isinf(others[0].cost):
        return best, option.reason
    ratio = others[0].cost / best.cost
    return best, f"{option.reason}, and the next method would cost {ratio:.1f} times as much"


def _has_timed_coefficients(equation: Equation) -> bool:
    """Whether t occurs, and no coefficient is read off a matrix."""
    if not (is_structured(equation.physics) and equation.generator.depends_on_time):
        return False
    return all(node.op != "array" for node in in_order(equation.generator.coefficients))


def _is_steady(equation: Equation) -> bool:
    if equation.claims or not is_structured(equation.physics):
        return False
    return equation.generator.is_bounded and not equation.generator.depends_on_time


def _steady(equation: Equation) -> list[SteadyMethod]:
    given = (equation.generator, equation.tolerance)
    series = Series(*given)
    best, *others = sorted([Table(*given), Squaring(*given), series], key=lambda m: m.cost)
    if equation.layout.size > BATCH_LAST_SIDE:  # a smaller batch lies along the last axis anyway
        batched = SparseBatch(best, series)
        best = batched if batched.batch_cost < best.cost else best
    return [best, *others]


def _timed(equation: Equation) -> list[Method]:
    """On equal pieces if they serve, else on uneven ones."""
    centred, tolerance, claims = equation.generator, equation.tolerance, equation.claims
    plain = Generator(
        equation.physics, equation.layout, equation.dt, equation.ranges, is_centred=False
    )
    # A long piece needs fewer terms for its norm, but magnifies rounding by e to that norm.
    degree, longest = (10, 2 * PIECE_NORM) if tolerance < 1e-10 else (5, PIECE_NORM)
    line = Timeline(plain.coefficients, equation.dt, equation.horizon, equation.ranges, degree)

    def is_enough(found: Fit, length: float) -> np.ndarray:
        is_short = length * _norm(plain, found) <= 4 * PIECE_NORM
        return _is_close(plain, found, tolerance) & is_short

    fewest = math.ceil(centred.norm / longest)
    mesh = line.even_mesh(is_enough, time_series.MOST_PIECES, fewest) if plain.is_bounded else None
    if mesh is None:
        return [_on_uneven_pieces(equation, plain, line)]
    line = replace(line, values=centred.coefficients)
    order = time_series.order_on(mesh.pieces, centred, line, tolerance)
    series = TimedSeries(centred, line, claims, order, mesh)
    if claims or mesh.breaks.size or centred.layout.size**2 > MOST_ENTRIES / 10:
        return [series]
    tables: list[DysonTable] = []
    for pieces in piece_counts(centred):
        if _is_close(centred, found := line.fit(pieces), tolerance).all():
            tables.append(DysonTable(equation, line, pieces, found.series.max(axis=2)))
            if min(table.cost for table in tables) < min(tables[-1].cost, series.cost):
                break  # more pieces would only cost more
    return [series, *sorted(tables, key=lambda table: table.cost)[:1]]


def _on_uneven_pieces(equation: Equation, plain: Generator, line: Timeline) -> Method:
    """They are found ahead if no control moves a feature, else as the episode runs."""
    _refuse_long(plain, line)
    _refuse_sharp(plain, line)
    marching = time_series.MarchingSeries(plain, line, equation.tolerance, equation.claims)
    if plain.is_bounded and (halved := line.halved_mesh(marching.is_enough)):
        mesh, blur = halved
        if (plain.norms[1:] @ blur).max() <= MOST_BLUR:
            return TimedSeries(plain, line, equation.claims, marching.order, mesh)
    return marching


def _norm(generator: Generator, found: Fit) -> np.ndarray:
    return generator.norms[0] + generator.norms[1:] @ found.series[0]


def _is_close(generator: Generator, found: Fit, tolerance: float) -> np.ndarray:
    allowed = tolerance * np.maximum(50, _norm(generator, found))
    return generator.norms[1:] @ found.miss <= allowed


def _refuse_long(generator: Generator, line: Timeline) -> None:
    """If some step is sure to need too many pieces, at the upper limits of the controls."""
    steps = np.unique(np.linspace(0, line.horizon - 1, 16).round())
    edges = (steps[:, None] + np.linspace(0, 1, 65)) * line.dt
    within = {key: (high, high) for key, (_, high) in line.ranges.items()}
    found = enclosures(line.values, {**within, TIME: (edges[:, :-1], edges[:, 1:])})
    least = [np.broadcast_to(abs(found[v]).low, edges[:, 1:].shape) for v in line.values]
    means = np.nan_to_num(np.mean(least, axis=2), posinf=0)
    pieces = (generator.norms[0] + generator.norms[1:] @ means).max() / PIECE_NORM
    remedy = "Shorten dt, or move to a frame without the fastest frequency."
    limits.refuse_above(20 * pieces, limits.STEP_PRODUCTS, "One step needs {} products", remedy)


def _refuse_sharp(generator: Generator, line: Timeline) -> None:
    """What every action would meet is refused now; the rest, if an episode meets it."""
    domain = Domain(line.ranges)
    for value, norm in zip(generator.coefficients, generator.norms[1:], strict=True):
        blur = np.finfo(float).eps * norm / line.dt * symbol(TIME) * scalars.abs(value)
        if value.symbols == {TIME} and (point := domain.nonnegative(MOST_BLUR - blur)[1]):
            raise ValueError(f"{time_series.TOO_SHARP}{located(point)}. Widen the feature.")
