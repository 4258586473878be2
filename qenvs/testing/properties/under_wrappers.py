"""Under noise and measurement, every draw has a key of its own, and no observation leaks."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax import Array

from qenvs import keys
from qenvs.engines.stabiliser.storage import StabiliserStorage
from qenvs.envs.episode import EpisodeState
from qenvs.testing import leaf_keys, needs, reference, set_ups
from qenvs.testing.budget import compiled
from qenvs.testing.circuits.states import scrambled
from qenvs.testing.property import drawing, holds
from qenvs.testing.pytrees import assert_close, assert_same, at, require
from qenvs.testing.set_ups import BATCH, Observing, partial_view, play
from qenvs.testing.task_under_test import (
    Played,
    Pulse,
    TaskUnderTest,
    episode_keys,
    per_task,
    played,
)

SetUp = dict[str, Any]
_MOST_STEPS = 1_000  # whose keys are compared
_BLIND = {"observation": "time"}
_EXACT = {"observation": "state", "diagnostics": True}
_wrapped = functools.partial(
    holds,
    examples=drawing("pulse", "seed", set_up=set_ups.choices),
    at="defaults",
    work=lambda tested: 3 * BATCH * min(tested.steps, set_ups.STEPS) * tested.cost,
)


@holds("keys", drawing("seed"), at="fixed")
def distinct_keys(tested: TaskUnderTest, seed: int) -> None:
    """The leaf keys of an episode, and of the next one, are all distinct."""
    # Two of n keys agree by chance with a probability of n² / 2^65, but not in two runs.
    found = (jax.tree.leaves(_keys_of_two(tested)(run)) for run in episode_keys(seed, 2))
    runs = [np.hstack(leaves).reshape(-1, 2) for leaves in found]
    repeats = min(len(rows) - len(np.unique(rows, axis=0)) for rows in runs)
    require(not repeats, f"{repeats} of {len(runs[0])} leaf keys repeat another one.")


@per_task
def _keys_of_two(tested: TaskUnderTest) -> Callable[[np.ndarray], dict[str, np.ndarray]]:
    leaves, steps = leaf_keys.listing(tested), np.arange(min(tested.env.horizon, _MOST_STEPS) + 1)
    each = jax.vmap(lambda run, number: leaves(keys.episode_key(run, number), steps), (None, 0))
    return compiled(lambda run: each(run, np.arange(2)))


@_wrapped("draws", needs=[needs.shots])
def draws(tested: TaskUnderTest, set_up: SetUp, pulse: Pulse, seed: int) -> None:
    """Each draw is unchanged, bit for bit, by other shots, observables and wrappers."""
    order, batch, every = set_up["order"], episode_keys(seed, BATCH), partial_view(tested, set_up)
    names, actions = every["observables"], set_ups.actions(tested, pulse)
    assert_same(
        _noise_alone(tested, order[::-1], _BLIND)(actions, batch),
        _noise_alone(tested, order, every)(actions, batch),
        "With no measurement and another order, the draw of ",
    )
    some = names[::-2]
    full = play(tested, order, every, pulse, batch).timesteps.observation
    part = play(tested, order[::-1], every | {"observables": some}, pulse, batch)
    for column, (probe, place) in enumerate(np.ndindex(set_ups.inputs(tested), len(some))):
        assert_same(
            part.timesteps.observation[..., column],
            full[..., probe * len(names) + names.index(some[place])],
            f"With other observables and another order, the estimate of {some[place]}",
        )


@per_task
def _noise_alone(tested: TaskUnderTest, order: list[str], observing: Observing) -> Callable:
    """A program that returns nothing else, since how XLA rounds depends on what it fuses."""
    env = set_ups.wrapped(tested, order, observing)

    def noise(actions: Array, key: Array) -> dict[str, Any]:
        return _noise(played(env, actions, env.reset(key), {}).states)

    return compiled(jax.vmap(noise, (None, 0)))


@_wrapped("batch")
def batch(tested: TaskUnderTest, set_up: SetUp, pulse: Pulse, seed: int) -> None:
    """An episode depends neither on its place in a batch nor on the others there."""
    first, second = episode_keys(seed, BATCH), episode_keys(seed + 1, BATCH)
    second[-1], observing = first[0], partial_view(tested, set_up)
    one, other = (play(tested, set_up["order"], observing, pulse, k) for k in (first, second))
    assert_same(at(_noise(other.states), -1), at(_noise(one.states), 0), "The draw of ")
    assert_same(at(other.timesteps, -1), at(one.timesteps, 0), "In another batch: ", 1e-11)


@_wrapped("time-mode", needs=[needs.the_time_mode])
def time_mode(tested: TaskUnderTest, set_up: SetUp, pulse: Pulse, seed: int) -> None:
    """In the "time" mode, different states give identical observations and `info`."""
    episodes, running = _from_two_states(tested, set_up["order"], _BLIND, pulse, seed)
    usual, other = ({"observation": t.observation, "info": t.info} for _, t in episodes)
    assert_same(at(other, running), at(usual, running), "From another state, ")


@_wrapped("record-mode", needs=[needs.outcomes])
def record_mode(tested: TaskUnderTest, set_up: SetUp, pulse: Pulse, seed: int) -> None:
    """In the "record" mode, the observation and `info` depend on the state only through the
    outcomes that have arrived, which stand where `history` and `delay` put them."""
    order, names = set_up["order"], tested.task.outcome_names
    episodes, running = _from_two_states(tested, order, partial_view(tested, set_up), pulse, seed)
    commands = reference.commands(tested.task, set_ups.actions(tested, pulse))
    width, rest = len(names) + tested.env.action_dim, []
    for states, timesteps in episodes:
        seen, read = np.array(timesteps.observation), tested.env.outcomes(states)
        for block in range(set_up["history"]):
            first = block * width
            for column, name in enumerate(names, first):
                arrived = _earlier(np.asarray(read[name]), block + set_up["delay"])
                what = f"{name} in block {block} of the observation"
                assert_close(seen[..., column][running], arrived[running], 0, what)
                seen[..., column] = 0
            # Control errors outside the observer change what it is commanded.
            if order.index("controls") < order.index("observation"):
                for column, given in enumerate(commands.T, first + len(names)):
                    expected = np.broadcast_to(_earlier(np.append(0, given), block), running.shape)
                    what = f"A command in block {block} of the observation"
                    assert_close(seen[..., column][running], expected[running], 0, what)
        if needs.the_time_mode(tested):  # the shown variables follow the outcomes
            seen = seen[..., : -sum(v.size for v in tested.task.variables.values() if v.shown)]
        rest.append(at({"observation": seen, "info": timesteps.info}, running))
    assert_same(rest[1], rest[0], "From another state, and apart from the outcomes, ")


@_wrapped("info", needs=[needs.shots])
def info(tested: TaskUnderTest, set_up: SetUp, pulse: Pulse, seed: int) -> None:
    """With shots, nothing in `info` depends on the state, and `shots_used` is the cost."""
    observing = partial_view(tested, set_up)
    episodes, running = _from_two_states(tested, set_up["order"], observing, pulse, seed)
    usual, other = (at(timesteps.info, running) for _, timesteps in episodes)
    assert_same(other, usual, "From another state, info")
    cost = set_up["shots"] * len(observing["observables"]) * set_ups.inputs(tested)
    assert_close(usual["shots_used"], cost, 0, "shots_used")


@_wrapped("lattice", needs=[needs.shots, needs.spectra])
def lattice(tested: TaskUnderTest, set_up: SetUp, pulse: Pulse, seed: int) -> None:
    """With shots, each entry of the observation is a mean of that many eigenvalues."""
    shots, observing = set_up["shots"], partial_view(tested, set_up)
    episodes = play(tested, set_up["order"], observing, pulse, episode_keys(seed, BATCH))
    for column, name in enumerate(observing["observables"] * set_ups.inputs(tested)):
        (values, resolution), sums = set_ups.eigenvalues(tested, name), np.zeros(1)
        if values is None:
            continue
        for _ in range(shots):
            sums = np.unique(np.add.outer(sums, values))
        for value in np.unique(episodes.timesteps.observation[..., column]):
            is_mean = abs(sums / shots - value).min() <= resolution
            require(is_mean, f"{name} = {value!r} is no mean of eigenvalues.")


@_wrapped("modes", needs=[needs.a_dense_state])
def modes(tested: TaskUnderTest, set_up: SetUp, pulse: Pulse, seed: int) -> None:
    """The mode changes neither the dynamics nor the reward, and `diagnostics` are exact."""
    order, batch = set_up["order"], episode_keys(seed, BATCH)
    # A circuit may have no state to show, so it is played without an observer.
    unobserved = [name for name in order if name != "observation" or not tested.is_circuit]
    exact = play(tested, unobserved, _EXACT, pulse, batch)
    blind = [] if needs.the_time_mode(tested) else [_BLIND]
    views = [*blind, partial_view(tested, set_up)]
    if tested.is_circuit:
        views.append(views[0] | {"diagnostics": True})
    for observing in views:
        found = play(tested, order, observing, pulse, batch)
        what = f"In the mode {observing['observation']}, "
        assert_same(_course(tested, found), _course(tested, exact), what, 1e-11)
    reported = {name: exact.timesteps.info[name] for name in tested.task.info_names}
    diagnosed = found if tested.is_circuit else exact
    assert_same(diagnosed.timesteps.info["diagnostics"], reported, "diagnostics", 1e-11)


def _from_two_states(
    tested: TaskUnderTest, order: list[str], observing: Observing, pulse: Pulse, seed: int
) -> tuple[list[Played], np.ndarray]:
    """The same keys and actions, from the initial state and from another; and where both run."""
    env, random = tested.env, np.random.default_rng(seed)
    run = functools.partial(play, tested, order, observing, keys=episode_keys(seed, BATCH))
    stirred = run(random.uniform(env.action_low, env.action_high, (3, env.action_dim)).tolist())
    stored = at(stirred.states.stored, np.s_[:, -1])
    if isinstance(stored.layout, StabiliserStorage):  # a few gates leave most qubits as they were
        stored = scrambled(at(stirred.states.stored, np.s_[:, 0]), random)
    usual, other = run(pulse), run(pulse, stored=stored)
    # An early end depends on the state, and `done` is meant to show it.
    steps = np.minimum(usual.states.step, other.states.step)
    return [usual, other], steps == np.arange(steps.shape[1])


def _earlier(values: np.ndarray, steps: int) -> np.ndarray:
    """Time is on the last axis, and what precedes the episode is 0."""
    before = np.zeros((*values.shape[:-1], steps))
    return np.concatenate([before, values], axis=-1)[..., : values.shape[-1]]


def _noise(states: EpisodeState) -> dict[str, Any]:
    # A ket or a unitary is orthogonalised, and how that rounds depends on the program.
    numbers = {n: v for n, v in states.carries.get("draws", {}).items() if v.dtype.kind != "c"}
    found = {"parameters": states.offsets, "calibration": states.own, "controls": states.applied}
    return found | {"random": numbers}


def _course(tested: TaskUnderTest, episodes: Played) -> dict[str, Any]:
    states, timesteps = episodes
    found = {"state": states.stored, "outcomes": tested.env.outcomes(states)}
    return found | {"reward": timesteps.reward, "done": timesteps.done}
