"""On a tableau: the joint law of a step's outcomes and stabilisers, against the reference's.

Both sides draw episodes from one state. Events are compared alone, in pairs and by their number.
"""

import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from qenvs.envs.episode import EpisodeState
from qenvs.envs.outcomes import as_row
from qenvs.expressions.deferred import Symbol
from qenvs.testing import leaf_keys, needs, single_steps, statistics
from qenvs.testing.budget import Meter, compiled
from qenvs.testing.circuits import states
from qenvs.testing.circuits.tableau import Tableau, Word
from qenvs.testing.circuits.walk import CircuitStep, episodes_of
from qenvs.testing.properties.circuit_states import dry_run, midway, named
from qenvs.testing.property import DEFAULT, Sampling, SharedSample, drawing, holds, playing
from qenvs.testing.pytrees import in_batches, with_fields
from qenvs.testing.statistics import Columns
from qenvs.testing.task_under_test import Pulse, TaskUnderTest, episode_keys, per_task

_EXAMPLES = drawing("pulse", "step", "seed")
_BATCH, _BATCH_NUMBERS = 1_024, 8_000_000
_TIMES = 2  # as many episodes of the reference
_PILOT = 64  # episodes; it chooses what to compare, and takes no part in the comparison
_COLUMNS = 48  # that are compared with the draws of other steps
_COLUMN_WORK = 1_000


def _step(tested: TaskUnderTest, state: EpisodeState, action: Array, key: Array) -> tuple:
    after = tested.env.step(with_fields(state, key=key), action)[0]
    outcomes = as_row(tested.env._held_outcomes(after), tested.task.outcome_names)
    return outcomes, states.rows_of(after.stored), after.offsets


@per_task
def _episode_work(tested: TaskUnderTest) -> float:
    step = functools.partial(_step, tested, key=episode_keys(0, 1)[0])
    work, branches = dry_run(tested, _PILOT)
    columns = len(tested.task.outcome_names) + len(tested.space.sites)
    # Where nearly every episode gets a tableau of its own, the reference's work grows with them.
    own = _TIMES * work / _PILOT if branches > _PILOT / 2 else 0
    return tested.work_of(step, prune=True) + _COLUMN_WORK * columns + own


@per_task
def _program(tested: TaskUnderTest) -> Callable[..., tuple]:
    each = jax.vmap(functools.partial(_step, tested), (None, None, 0))
    return compiled(each, DEFAULT.episodes * _episode_work(tested))


