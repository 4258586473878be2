"""The shot estimator on any state; on a tableau, on the states of an episode."""

import functools
from typing import Any

import jax
import numpy as np
from hypothesis import strategies as st
from jax import Array

from qenvs.measurement.binomial import INVERTED_UP_TO
from qenvs.measurement.estimator import Estimator
from qenvs.measurement.measurables import Measurables, engine_for_any_state
from qenvs.measurement.tabulated import TABULATED_UP_TO
from qenvs.testing import needs, reference, set_ups
from qenvs.testing.budget import compiled
from qenvs.testing.properties.shot_noise import estimates
from qenvs.testing.property import drawing, holds, playing
from qenvs.testing.pytrees import assert_close, require
from qenvs.testing.task_under_test import TaskUnderTest, episode_keys, per_task

_REPEATS = 16
_of_the_estimator = functools.partial(holds, needs=[needs.shots, needs.dense_operators])
_of_a_tableau = functools.partial(
    holds,
    examples=drawing("pulse", "step", "sampler", "seed"),
    needs=[needs.shots],
    effort=lambda _: 1 / 3,
    work=playing(2),
)


@_of_a_tableau("outcomes")
def _single_shots(tested: TaskUnderTest, **example: Any) -> None:
    """A single shot gives an eigenvalue."""
    for label, each in estimates(tested, shots=1, episodes=_REPEATS, **example).items():
        values, resolution = set_ups.eigenvalues(tested, label.partition(" ")[0])
        if values is not None:
            nearest = abs(each.found[:, None] - values).min(axis=1)
            assert_close(nearest, 0, resolution, f"From its eigenvalues, a shot of {label}")


@_of_a_tableau("counts")
def _whole_counts(tested: TaskUnderTest, **example: Any) -> None:
    """An estimate of a + b P rests on two whole counts that sum to `shots`."""
    for label, each in estimates(tested, shots=needs.SHOTS, episodes=_REPEATS, **example).items():
        if len(each.values) == 2 and (gap := np.ptp(each.values)):
            found = needs.SHOTS * (each.found - each.values[0]) / gap
            assert_close(
                found, np.clip(np.rint(found), 0, needs.SHOTS), 1e-6, f"A count of {label}"
            )


@_of_a_tableau("eigenstate")
def _no_noise(tested: TaskUnderTest, **example: Any) -> None:
    """An observable that has a definite value gives it at every shot."""
    for label, each in estimates(tested, shots=needs.SHOTS, episodes=_REPEATS, **example).items():
        if each.variance <= each.rounding**2:
            assert_close(each.found, each.mean, each.rounding, f"The estimate of {label}")


@per_task
def _estimator(tested: TaskUnderTest, sampler: str) -> Estimator:
    declared = Measurables(tested.episode).declared
    engine = engine_for_any_state(tested.space, is_mixed=False)
    names = set_ups.distinct(tested, list(declared))
    operators = {name: tested.space.local_operator(declared[name]) for name in names}
    return Estimator(engine, operators, [[name] for name in names], {}, sampler)


def _counts(
    tested: TaskUnderTest, ket: np.ndarray, shots: int, seed: int, sampler: str
) -> dict[str, np.ndarray]:
    estimator, engine = _estimator(tested, sampler), engine_for_any_state(tested.space, False)
    most = TABULATED_UP_TO if sampler == "fast" and shots <= TABULATED_UP_TO else INVERTED_UP_TO

    def draw(ket: Array, shots: Array, keys: Array) -> dict[str, Array]:
        return estimator.counts(engine.storage.from_array(ket), shots, keys, None, most)

    keys = episode_keys(seed, _REPEATS * len(estimator.names)).reshape(_REPEATS, -1, 2)
    each = jax.vmap(draw, (None, None, 0))
    return tested.once(("counts", sampler, most), lambda: compiled(each))(ket, shots, keys)


@_of_the_estimator("outcomes", drawing(), on_a_tableau=_single_shots)
def outcomes(tested: TaskUnderTest) -> None:
    """Only eigenvalues occur, and degenerate ones are one outcome."""
    for name, found in _estimator(tested, "default").eigenvalues.items():
        spectrum = set_ups.spectrum(tested, name)
        sizes = (
            f"{name} has {len(spectrum.values)} distinct eigenvalues, but {len(found)} outcomes."
        )
        require(len(found) == len(spectrum.values), sizes)
        assert_close(found, spectrum.values, spectrum.resolution, f"An outcome of {name}")


@_of_the_estimator(
    "counts", drawing("shots", "seed", "sampler"), at="defaults", on_a_tableau=_whole_counts
)
def counts(tested: TaskUnderTest, shots: int, seed: int, sampler: str) -> None:
    """Counts are whole numbers that sum to `shots`."""
    ket = reference.random_ket(tested.space.size, seed)
    for name, found in _counts(tested, ket, shots, seed, sampler).items():
        is_whole = (found >= 0) & (found == np.rint(found))
        require(is_whole.all(), f"A count of {name} is {found.flat[is_whole.argmin()]}.")
        assert_close(found.sum(axis=1), shots, 0, f"The sum of the counts of {name}")


_EIGENSTATES = drawing(
    *("shots", "seed", "sampler"),
    observable=lambda tested, *_: st.sampled_from(_estimator(tested, "default").names),
    outcome=lambda tested, *_: st.integers(0, tested.space.size),
)


@_of_the_estimator("eigenstate", _EIGENSTATES, at="defaults", on_a_tableau=_no_noise)
def eigenstate(
    tested: TaskUnderTest, shots: int, seed: int, sampler: str, observable: str, outcome: int
) -> None:
    """Any state in an eigenspace gives its eigenvalue at every shot."""
    spectrum = set_ups.spectrum(tested, observable)
    outcome %= len(spectrum.values)
    vectors = spectrum.vectors[:, spectrum.outcomes == outcome]
    ket = vectors @ reference.random_ket(vectors.shape[1], seed)
    found, value = _counts(tested, ket, shots, seed, sampler)[observable], spectrum.values[outcome]
    own = abs(_estimator(tested, sampler).eigenvalues[observable] - value).argmin()
    assert_close(found[:, own], shots, 0, f"The count of {observable} = {value:.6g}")
