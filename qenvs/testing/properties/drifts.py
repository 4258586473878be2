"""Parameters that drift: their statistics on the clock t, and that each step feels its offsets."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from qenvs.distributions import Telegraph
from qenvs.testing import drift_samples, other_leaves, staged_setups, statistics
from qenvs.testing.drift_laws import Law
from qenvs.testing.drift_samples import Sample
from qenvs.testing.properties import dynamics
from qenvs.testing.property import holds
from qenvs.testing.task_under_test import Pulse, TaskUnderTest

_POINTS = 8  # steps, lags or frequencies of an example
_DISTINCT_LAGS = 1_024  # at which a spectrum is integrated
_sampled = functools.partial(
    holds, examples=drift_samples.examples, at="defaults", effort=lambda _: 1 / 4
)


def _a_spectrum(tested: TaskUnderTest) -> str | None:
    if all(isinstance(drift, Telegraph) for drift in drift_samples.drifts(tested).values()):
        return "a telegraph signal is not Gaussian; `drift-correlation` tests it"
    return "a wait depends on the noise" if drift_samples.follows_the_noise(tested) else None


def _a_reference(tested: TaskUnderTest) -> str | None:
    if tested.task.model.monitors:
        return "a monitored state depends on its whole signal"
    return next(filter(None, (need(tested.noisy) for need in dynamics.propagator.needs)), None)


@_sampled("drift", needs=[drift_samples.drifting])
def stationary(tested: TaskUnderTest, **example: Any) -> None:
    """A drift has its distribution in every step, from the first."""
    _require(_marginals, tested, example)


@_sampled("drift-correlation", needs=[drift_samples.drifting])
def correlation(tested: TaskUnderTest, **example: Any) -> None:
    """A drift has its autocorrelation on the clock t, however long the steps are."""
    _require(_pairs, tested, example)


@_sampled("drift-spectrum", needs=[drift_samples.drifting, _a_spectrum])
def spectrum(tested: TaskUnderTest, **example: Any) -> None:
    """Through a filter W over the episode, a Gaussian drift is normal with the variance
    ∫ S |W|² df."""
    _require(_filters, tested, example)


@_sampled("drift-noise", needs=[drift_samples.drifting])
def independence(tested: TaskUnderTest, **example: Any) -> None:
    """A drift's start and its changes are independent of each other, of other drifts and episodes,
    and of every other draw."""
    _require(_changes, tested, example)


@holds(
    "drift-propagator",
    staged_setups.examples,
    needs=[drift_samples.drifting, _a_reference],
    at="defaults",
)
def propagator(tested: TaskUnderTest, **example: Any) -> str | None:
    """Each step agrees with the dense reference at the offsets that it reports."""
    return dynamics.propagator.test(tested.noisy, **example)


class _Judged:
    """An example's sample, and what the comparisons share."""

    def __init__(self, tested: TaskUnderTest, pulse: Pulse, seed: int, episodes: int) -> None:
        batch, self.others = other_leaves.of_a_run(
            tested, seed, episodes, 1, ["parameter", "drift"]
        )
        self.sample: Sample = drift_samples.sample(tested, pulse, batch)
        self.random, self.steps = np.random.default_rng([seed, 1]), self.sample.times.shape[1]
        self.laws = {n: Law(d, self.random) for n, d in drift_samples.drifts(tested).items()}
        self.is_fair = not drift_samples.follows_the_noise(tested)
        self.covariances = {
            name: law.covariance(self.sample.times[0])
            for name, law in self.laws.items()
            if self.is_fair
        }

    def each(self) -> Iterator[tuple[str, Law, np.ndarray]]:
        return ((name, law, self.sample.offsets[name]) for name, law in self.laws.items())

    def given(self, name: str, first: int, second: int) -> np.ndarray:
        """The ranks of one step's offsets given another's, for as many episodes as can be had."""
        law, offsets = self.laws[name], self.sample.offsets[name]
        if self.is_fair:
            rho = np.clip(self.covariances[name][first, second], -1, 1)
        else:
            lags = self.sample.times[:, second] - self.sample.times[:, first]
            if not law.is_markov and len(np.unique(lags)) > _DISTINCT_LAGS:
                lags, offsets = lags[:_DISTINCT_LAGS], offsets[:_DISTINCT_LAGS]
            rho = law.correlation(lags)
        return law.ranks_given(offsets[:, first], offsets[:, second], rho)


