"""The shot estimator, on any state of the whole space."""

from typing import Any

import jax
import numpy as np
from hypothesis import strategies as st
from jax import Array

from qenvs.engines.base import State
from qenvs.measurement.binomial import INVERTED_UP_TO
from qenvs.measurement.estimator import Estimator
from qenvs.measurement.measurables import Measurables, engine_for_any_state
from qenvs.measurement.tabulated import TABULATED_UP_TO
from qenvs.testing import needs, noisy_setups, reference, strategies
from qenvs.testing.property import Profile, holds
from qenvs.testing.task_under_test import (
    TaskUnderTest,
    assert_close,
    episode_keys,
    quick_jit,
    to_numpy,
)
from qenvs.wrappers import ObservationModel

_REPEATS = 16
_MEASURABLE = [needs.shots, needs.dense_operators]


def _shots(*_: Any) -> dict[str, st.SearchStrategy]:
    return {"shots": strategies.shots()}


def _shots_and_seed(_: TaskUnderTest, profile: Profile, *__: Any) -> dict[str, st.SearchStrategy]:
    return _shots() | {"seed": strategies.seeds(), "sampler": noisy_setups.samplers(profile)}


def _an_eigenstate(tested: TaskUnderTest, *rest: Any) -> dict[str, st.SearchStrategy]:
    names = st.sampled_from(_estimator(tested).names)
    return _shots_and_seed(tested, *rest) | {
        "observable": names,
        "outcome": st.integers(0, tested.space.size),
    }


def _estimator(tested: TaskUnderTest, sampler: str = "default") -> Estimator:
    def plan() -> Estimator:
        measurables = Measurables(tested.episode)
        engine = engine_for_any_state(tested.space, is_mixed=False)
        names = noisy_setups.distinct(tested, list(measurables.declared))
        operators = {
            name: tested.space.local_operator(measurables.declared[name]) for name in names
        }
        return Estimator(engine, operators, [[name] for name in names], {}, sampler)

    return tested.once(("estimator", sampler), plan)


def _counts(
    tested: TaskUnderTest, ket: np.ndarray, shots: int, seed: int, sampler: str
) -> dict[str, np.ndarray]:
    estimator = _estimator(tested, sampler)
    most = TABULATED_UP_TO if sampler == "fast" and shots <= TABULATED_UP_TO else INVERTED_UP_TO

    def draw(x: State, shots: Array, keys: Array) -> dict[str, Array]:
        return jax.vmap(lambda own: estimator.counts(x, shots, own, None, most))(keys)

    keys = episode_keys(seed, _REPEATS * len(estimator.names)).reshape(_REPEATS, -1, 2)
    program = tested.once(("counts", sampler, most), lambda: quick_jit(draw))
    return to_numpy(program(np.vstack([ket.real, ket.imag]), shots, keys))


@holds("outcomes", lambda *_: {}, needs=_MEASURABLE)
def outcomes(tested: TaskUnderTest) -> None:
    """Only eigenvalues occur, and degenerate ones are one outcome."""
    for name, found in _estimator(tested).eigenvalues.items():
        spectrum = noisy_setups.spectrum(tested, name)
        if len(found) != len(spectrum.values):
            raise AssertionError(
                f"{name} has {len(spectrum.values)} distinct eigenvalues, but "
                f"{len(found)} outcomes."
            )
        assert_close(found, spectrum.values, spectrum.resolution, f"An outcome of {name}")


@holds("counts", _shots_and_seed, needs=_MEASURABLE, at="defaults")
def counts(tested: TaskUnderTest, shots: int, seed: int, sampler: str = "default") -> None:
    """Counts are whole numbers that sum to `shots`."""
    ket = reference.random_ket(tested.space.size, seed)
    for name, found in _counts(tested, ket, shots, seed, sampler).items():
        is_whole = (found >= 0) & (found == np.rint(found))
        if not is_whole.all():
            raise AssertionError(f"A count of {name} is {found[~is_whole][0]}.")
        assert_close(found.sum(axis=1), shots, 0, f"The sum of the counts of {name}")


@holds("eigenstate", _an_eigenstate, needs=_MEASURABLE, at="defaults")
def eigenstate(
    tested: TaskUnderTest,
    shots: int,
    seed: int,
    observable: str,
    outcome: int,
    sampler: str = "default",
) -> None:
    """Any state in an eigenspace gives its eigenvalue at every shot."""
    spectrum = noisy_setups.spectrum(tested, observable)
    outcome %= len(spectrum.values)
    vectors = spectrum.vectors[:, spectrum.outcomes == outcome]
    ket = vectors @ reference.random_ket(vectors.shape[1], seed)
    found, value = _counts(tested, ket, shots, seed, sampler)[observable], spectrum.values[outcome]
    own = abs(_estimator(tested).eigenvalues[observable] - value).argmin()
    assert_close(found[:, own], shots, 0, f"The count of {observable} = {value:.6g}")


@holds("cost", _shots, needs=[needs.shots], at="defaults")
def cost(tested: TaskUnderTest, shots: int) -> None:
    """An observation costs `shots` for each observable, on each of a gate's k² probes."""
    names, inputs, probes = noisy_setups.measured(tested), 1, None
    if tested.episode.engine.is_map:
        kets = tested.task.target.kets(tested.space)  # type: ignore[union-attr]
        inputs = len(kets) ** 2
        if not all(ket.is_constant for ket in kets):  # a drawn subspace has no default probes
            inputs, probes = noisy_setups.inputs(tested), noisy_setups.probes(tested)
    env = ObservationModel(tested.env, "expectations", shots, observables=names, probes=probes)
    assert_close(env.shots_per_step, shots * len(names) * inputs, 0, "shots_per_step")
