"""The distribution of a step's outcomes, and of the states that go with them.

Outcomes Y are compared through the mean of exp(i Σ k Y) at a few frequencies k. That is bounded
for currents and clicks too, and it tells how outcomes go together, and with the state.
"""

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np

from qenvs.testing import needs, noisy_setups, other_leaves, staged_setups, statistics
from qenvs.testing.dense.step import DenseStep
from qenvs.testing.dense.work import Work
from qenvs.testing.property import holds
from qenvs.testing.task_under_test import Pulse, TaskUnderTest, episode_keys
from qenvs.wrappers.remade import remade

Signals = dict[str, np.ndarray]
_MONITORED = 2e-3  # of its scale, to which a monitored step is right
_LATTICES = (12, 7.3)  # where their sums differ, a feedback is too fast for them
_STRETCH = 10
_PILOT = 256  # episodes that choose what to compare, and take no part in the comparison
_ALONE, _PAIRS, _OBSERVABLES, _COLUMNS = 2, 2, 6, 6  # the most of each in an example


def _dry_run(tested: TaskUnderTest, step: DenseStep, state: np.ndarray) -> None:
    names = tested.task.outcome_names
    count = 1 + min(len(names), _ALONE) + _PAIRS
    step.averaged(state, dict.fromkeys(names, np.zeros(count)), _LATTICES[0])


_affordable = staged_setups.affordable("the dense reference would take too long", _dry_run)
_sampled = functools.partial(
    holds, examples=staged_setups.sampled_examples, effort=staged_setups.effort
)
_AGAINST_THE_REFERENCE = [
    needs.outcomes,
    needs.dense_operators,
    staged_setups.can_be_sampled,
    _affordable,
]


@_sampled("born", needs=_AGAINST_THE_REFERENCE)
@staged_setups.within_bounds
def born(tested: TaskUnderTest, **example: Any) -> None:
    """The outcomes of a step follow the Born rule, alone and in pairs."""
    _require("outcomes", tested, example)


@_sampled("mean-state", needs=_AGAINST_THE_REFERENCE)
@staged_setups.within_bounds
def mean_state(tested: TaskUnderTest, **example: Any) -> None:
    """The mean of the conditioned states is the unconditioned evolution, and each state goes with
    its outcomes as it should."""
    _require("states", tested, example)


def _stretched(tested: TaskUnderTest) -> TaskUnderTest:
    """The first steps of the same task, with a longer dt."""

    def make() -> TaskUnderTest:
        longer = TaskUnderTest(lambda: remade(tested.env, dt=_STRETCH * tested.env.dt), {})
        longer.steps = min(longer.steps, 2)
        return longer

    return tested.once("stretched", make)


def _can_be_stretched(tested: TaskUnderTest) -> str | None:
    try:
        return staged_setups.can_be_sampled(_stretched(tested))
    except ValueError as refusal:
        return f"a dt that is {_STRETCH} times as long is refused: {refusal}"


@holds(
    "long-steps",
    lambda tested, *rest: staged_setups.sampled_examples(_stretched(tested), *rest),
    needs=[needs.monitors, needs.dense_operators, _can_be_stretched],
    at="defaults",
    effort=lambda tested: staged_setups.effort(_stretched(tested)) / 2,
)
@staged_setups.within_bounds
def long_steps(tested: TaskUnderTest, pulse: Pulse, step: int, seed: int, episodes: int) -> None:
    """With dt ten times as long, the mean over records is still the unconditioned evolution."""
    findings = _findings(_stretched(tested), pulse, step, seed, episodes, with_outcomes=False)
    if finding := findings.get("states"):
        raise AssertionError(finding)


@_sampled(
    "outcome-noise",
    needs=[needs.outcomes, needs.a_dense_state, staged_setups.can_be_sampled],
    at="drawn",
)
def outcome_noise(tested: TaskUnderTest, pulse: Pulse, step: int, seed: int, episodes: int) -> None:
    """From one state, outcomes are independent of those of other steps and episodes, and of every
    other draw."""
    start = staged_setups.start_at(tested, pulse, step, seed)
    batch, others = other_leaves.of_a_run(tested, seed, episodes, start.step, but=["outcome"])
    now, later = (
        _joined([signals for signals, _ in _batches(tested, state, start.actions[0], batch)])
        for state in (
            start.state,
            staged_setups.with_fields(start.state, step=start.state.step + 1),
        )
    )
    names = np.random.default_rng(seed).permutation(list(now))[:_COLUMNS].tolist()
    others |= {f"{name} in the next step": later[name] for name in names}
    statistics.assert_independent({name: now[name] for name in names}, others)
    statistics.assert_fresh({name: now[name] for name in names})


