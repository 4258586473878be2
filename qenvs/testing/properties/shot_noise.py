"""The distribution of the estimates that a task reports."""

from collections.abc import Callable, Iterator

import jax
import numpy as np
from hypothesis import strategies as st
from jax import Array

from qenvs.envs.episode import EpisodeState
from qenvs.envs.loop import run_steps
from qenvs.testing import needs, reference, set_ups, statistics
from qenvs.testing.budget import compiled
from qenvs.testing.circuits import observables
from qenvs.testing.properties.circuit_states import tableau_at
from qenvs.testing.property import DEFAULT, Sampling, SharedSample, drawing, holds, playing
from qenvs.testing.pytrees import assert_close, at, with_fields
from qenvs.testing.task_under_test import Played, Pulse, TaskUnderTest, episode_keys, per_task
from qenvs.wrappers import ObservationModel

Sample = dict[str, statistics.Estimates]
_STEPS, _SHOTS = 2, needs.SHOTS
_MOST_COLUMNS = 24  # that are compared in pairs
_BINOMIAL_WORK, _SIGN_WORK = 500, 10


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
    if tested.is_circuit:  # a long sum is read shot by shot
        sizes = (len(set_ups.form(tested, name).words) for name in set_ups.measured(tested))
        return _STEPS * sum(2 * _BINOMIAL_WORK + (n > 2) * n * _SHOTS * _SIGN_WORK for n in sizes)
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


def _laws(tested: TaskUnderTest, episode: Played, index: int) -> Iterator[tuple[str, tuple]]:
    """For each entry of an observation, the values of a shot and their chances."""
    names, probes, when = set_ups.measured(tested), set_ups.probes(tested), f"after step {index}"
    if tested.is_circuit:
        state = tableau_at(tested, episode, index)
        yield from ((f"{n} {when}", observables.law(set_ups.form(tested, n), state)) for n in names)
        return
    exact = tested.dense(episode.timesteps.observation[index])
    for probe, ket in enumerate([reference.mapped(exact, p) for p in probes or ()] or [exact]):
        for name in names:
            spectrum, where = set_ups.spectrum(tested, name), f" on probe {probe}" if probes else ""
            yield f"{name} {when}{where}", (spectrum.values, spectrum.chances(ket))


def estimates(
    tested: TaskUnderTest,
    pulse: Pulse,
    step: int,
    shots: int,
    sampler: str,
    seed: int,
    episodes: int,
) -> Sample:
    """The entries of two observations in a row, by name."""
    pulse = tested.stirred(pulse, seed) if tested.is_circuit else pulse
    states, timesteps = episode = tested.play(pulse)
    step = min(step, max(0, tested.steps - _STEPS))
    actions, keys = tested.actions(pulse)[step : step + _STEPS], episode_keys(seed, episodes)
    seen, sample = _observing(tested, shots, sampler)(at(states, step), actions, keys), {}
    for later in range(len(actions)):
        if later and timesteps.done[step + later]:
            break  # an ended episode repeats its last observation
        for column, (label, (values, chances)) in enumerate(
            _laws(tested, episode, step + 1 + later)
        ):
            sample[label] = statistics.Estimates(seen[:, later, column], values, chances, shots)
    # `uncorrelated` takes the first few, which differ between examples.
    return {name: sample[name] for name in np.random.default_rng(seed).permutation(list(sample))}


_sample = SharedSample(
    estimates,
    drawing(
        *("pulse", "step", "sampler", "seed"),
        shots=lambda _, profile, __: st.sampled_from([_SHOTS, 3][: 1 + profile.is_thorough]),
    ),
    needs=[needs.shots, needs.a_dense_state, needs.spectra],
    at="drawn",
    work=playing(2),
    sampling=Sampling(
        _episode_work, threshold=lambda n: statistics.allowed_by_sample(0.25, 1, n * _SHOTS)
    ),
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