def _require(
    test: Callable[[_Judged], None], tested: TaskUnderTest, example: dict[str, Any]
) -> None:
    """The properties get the same examples, so a sample is drawn once and judged by all."""

    def findings() -> dict[Callable[[_Judged], None], str]:
        judged = _Judged(tested, **example)
        found: dict[Callable[[_Judged], None], str] = {}
        for each in (_marginals, _pairs, _filters, _changes):
            try:
                each(judged)
            except AssertionError as error:
                found[each] = str(error)
        return found

    if finding := tested.once(("drifted", repr(sorted(example.items()))), findings).get(test):
        raise AssertionError(finding)


def _spread(most: int) -> list[int]:
    """From 1 to `most`, evenly over the orders of magnitude."""
    return np.unique(np.geomspace(1, most, _POINTS).round()).astype(int).tolist() if most else []


def _marginals(judged: _Judged) -> None:
    for name, law, offsets in judged.each():
        for step in _spread(judged.steps if judged.is_fair else 1):
            found = law.ranks(offsets[:, step - 1])
            statistics.assert_uniform(found, f"The offset of {name} in step {step}", law.slack)


def _pairs(judged: _Judged) -> None:
    """Where waits follow the noise, an offset is a fair sample only given all that went before."""
    for name, law, offsets in judged.each():
        pairs = [(0, 1)][: judged.steps - 1]
        for lag in _spread(judged.steps - 1) if judged.is_fair else ():
            first = int(judged.random.integers(judged.steps - lag))
            pairs.append((first, first + lag))
        for first, second in pairs:
            what = f"Given that of step {first + 1}, the offset of {name} in step {second + 1}"
            found = _outwards(judged.given(name, first, second), offsets[:, first])
            statistics.assert_uniform(found, what, law.slack)
        if law.is_markov and judged.steps > 2:  # its changes are independent, so they can be pooled
            pooled = [
                _outwards(judged.given(name, k, k + 1), offsets[:, k])
                for k in range(judged.steps - 1)
            ]
            statistics.assert_uniform(np.stack(pooled), f"Given the last one, the offset of {name}")


def _outwards(ranks: np.ndarray, earlier: np.ndarray) -> np.ndarray:
    """Else too strong a correlation would raise as many ranks as it lowers."""
    return np.where(earlier[: len(ranks)] > 0, ranks, 1 - ranks)


def _filters(judged: _Judged) -> None:
    """Hann's window keeps strong slow noise out of the faster filters."""
    places = (np.arange(judged.steps) + 0.5) / judged.steps
    for name, law, offsets in judged.each():
        if not judged.is_fair or isinstance(law.drift, Telegraph):
            continue
        for cycles in [0, *_spread(judged.steps // 2)]:
            phase = judged.random.uniform(0, 2 * np.pi) if cycles else 0
            weights = np.sin(np.pi * places) ** 2 * np.cos(2 * np.pi * cycles * places + phase)
            weights /= np.linalg.norm(weights)
            found = law.normal_ranks(
                offsets @ weights, weights @ judged.covariances[name] @ weights
            )
            what = f"The part of {name} with {cycles} cycles in {judged.steps} steps"
            statistics.assert_uniform(found, what, law.slack)


def _changes(judged: _Judged) -> None:
    columns = {}
    for name, law, offsets in judged.each():
        columns[f"{name} at the start"] = law.ranks(offsets[:, 0])
        # A spectrum is drawn whole at the start.
        for step in range(1, min(judged.steps, 3) if law.is_markov else 0):
            columns[f"{name} in step {step + 1}"] = judged.given(name, step - 1, step)
    statistics.assert_independent(columns)
    statistics.assert_fresh(columns)
    statistics.assert_independent(columns, judged.others)