def _require(part: str, tested: TaskUnderTest, example: dict[str, Any]) -> None:
    """Both properties get the same examples, so a sample is drawn once and judged for both."""
    label = ("sampled", repr(sorted(example.items())))
    if finding := tested.once(label, lambda: _findings(tested, **example)).get(part):
        raise AssertionError(finding)


def _findings(
    tested: TaskUnderTest,
    pulse: Pulse,
    step: int,
    seed: int,
    episodes: int,
    with_outcomes: bool = True,
) -> dict[str, str]:
    start, batch = (
        staged_setups.start_at(tested, pulse, step, seed),
        episode_keys(seed, episodes + _PILOT),
    )
    sample = functools.partial(_batches, tested, start.state, start.actions[0])
    signals, seen = zip(*sample(batch[:_PILOT]), strict=True)
    pilot = _joined(signals)
    labels, frequencies = _frequencies(pilot, np.random.default_rng(seed))
    if not with_outcomes:
        labels, frequencies = labels[:1], {name: k[:1] for name, k in frequencies.items()}
    expected, slack = _reference(tested, start, frequencies, staged_setups.allowance())
    # Hermitian parts: the means of ρ, and of each cosine and each sine times ρ.
    turned = np.concatenate([expected, -1j * expected[1:]])
    expected = (turned + turned.conj().swapaxes(1, 2)) / 2
    waves = ["1", *(f"{wave}({label})" for wave in ("cos", "sin") for label in labels[1:])]
    guesses = _mean_states(tested, np.concatenate(seen), _waves(pilot, frequencies))
    probes = _probes(tested, guesses - expected)
    operators = np.stack([operator for _, _, operator in probes])
    weights, values = [], []
    for found, observations in sample(batch[_PILOT:]):
        weights.append(_waves(found, frequencies))
        values.append(_expectations(tested, observations, operators))
    weight, value, findings = np.concatenate(weights), np.concatenate(values), dict[str, str]()
    where = f"in step {start.step + 1}"

    def compare(part: str, samples: np.ndarray, mean: Any, span: float, name: str) -> None:
        try:
            statistics.assert_mean(samples, float(mean.real), span, span * slack, f"{name} {where}")
        except AssertionError as error:
            findings.setdefault(part, str(error))

    for j in range(1, len(waves)):
        compare("outcomes", weight[:, j], np.trace(expected[j]), 2, waves[j])
    for column, (j, name, operator) in enumerate(probes):
        samples, mean = weight[:, j] * value[:, column], np.vdot(operator, expected[j])
        compare("states", samples, mean, 2 if j else 1, f"{waves[j]} × {name}" if j else name)
    return findings


def _batches(
    tested: TaskUnderTest, state: Any, action: np.ndarray, batch: np.ndarray
) -> Iterator[tuple[Signals, np.ndarray]]:
    """A step with each key: its outcomes, with currents integrated, and its observations."""
    currents = [m.name for m in tested.task.model.monitors if m.monitor == "homodyne"]
    size = staged_setups.batch_size(tested)
    for first in range(0, len(batch), size):
        part = batch[first : first + size]
        states, actions = staged_setups.copies((state, action), len(part))
        states = staged_setups.with_fields(states, key=part)
        after, timesteps = staged_setups.stepped(tested, states, actions, {})
        signals = tested.env.outcomes(after)
        signals |= {name: signals[name] * (after.t - state.t) for name in currents}
        yield signals, timesteps.observation  # type: ignore[misc]


