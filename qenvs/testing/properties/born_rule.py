"""The distribution of a step's outcomes, and of the states that go with them.

Outcomes Y are compared through the mean of exp(i Σ k Y) at a few frequencies k. That is bounded
for currents and clicks too, and it tells how outcomes go together, and with the state.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from qenvs.envs.episode import EpisodeState
from qenvs.testing import leaf_keys, needs, reference, set_ups, single_steps, statistics
from qenvs.testing.budget import Meter, compiled
from qenvs.testing.properties import circuit_laws
from qenvs.testing.property import DEFAULT, Sampling, SharedSample, drawing, holds
from qenvs.testing.pytrees import in_batches, with_fields
from qenvs.testing.statistics import Columns
from qenvs.testing.task_under_test import Pulse, TaskUnderTest, episode_keys, per_task
from qenvs.wrappers.remade import remade

_MONITORED = 2e-3  # of its scale, to which a monitored step is right
_LATTICES = (12, 7.3)  # where their sums differ, a feedback is too fast for them
_STRETCH = 10
_PILOT = 256  # episodes that choose what to compare, and take no part in the comparison
_ALONE, _PAIRS, _OBSERVABLES, _COLUMNS = 2, 2, 6, 6  # the most of each in an example
_EXAMPLES = drawing("pulse", "step", "seed")


def _step(
    tested: TaskUnderTest, state: EpisodeState, action: Array, keys: ArrayLike
) -> tuple[dict[str, Array], Array]:
    """For each key the outcomes, with currents integrated, and the observation.

    Only the keys differ, so what precedes the first draw is worked out once.
    """
    env = tested.env
    after, timesteps = jax.vmap(lambda key: env.step(with_fields(state, key=key), action))(keys)
    signals = env.outcomes(after)
    currents = (m.name for m in tested.task.model.monitors if m.monitor == "homodyne")
    signals |= {name: signals[name] * (after.t - state.t) for name in currents}
    return signals, timesteps.observation


@per_task
def _step_work(tested: TaskUnderTest) -> float:
    step = functools.partial(_step, tested, keys=episode_keys(0, _PILOT))
    return tested.work_of(step) / _PILOT


@per_task
def _drawing_step(tested: TaskUnderTest) -> Callable[..., tuple[Columns, np.ndarray]]:
    return compiled(functools.partial(_step, tested), DEFAULT.episodes * _step_work(tested))


def _batch_size(tested: TaskUnderTest) -> int:
    return single_steps.batch_size(2 * tested.space.size**2)


class _Means(NamedTuple):
    """Each entry holds the arguments of `statistics.assert_mean`."""

    outcomes: list[tuple]
    states: list[tuple]


def _means(
    tested: TaskUnderTest, pulse: Pulse, step: int, seed: int, episodes: int, waved: bool = True
) -> _Means:
    """Unless `waved`, only the mean state is compared."""
    start = single_steps.midway(tested, pulse, step, seed)
    keys = episode_keys(seed, episodes + _PILOT)
    draw = functools.partial(_drawing_step(tested), start.state, start.actions[0])
    pilot, seen = in_batches(draw, _batch_size(tested), keys[:_PILOT])
    labels, frequencies = _frequencies(tested, pilot, np.random.default_rng(seed))
    if not waved:
        labels, frequencies = labels[:1], {name: k[:1] for name, k in frequencies.items()}
    waves = ["1", *(f"{wave}({label})" for wave in ("cos", "sin") for label in labels[1:])]
    expected, slack = _reference(tested, start, frequencies)
    pairs = zip(_waves(pilot, frequencies), tested.dense(seen), strict=True)
    guesses = sum(np.multiply.outer(wave, reference.density(state)) for wave, state in pairs)
    probes = _probes(tested, guesses / _PILOT - expected)
    conjugates = np.stack([operator.conj().ravel() for _, _, operator in probes], axis=1)

    def read(batch: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        signals, observations = draw(batch)
        states = reference.density(tested.dense(observations)).reshape(len(batch), -1)
        return _waves(signals, frequencies), (states @ conjugates).real

    def compared(samples: np.ndarray, mean: complex, span: float, name: str) -> tuple:
        return samples, mean.real, span, span * slack, f"{name} in step {start.step + 1}"

    weights, values = in_batches(read, _batch_size(tested), keys[_PILOT:])
    means = _Means([], [])
    for j in range(1, len(waves)):
        means.outcomes.append(compared(weights[:, j], np.trace(expected[j]), 2, waves[j]))
    for (j, name, operator), value in zip(probes, values.T, strict=True):
        span, label = (2, f"{waves[j]} × {name}") if j else (1, name)
        mean = np.vdot(operator, expected[j])
        means.states.append(compared(weights[:, j] * value, mean, span, label))
    return means


@per_task
def _reference_work(tested: TaskUnderTest) -> float:
    names = tested.task.outcome_names
    zeros = dict.fromkeys(names, np.zeros(1 + min(len(names), _ALONE) + _PAIRS))
    return single_steps.dry_run(tested, lambda step, rho: step.averaged(rho, zeros, _LATTICES[0]))


def _episode_work(tested: TaskUnderTest) -> float:
    return _step_work(tested) + 10 * tested.space.size**2


_sample = SharedSample(
    _means,
    _EXAMPLES,
    needs=[needs.outcomes, needs.dense_operators],
    effort=lambda _: 1 / 3,
    work=_reference_work,
    sampling=Sampling(_episode_work),
)


@_sample.holds("born", on_a_tableau=circuit_laws.born)
def born(means: _Means) -> None:
    """The outcomes of a step follow the Born rule, alone and in pairs."""
    for comparison in means.outcomes:
        statistics.assert_mean(*comparison)


@_sample.holds("mean-state", on_a_tableau=circuit_laws.mean_state)
def mean_state(means: _Means) -> None:
    """The mean of the conditioned states is the unconditioned evolution, and each state goes with
    its outcomes as it should."""
    for comparison in means.states:
        statistics.assert_mean(*comparison)


@per_task
def _stretched(tested: TaskUnderTest) -> TaskUnderTest:
    """The first steps of the same task, with a longer dt."""
    longer = TaskUnderTest(lambda: remade(tested.env, dt=_STRETCH * tested.env.dt), {})
    longer.steps = min(longer.steps, 2)
    return longer


def _can_be_stretched(tested: TaskUnderTest) -> str | None:
    try:
        _stretched(tested)
    except ValueError as refusal:
        return f"a dt that is {_STRETCH} times as long is refused: {refusal}"
    return None


@holds(
    "long-steps",
    lambda tested, *rest: _EXAMPLES(_stretched(tested), *rest),
    needs=[needs.monitors, needs.dense_operators, _can_be_stretched],
    at="defaults",
    effort=lambda _: 1 / 6,
    sampling=Sampling(lambda tested: _episode_work(_stretched(tested))),
)
def long_steps(tested: TaskUnderTest, **example: Any) -> None:
    """With dt ten times as long, the mean over records is still the unconditioned evolution."""
    for comparison in _means(_stretched(tested), **example, waved=False).states:
        statistics.assert_mean(*comparison)


@holds(
    "outcome-noise",
    _EXAMPLES,
    needs=[needs.outcomes, needs.a_dense_state],
    at="drawn",
    effort=lambda _: 1 / 3,
    sampling=Sampling(lambda tested: 2 * _step_work(tested)),
    on_a_tableau=circuit_laws.outcome_noise,
)
def outcome_noise(tested: TaskUnderTest, pulse: Pulse, step: int, seed: int, episodes: int) -> None:
    """From one state, outcomes are independent of those of other steps and episodes, and of every
    other draw."""
    start = single_steps.midway(tested, pulse, step, seed)
    keys, others = leaf_keys.of_a_run(tested, seed, episodes, start.step, but=("outcomes",))

    def outcomes(state: EpisodeState) -> Columns:
        draw = functools.partial(_drawing_step(tested), state, start.actions[0])
        found = in_batches(lambda batch: draw(batch)[0], _batch_size(tested), keys)
        return statistics.some_of(found, _COLUMNS, seed)

    later = outcomes(with_fields(start.state, step=start.state.step + 1))
    others |= {f"{name} in the next step": values for name, values in later.items()}
    statistics.assert_fresh(outcomes(start.state), others)


def _frequencies(
    tested: TaskUnderTest, pilot: Columns, random: np.random.Generator
) -> tuple[list[str], Columns]:
    """0, then some for one outcome and some for two; each turns by about 1 in a deviation."""
    names = list(tested.task.outcome_names)
    chosen = [[], *([name] for name in random.permutation(names)[:_ALONE])]
    for _ in range(_PAIRS):
        # Neighbours are the likeliest to share a key, or to disturb each other.
        first = random.integers(max(1, len(names) - 1))
        chosen.append(
            names[first : first + 2] if len(chosen) % 2 else list(random.permutation(names)[:2])
        )
    labels, frequencies = [], {name: np.zeros(len(chosen)) for name in names}
    for j, group in enumerate(chosen):
        for name in group:
            values = np.nan_to_num(pilot[name])
            # A rare value must not set a frequency at which it turns by a whole circle.
            spread = max(values.std(), np.ptp(values) / 2.5 if len(set(values)) < 9 else 0)
            scale = spread if np.ptp(values) else abs(values[0]) or 1.0
            turn = random.uniform(0.6, 1.4) * random.choice([-1, 1] if len(group) > 1 else [1])
            frequencies[name][j] = turn / scale
        labels.append(" + ".join(f"{frequencies[name][j]:.3g} {name}" for name in group))
    return labels, frequencies


def _waves(signals: Columns, frequencies: Columns) -> np.ndarray:
    angles = sum(np.outer(signals[name], frequencies[name]) for name in signals)
    return np.hstack([np.cos(angles), np.sin(angles)[:, 1:]])


def _reference(
    tested: TaskUnderTest, start: single_steps.Midway, frequencies: Columns
) -> tuple[np.ndarray, float]:
    """The mean of each of `_waves` times ρ, and how far a right task may lie from them."""
    meter = Meter(single_steps.EXAMPLE_WORK)
    step = single_steps.dense_step(tested, start.state, start.actions[0], meter)
    density = reference.density(tested.dense(start.observation))
    means = step.averaged(density, frequencies, _LATTICES[0])
    slack = 1e-5 + step.coarseness / 2
    if step.coarseness:
        other = step.averaged(density, frequencies, _LATTICES[1])
        slack += np.linalg.norm(means - other, "nuc", axis=(1, 2)).max()
    if tested.task.model.monitors:
        slack += max(_MONITORED, tested.episode.tolerance or 0)
    turned = np.concatenate([means, -1j * means[1:]])
    return (turned + turned.conj().swapaxes(1, 2)) / 2, slack


def _probes(tested: TaskUnderTest, errors: np.ndarray) -> list[tuple[int, str, np.ndarray]]:
    """Operators from 0 to 1, each with the wave by which it is weighed."""
    found = []
    for name in set_ups.measured(tested)[:_OBSERVABLES]:
        spectrum = set_ups.spectrum(tested, name)
        shifted = spectrum.matrix - spectrum.values[0] * np.eye(tested.space.size)
        found.append((0, f"{name}, scaled to [0, 1],", shifted / (np.ptp(spectrum.values) or 1)))
    for j, error in enumerate(np.nan_to_num(errors)):
        # Where the pilot has too much weight: the best projector to tell two states apart.
        levels, vectors = np.linalg.eigh(error)
        excess = vectors[:, levels > 0.1 * levels[-1]]
        found.append((j, "the population of a subspace", excess @ excess.conj().T))
    return found
