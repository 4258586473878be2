"""Parameters that drift: their statistics on the clock t, and that each step feels its offsets."""

import functools
import math
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from qenvs.definition.stages import EvolveStage
from qenvs.distributions import SpectralNoise, Telegraph
from qenvs.envs.episode import EpisodeState
from qenvs.testing import leaf_keys, single_steps, statistics, strategies
from qenvs.testing.budget import compiled
from qenvs.testing.dense.walk import read_by
from qenvs.testing.drift_laws import DriftLaw, Known
from qenvs.testing.properties import circuit_laws, episode_physics
from qenvs.testing.property import Sampling, SharedSample, drawing, holds
from qenvs.testing.pytrees import in_batches, with_fields
from qenvs.testing.task_under_test import Pulse, TaskUnderTest, per_task

_POINTS = 8  # steps, lags or frequencies of an example
_DISTINCT_LAGS = 1_024  # at which a spectrum is integrated
_BATCH, _BATCH_NUMBERS = 2_048, 2_000_000
_MOST_CYCLES = 2_000  # of a band's top, over the steps that are followed
_FOLLOWING_STEPS = 3  # where the clock follows the state, each step has to be simulated
_NUMBER_WORK = 5_000  # of drawing an offset and ranking it


def _drifts(tested: TaskUnderTest) -> dict[str, Known]:
    """Those of the built-in kinds that are not 0."""
    return {n: d for n, d in tested.noise.items() if isinstance(d, Known) and d.reach[1] > 0}


def _a_drift(tested: TaskUnderTest) -> str | None:
    return None if _drifts(tested) else "no parameter drifts"


def _a_spectrum(tested: TaskUnderTest) -> str | None:
    if all(isinstance(drift, Telegraph) for drift in _drifts(tested).values()):
        return "a telegraph signal is not Gaussian; `drift-correlation` tests it"
    return None if _is_fair(tested) else "a wait depends on the noise"


def _a_reference(tested: TaskUnderTest) -> str | None:
    if tested.task.model.monitors:
        return "a monitored state depends on its whole signal"
    reasons = (need(tested.noisy) for need in episode_physics.propagator.needs)
    return next(filter(None, reasons), None)


def _is_fair(tested: TaskUnderTest) -> bool:
    """If a wait can depend on an offset, later offsets are no fair sample of a drift."""
    waits = (s for s in tested.noisy.episode.drawn.stages if isinstance(s, EvolveStage))
    return not any(key.role in ("outcome", "parameter", "variable") for key in read_by(waits))


@per_task
def _steps(tested: TaskUnderTest) -> int:
    tops = [d.band[1] for d in _drifts(tested).values() if isinstance(d, SpectralNoise)]
    cycles = max(tops, default=0) * tested.task.schedule().clock.longest_step
    most = tested.steps if _is_fair(tested) else _FOLLOWING_STEPS
    return min(tested.env.horizon, max(2, int(min(most, _MOST_CYCLES / (cycles or 1e-9)))))


@per_task
def _size(tested: TaskUnderTest) -> int:
    """The numbers that an episode's drifts take. A spectrum is drawn for all its steps at once."""
    state = jax.eval_shape(tested.noisy.env.reset, jax.random.PRNGKey(0))[0]
    kept = sum(math.prod(leaf.shape) for leaf in jax.tree.leaves(state.drift.kept))
    return kept + _steps(tested) * len(_drifts(tested))


def _episode_work(tested: TaskUnderTest) -> float:
    stepping = 0 if _is_fair(tested) else _steps(tested) * tested.noisy.cost
    return _NUMBER_WORK * _size(tested) + stepping


@per_task
def _times_and_offsets(tested: TaskUnderTest) -> Callable[..., tuple[np.ndarray, dict]]:
    """The episodes share their `random`, so that a wait that reads it is the same in all."""
    env, draws = tested.noisy.env, {key.name: value for key, value in tested.typical.items()}

    def step(state: EpisodeState, action: Array) -> tuple[EpisodeState, tuple]:
        # Episodes that `stop_when` lets go on would be no fair sample.
        after = env.step(with_fields(state, done=jnp.asarray(False)), action)[0]
        return after, (state.t, after.offsets)

    def episode(actions: Array, key: Array) -> tuple:
        return jax.lax.scan(step, env.reset(key, draws)[0], actions)[1]

    return compiled(jax.vmap(episode, (None, 0)))