def _joined(parts: Any) -> Signals:
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def _frequencies(pilot: Signals, random: np.random.Generator) -> tuple[list[str], Signals]:
    """0, then some for one outcome and some for two; each turns by about 1 in a deviation."""
    names = list(pilot)
    chosen = [[], *([name] for name in random.permutation(names)[:_ALONE])]
    for _ in range(_PAIRS):
        # Neighbours are the likeliest to share a key, or to disturb each other.
        first = random.integers(max(1, len(names) - 1))
        chosen.append(
            names[first : first + 2] if len(chosen) % 2 else list(random.permutation(names)[:2])
        )
    frequencies = {name: np.zeros(len(chosen)) for name in names}
    for j, group in enumerate(chosen):
        for name in group:
            values = np.nan_to_num(pilot[name])
            # A rare value must not set a frequency at which it turns by a whole circle.
            spread = max(values.std(), np.ptp(values) / 2.5 if len(set(values)) < 9 else 0)
            scale = spread if np.ptp(values) else abs(values[0]) or 1.0
            turn = random.uniform(0.6, 1.4) * random.choice([-1, 1] if len(group) > 1 else [1])
            frequencies[name][j] = turn / scale
    labels = [
        " + ".join(f"{frequencies[name][j]:.3g} {name}" for name in group)
        for j, group in enumerate(chosen)
    ]
    return labels, frequencies


def _waves(signals: Signals, frequencies: Signals) -> np.ndarray:
    angles = sum(np.outer(signals[name], frequencies[name]) for name in signals)
    return np.hstack([np.cos(angles), np.sin(angles)[:, 1:]])


def _reference(
    tested: TaskUnderTest, start: staged_setups.Start, frequencies: Signals, work: Work
) -> tuple[np.ndarray, float]:
    """The means of exp(i Σ k Y) ρ, and how far a right task may lie from them."""
    step = staged_setups.dense_step(tested, start.state, start.actions[0], work)
    means = step.averaged(start.density, frequencies, _LATTICES[0])
    slack = 1e-5 + step.coarseness / 2
    if step.coarseness:
        other = step.averaged(start.density, frequencies, _LATTICES[1])
        slack += np.linalg.norm(means - other, "nuc", axis=(1, 2)).max()
    if tested.task.model.monitors:
        slack += max(_MONITORED, tested.episode.tolerance or 0)
    return means, slack


def _probes(tested: TaskUnderTest, errors: np.ndarray) -> list[tuple[int, str, np.ndarray]]:
    """Operators from 0 to 1, each with the wave by which it is weighed."""
    found = []
    for name in noisy_setups.measured(tested)[:_OBSERVABLES]:
        spectrum = noisy_setups.spectrum(tested, name)
        shifted = spectrum.matrix - spectrum.values[0] * np.eye(tested.space.size)
        found.append((0, f"{name}, scaled to [0, 1],", shifted / (np.ptp(spectrum.values) or 1)))
    for j, error in enumerate(np.nan_to_num(errors)):
        # Where the pilot has too much weight: the best projector to tell two states apart.
        levels, vectors = np.linalg.eigh(error)
        excess = vectors[:, levels > 0.1 * levels[-1]]
        found.append((j, "the population of a subspace", excess @ excess.conj().T))
    return found


def _states(tested: TaskUnderTest, observations: np.ndarray) -> np.ndarray:
    parts = observations[:, : tested.entries].reshape(-1, 2, *tested.episode.engine.storage.shape)
    return parts[:, 0] + 1j * parts[:, 1]


def _mean_states(tested: TaskUnderTest, observations: np.ndarray, waves: np.ndarray) -> np.ndarray:
    states, weights = _states(tested, observations), waves.T / len(waves)
    if tested.episode.engine.storage.form == "ket":
        return (states[:, :, 0].T * weights[:, None, :]) @ states[:, :, 0].conj()
    return np.tensordot(weights, states, 1)


def _expectations(
    tested: TaskUnderTest, observations: np.ndarray, operators: np.ndarray
) -> np.ndarray:
    if tested.episode.engine.storage.form == "ket":
        kets = _states(tested, observations)[:, :, 0]
        return ((kets.conj() @ operators) * kets).sum(axis=2).real.T
    flat = np.stack([operators.real, operators.imag], axis=1).reshape(len(operators), -1)
    return observations[:, : tested.entries] @ flat.T
