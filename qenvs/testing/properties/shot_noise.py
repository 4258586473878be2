"""The shot estimator on any state, and the distribution of the estimates that a task reports."""

import functools
from collections.abc import Callable

import jax
import numpy as np
from hypothesis import strategies as st
from jax import Array

from qenvs.envs.episode import EpisodeState
from qenvs.envs.loop import run_steps
from qenvs.measurement.binomial import INVERTED_UP_TO
from qenvs.measurement.estimator import Estimator
from qenvs.measurement.measurables import Measurables, engine_for_any_state
from qenvs.measurement.tabulated import TABULATED_UP_TO
from qenvs.testing import needs, reference, set_ups, statistics
from qenvs.testing.budget import compiled
from qenvs.testing.property import DEFAULT, Sampling, SharedSample, drawing, holds, playing
from qenvs.testing.pytrees import assert_close, at, require, with_fields
from qenvs.testing.task_under_test import Pulse, TaskUnderTest, episode_keys, per_task
from qenvs.wrappers import ObservationModel

Sample = dict[str, statistics.Estimates]
_REPEATS, _STEPS, _SHOTS = 16, 2, 1_000
_MOST_COLUMNS = 24  # that are compared in pairs
_BINOMIAL_WORK = 500
_of_the_estimator = functools.partial(holds, needs=[needs.shots, needs.dense_operators])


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


@_of_the_estimator("outcomes", drawing())
def outcomes(tested: TaskUnderTest) -> None:
    """Only eigenvalues occur, and degenerate ones are one outcome."""
    for name, found in _estimator(tested, "default").eigenvalues.items():
        spectrum = set_ups.spectrum(tested, name)
        sizes = (
            f"{name} has {len(spectrum.values)} distinct eigenvalues, but {len(found)} outcomes."
        )
        require(len(found) == len(spectrum.values), sizes)
        assert_close(found, spectrum.values, spectrum.resolution, f"An outcome of {name}")


@_of_the_estimator("counts", drawing("shots", "seed", "sampler"), at="defaults")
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


@_of_the_estimator("eigenstate", _EIGENSTATES, at="defaults")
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


@holds("cost", drawing("shots"), needs=[needs.shots], at="defaults")
def cost(tested: TaskUnderTest, shots: int) -> None:
    """An observation costs `shots` for each observable, on each of a gate's k² probes."""
    names, inputs, probes = set_ups.measured(tested), 1, None
    if tested.is_map:
        kets = tested.task.target.kets(tested.space)  # type: ignore[union-attr]
        inputs = len(kets) ** 2
        if not all(ket.is_constant for ket in kets):  # a drawn subspace has no default probes
            inputs, probes = set_ups.inputs(tested), set_ups.probes(tested)
    env = ObservationModel(tested.env, "expectations", shots, observables=names, probes=probes)
    assert_close(env.shots_per_step, shots * len(names) * inputs, 0, "shots_per_step")


def _episode_work(tested: TaskUnderTest) -> float:
    outcomes = sum(len(set_ups.spectrum(tested, name).values) for name in set_ups.measured(tested))
    return _BINOMIAL_WORK * _STEPS * set_ups.inputs(tested) * outcomes


@per_task
def _observing(tested: TaskUnderTest, shots: int, sampler: str) -> Callable[..., np.ndarray]:
    env = set_ups.wrapped(tested, ["observation"], set_ups.with_shots(tested, shots, sampler))

    def observe(state: EpisodeState, actions: Array, key: Array) -> Array:
        start = with_fields(state, key=key), None
        return run_steps(env, actions, key, lambda s: s.timestep.observation, start=start).records

    # Only the keys differ, so the state is propagated once.
    return compiled(
        jax.vmap(observe, (None, None, 0)), 12 * DEFAULT.episodes * _episode_work(tested)
    )


def _estimates(
    tested: TaskUnderTest,
    pulse: Pulse,
    step: int,
    shots: int,
    sampler: str,
    seed: int,
    episodes: int,
) -> Sample:
    """The entries of two observations in a row, by name."""
    (states, timesteps), probes = tested.play(pulse), set_ups.probes(tested)
    step, names = min(step, max(0, tested.steps - _STEPS)), set_ups.measured(tested)
    actions, keys = tested.actions(pulse)[step : step + _STEPS], episode_keys(seed, episodes)
    seen, sample = _observing(tested, shots, sampler)(at(states, step), actions, keys), {}
    for later in range(len(actions)):
        if later and timesteps.done[step + later]:
            break  # an ended episode repeats its last observation
        exact = tested.dense(timesteps.observation[step + 1 + later])
        inputs = [exact] if probes is None else [reference.mapped(exact, p) for p in probes]
        for column, (probe, name) in enumerate((p, n) for p in range(len(inputs)) for n in names):
            spectrum = set_ups.spectrum(tested, name)
            label = f"{name} after step {step + 1 + later}"
            sample[f"{label} on probe {probe}" if probes else label] = statistics.Estimates(
                seen[:, later, column], spectrum.values, spectrum.chances(inputs[probe]), shots
            )
    # `uncorrelated` takes the first few, which differ between examples.
    return {name: sample[name] for name in np.random.default_rng(seed).permutation(list(sample))}


_sample = SharedSample(
    _estimates,
    drawing(
        *("pulse", "step", "sampler", "seed"),
        shots=lambda _, profile, __: st.sampled_from([_SHOTS, 3][: 1 + profile.is_thorough]),
    ),
    needs=[needs.shots, needs.a_dense_state, needs.dense_operators],
    at="drawn",
    work=playing(2),
    sampling=Sampling(_episode_work, shots=_SHOTS),
)


@_sample.holds("unbiased")
def unbiased(sample: Sample) -> None:
    """The mean of an estimate is Tr[O ρ]."""
    for name, estimates in sample.items():
        estimates.assert_unbiased(name)


@_sample.holds("variance")
def variance(sample: Sample) -> None:
    """The variance of an estimate is (<O²> − <O>²) / n."""
    for name, estimates in sample.items():
        estimates.assert_variance(name)


@_sample.holds("uncorrelated")
def uncorrelated(sample: Sample) -> None:
    """Shot noise is independent across observables, steps and episodes."""
    columns = {name: sample[name].found for name in list(sample)[:_MOST_COLUMNS]}
    statistics.assert_independent(columns)
    statistics.assert_fresh(columns, {})