def _drawn(
    tested: TaskUnderTest, state: EpisodeState, action: Any, keys: np.ndarray, words: list[Word]
) -> tuple[Columns, Columns]:
    """The outcomes and the means of `words` in a step with each key, and the offsets."""

    def batch(keys: np.ndarray) -> tuple:
        outcomes, rows, offsets = _program(tested)(state, action, keys)
        return outcomes, states.means(rows, words), offsets

    size = min(_BATCH, 1 + _BATCH_NUMBERS // len(tested.space.sites) ** 2 * 8)
    outcomes, means, offsets = in_batches(batch, size, keys)
    names = [*tested.task.outcome_names, *_labels(tested, words)]
    return dict(zip(names, [*outcomes.T, *means.T], strict=True)), offsets


def _labels(tested: TaskUnderTest, words: list[Word]) -> list[str]:
    return [f"stabiliser {k} ({named(tested, word)})" for k, word in enumerate(words)]


def _walk(
    tested: TaskUnderTest,
    start: single_steps.Midway,
    state: Tableau,
    episodes: int,
    random: np.random.Generator,
    offsets: Columns | None = None,
) -> CircuitStep:
    """With the `offsets` of other episodes; a pilot has none, and no noise."""
    meter = Meter(single_steps.EXAMPLE_WORK)
    step = single_steps.dense_step(tested, start.state, start.actions[0], meter)
    for name, own in (offsets or {}).items():
        key, moved = Symbol("parameter", name), np.resize(own, episodes) - start.state.offsets[name]
        step.known[key] = step.known[key] + moved
    return CircuitStep(step, state, episodes, random, noise=offsets is not None)


def _stabilisers(pilot: CircuitStep) -> list[Word]:
    ends = (pilot.branches[0], pilot.branches[-1])
    return list(dict.fromkeys(word for branch in ends for word in branch.stabilisers))


class _Samples(NamedTuple):
    """A column has the engine's `episodes`, and then the reference's."""

    outcomes: Columns
    everything: Columns
    episodes: int
    step: int
    seed: int


def samples(tested: TaskUnderTest, pulse: Pulse, step: int, seed: int, episodes: int) -> _Samples:
    (start, state), random = midway(tested, pulse, step, seed), np.random.default_rng([seed, 1])
    words = _stabilisers(_walk(tested, start, state, _PILOT, random))

    def columns(walk: CircuitStep) -> Columns:
        return walk.outcomes | dict(
            zip(_labels(tested, words), map(walk.means, words), strict=True)
        )

    keys = episode_keys(seed, episodes)
    found, offsets = _drawn(tested, start.state, start.actions[0], keys, words)
    expected = columns(_walk(tested, start, state, _TIMES * episodes, random, offsets))
    both = {name: np.concatenate([found[name], expected[name]]) for name in found}
    pilot = columns(_walk(tested, start, state, _PILOT + len(both), random))
    outcomes = {name: both[name] for name in tested.task.outcome_names}
    for names in _parities(pilot):
        label = f"the parity of {', '.join(names[:6])}{', ...' if len(names) > 6 else ''}"
        marks = (both[name] == pilot[name].min() for name in names)
        both[label] = functools.reduce(np.logical_xor, marks).astype(np.int8)
        if names[0] in outcomes:
            outcomes[label] = both[label]
    return _Samples(outcomes, both, episodes, start.step + 1, seed)


def _parities(pilot: Columns) -> Iterator[list[str]]:
    """Random columns whose parity is certain without noise, as a detector's; the last first."""
    names, basis = list(pilot), dict[int, tuple[int, int]]()
    for place, values in enumerate(pilot.values()):
        marks = values == values.min()
        left, used = episodes_of(marks ^ marks[0]), 1 << place
        while left.bit_length() in basis:
            other, its = basis[left.bit_length()]
            left, used = left ^ other, used ^ its
        if left:
            basis[left.bit_length()] = left, used
        elif used != 1 << place:
            yield [names[k] for k in range(place, -1, -1) if used >> k & 1]


def compare(sample: _Samples, columns: Columns) -> None:
    statistics.assert_alike(columns, sample.episodes, f"step {sample.step}", sample.seed)


def reference_work(tested: TaskUnderTest) -> float:
    return playing(1)(tested) + 4 * dry_run(tested, _PILOT)[0]


SAMPLING = Sampling(
    _episode_work, threshold=lambda n: statistics.allowed(0.25, 1, n) * (1 + 1 / _TIMES)
)
_OPTIONS: dict[str, Any] = {"effort": lambda _: 1 / 3, "work": reference_work}
_sample = SharedSample(samples, _EXAMPLES, sampling=SAMPLING, **_OPTIONS)


@_sample.holds("born", needs=[needs.outcomes])
def born(sample: _Samples) -> None:
    """The outcomes of a step have the law that a plain stabiliser simulation gives them."""
    compare(sample, sample.outcomes)


@_sample.holds("mean-state", needs=[needs.chance])
def mean_state(sample: _Samples) -> None:
    """So do the stabilisers after a step, alone and together with its outcomes."""
    compare(sample, sample.everything)


@holds(
    "outcome-noise",
    _EXAMPLES,
    needs=[needs.chance],
    sampling=Sampling(lambda tested: 2 * _episode_work(tested)),
    **_OPTIONS,
)
def outcome_noise(tested: TaskUnderTest, pulse: Pulse, step: int, seed: int, episodes: int) -> None:
    """From one state, outcomes and hidden draws are independent of those of other steps and
    episodes, and of every other draw."""
    start, state = midway(tested, pulse, step, seed)
    words = _stabilisers(_walk(tested, start, state, _PILOT, np.random.default_rng(seed)))
    keys, others = leaf_keys.of_a_run(tested, seed, episodes, start.step, ("outcomes", "hidden"))

    def varying(state: EpisodeState) -> Columns:
        found = _drawn(tested, state, start.actions[0], keys, words)[0]
        return {name: values for name, values in found.items() if np.ptp(values)}

    if columns := statistics.some_of(varying(start.state), _COLUMNS, seed):
        later = varying(with_fields(start.state, step=start.state.step + 1))
        others |= {f"{name} in the next step": later[name] for name in columns if name in later}
        statistics.assert_fresh(columns, others)