class _Offsets:
    """Many episodes of one pulse. An array has a row for each, and a column for each step."""

    def __init__(self, tested: TaskUnderTest, pulse: Pulse, seed: int, episodes: int) -> None:
        keys, self.others = leaf_keys.of_a_run(tested, seed, episodes, 1, ("parameter", "drift"))
        self.steps, self.is_fair = _steps(tested), _is_fair(tested)
        size = min(_BATCH, max(1, _BATCH_NUMBERS // _size(tested)))
        if not self.is_fair:
            size = min(size, single_steps.batch_size(tested.numbers))
        draw = functools.partial(
            _times_and_offsets(tested), strategies.stretched(pulse, self.steps)
        )
        self.times, self.offsets = in_batches(draw, size, keys)
        self.random = np.random.default_rng([seed, 1])
        self.laws = {name: DriftLaw(drift, self.random) for name, drift in _drifts(tested).items()}
        times = self.times[0]  # in a fair sample, those of every episode
        self.correlations = {name: law.correlation(times, times) for name, law in self.laws.items()}

    def each(self) -> Iterator[tuple[str, DriftLaw, np.ndarray]]:
        return ((name, law, self.offsets[name]) for name, law in self.laws.items())

    def given(self, name: str, first: int, second: int) -> np.ndarray:
        """The ranks of one step's offsets given another's, for as many episodes as can be had."""
        law, offsets = self.laws[name], self.offsets[name]
        rho = self.correlations[name][first, second]
        if not self.is_fair:
            lags = self.times[:, second] - self.times[:, first]
            if not law.is_markov and len(np.unique(lags)) > _DISTINCT_LAGS:
                lags, offsets = lags[:_DISTINCT_LAGS], offsets[:_DISTINCT_LAGS]
            distinct, places = np.unique(lags, return_inverse=True)
            rho = law.correlation(np.zeros(1), distinct)[0, places]
        return law.ranks_given(offsets[:, first], offsets[:, second], rho)

    def outwards(self, name: str, first: int, second: int) -> np.ndarray:
        """The same, mirrored: else too strong a correlation raises as many ranks as it lowers."""
        ranks = self.given(name, first, second)
        return np.where(self.offsets[name][: len(ranks), first] > 0, ranks, 1 - ranks)


def _spread(most: int) -> list[int]:
    """From 1 to `most`, evenly over the orders of magnitude."""
    return np.unique(np.geomspace(1, most, _POINTS).round()).astype(int).tolist() if most else []


_sample = SharedSample(
    _Offsets,
    drawing("pulse", "seed"),
    needs=[_a_drift],
    at="defaults",
    effort=lambda _: 1 / 4,
    sampling=Sampling(_episode_work, times=8),
)


@_sample.holds("drift")
def stationary(sample: _Offsets) -> None:
    """A drift has its distribution in every step, from the first."""
    for name, law, offsets in sample.each():
        for step in _spread(sample.steps if sample.is_fair else 1):
            found = law.ranks(offsets[:, step - 1])
            statistics.assert_uniform(found, f"The offset of {name} in step {step}", law.slack)


@_sample.holds("drift-correlation")
def correlation(sample: _Offsets) -> None:
    """A drift has its autocorrelation on the clock t, however long the steps are."""
    for name, law in sample.laws.items():
        # Where waits follow the noise, an offset is a fair sample only given all that went before.
        pairs = [(0, 1)][: sample.steps - 1]
        for lag in _spread(sample.steps - 1) if sample.is_fair else ():
            first = int(sample.random.integers(sample.steps - lag))
            pairs.append((first, first + lag))
        for first, second in pairs:
            what = f"Given that of step {first + 1}, the offset of {name} in step {second + 1}"
            statistics.assert_uniform(sample.outwards(name, first, second), what, law.slack)
        if law.is_markov and sample.steps > 2:  # its changes are independent, so they can be pooled
            pooled = [sample.outwards(name, k, k + 1) for k in range(sample.steps - 1)]
            statistics.assert_uniform(np.stack(pooled), f"Given the last one, the offset of {name}")


@_sample.holds("drift-spectrum", needs=[_a_drift, _a_spectrum])
def spectrum(sample: _Offsets) -> None:
    """Through a filter W over the episode, a Gaussian drift is normal with the variance
    ∫ S |W|² df."""
    places = (np.arange(sample.steps) + 0.5) / sample.steps
    for name, law, offsets in sample.each():
        if not sample.is_fair or isinstance(law.drift, Telegraph):
            continue
        for cycles in [0, *_spread(sample.steps // 2)]:
            phase = sample.random.uniform(0, 2 * np.pi) if cycles else 0
            # Hann's window keeps strong slow noise out of the faster filters.
            weights = np.sin(np.pi * places) ** 2 * np.cos(2 * np.pi * cycles * places + phase)
            weights /= np.linalg.norm(weights)
            variance = weights @ sample.correlations[name] @ weights
            what = f"The part of {name} with {cycles} cycles in {sample.steps} steps"
            statistics.assert_uniform(
                law.normal_ranks(offsets @ weights, variance), what, law.slack
            )


@_sample.holds("drift-noise")
def independence(sample: _Offsets) -> None:
    """A drift's start and its changes are independent of each other, of other drifts and episodes,
    and of every other draw."""
    columns = {}
    for name, law, offsets in sample.each():
        columns[f"{name} at the start"] = law.ranks(offsets[:, 0])
        # A spectrum is drawn whole at the start.
        for step in range(1, min(sample.steps, 3) if law.is_markov else 0):
            columns[f"{name} in step {step + 1}"] = sample.given(name, step - 1, step)
    statistics.assert_independent(columns)
    statistics.assert_fresh(columns, sample.others)


def _a_point(tested: TaskUnderTest, *rest: Any) -> Any:
    return drawing("pulse", "step", "seed")(tested.noisy, *rest)


def _a_noisy_circuit(tested: TaskUnderTest) -> str | None:
    return None if tested.noisy.is_circuit else "with its drifts it is no stabiliser circuit"


@holds(
    "drift-propagator",
    _a_point,
    needs=[_a_drift, _a_noisy_circuit],
    effort=lambda _: 1 / 3,
    work=lambda tested: circuit_laws.reference_work(tested.noisy),
    sampling=circuit_laws.SAMPLING._replace(
        work=lambda tested: circuit_laws.SAMPLING.work(tested.noisy)
    ),
)
def _of_a_circuit(tested: TaskUnderTest, **example: Any) -> None:
    """A step has the law that a plain stabiliser simulation gives it at the reported offsets."""
    sample = circuit_laws.samples(tested.noisy, **example)
    circuit_laws.compare(sample, sample.everything)


@holds(
    "drift-propagator",
    _a_point,
    needs=[_a_drift, _a_reference],
    at="defaults",
    work=lambda tested: episode_physics.propagator.work(tested.noisy),
    on_a_tableau=_of_a_circuit,
)
def propagator(tested: TaskUnderTest, **example: Any) -> None:
    """Each step agrees with the dense reference at the offsets that it reports."""
    episode_physics.propagator.test(tested.noisy, **example)
