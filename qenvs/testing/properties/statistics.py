"""The distribution of estimates, as an environment reports them."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import equinox as eqx
import jax
import numpy as np
from hypothesis import strategies as st
from jax import Array

from qenvs.envs.loop import run_steps
from qenvs.testing import needs, noisy_setups, reference, statistics, strategies
from qenvs.testing.property import Profile, holds
from qenvs.testing.task_under_test import Pulse, TaskUnderTest, at, episode_keys
from qenvs.wrappers import ObservationModel

Entry = tuple[str, np.ndarray, np.ndarray, np.ndarray]
_STEPS = 2
_MOST_COLUMNS = 24  # that are compared in pairs


def _sample(tested: TaskUnderTest, profile: Profile, _: int) -> dict[str, st.SearchStrategy]:
    return {
        "pulse": strategies.pulses(tested.env),
        "step": st.integers(0, max(0, tested.steps - _STEPS)),
        "shots": st.sampled_from([1000, 3][: 1 + profile.is_thorough]),
        "sampler": noisy_setups.samplers(profile),
        "seed": strategies.seeds(),
        "episodes": st.just(profile.episodes),
    }


def _estimates(
    tested: TaskUnderTest,
    pulse: Pulse,
    step: int,
    shots: int,
    seed: int,
    episodes: int,
    sampler: str = "default",
) -> Iterator[Entry]:
    """For each entry of two observations: its name, its estimates, and its exact distribution."""
    names, probes = noisy_setups.measured(tested), noisy_setups.probes(tested)

    def prepare() -> Any:
        env = ObservationModel(
            tested.env, probes=probes, **noisy_setups.with_shots(tested, shots, sampler)
        )

        def observe(state: Any, actions: Array, key: Array) -> Array:
            start = eqx.tree_at(lambda s: s.key, state, key), None
            run = run_steps(env, actions, key, lambda s: s.timestep.observation, start=start)
            return run.records

        # Only the keys differ, so the state is propagated once.
        return jax.jit(jax.vmap(observe, (None, None, 0)))

    states, outcomes = tested.play(pulse)
    actions = tested.actions(pulse)[step : step + _STEPS]
    program = tested.once(("estimates", shots, sampler), prepare)
    seen = np.asarray(program(at(states, step), actions, episode_keys(seed, episodes)))
    for later in range(len(actions)):
        if later and outcomes.done[step + later]:
            return  # an ended episode repeats its last observation
        exact = tested.dense(outcomes.observation[step + 1 + later])
        inputs = [exact] if probes is None else [reference.mapped(exact, p) for p in probes]
        for column, (probe, name) in enumerate((p, n) for p in range(len(inputs)) for n in names):
            spectrum = noisy_setups.spectrum(tested, name)
            label = f"{name} after step {step + 1 + later}" + f" on probe {probe}" * bool(probes)
            yield label, seen[:, later, column], spectrum.values, spectrum.chances(inputs[probe])


_statistical = functools.partial(
    holds,
    examples=_sample,
    needs=[needs.shots, needs.a_dense_state, needs.dense_operators],
    at="drawn",
)


@_statistical("unbiased")
def unbiased(tested: TaskUnderTest, **example: Any) -> None:
    """The mean of an estimate is Tr[O ρ]."""
    _require(_mean, tested, example)


@_statistical("variance")
def variance(tested: TaskUnderTest, **example: Any) -> None:
    """The variance of an estimate is (<O²> − <O>²) / n."""
    _require(_spread, tested, example)


@_statistical("uncorrelated")
def uncorrelated(tested: TaskUnderTest, **example: Any) -> None:
    """Shot noise is independent across observables, steps and episodes."""
    _require(_independence, tested, example)


def _require(test: Callable[..., None], tested: TaskUnderTest, example: dict[str, Any]) -> None:
    """The three properties get the same examples, so a sample is drawn once and judged by all."""

    def findings() -> dict[Callable[..., None], str]:
        entries, found = list(_estimates(tested, **example)), {}
        for each in (_mean, _spread, _independence):
            try:
                each(entries, example)
            except AssertionError as error:
                found[each] = str(error)
        return found

    finding = tested.once(("findings", repr(sorted(example.items()))), findings).get(test)
    if finding is not None:
        raise AssertionError(finding)


def _mean(entries: list[Entry], example: dict[str, Any]) -> None:
    for name, estimates, values, chances in entries:
        statistics.assert_unbiased(estimates, values, chances, example["shots"], name)


def _spread(entries: list[Entry], example: dict[str, Any]) -> None:
    for name, estimates, values, chances in entries:
        statistics.assert_variance(estimates, values, chances, example["shots"], name)


def _independence(entries: list[Entry], example: dict[str, Any]) -> None:
    kept = np.random.default_rng(example["seed"]).permutation(len(entries))[:_MOST_COLUMNS]
    columns = {entries[k][0]: entries[k][1] for k in sorted(kept)}
    statistics.assert_independent(columns)
    for name, estimates in columns.items():
        first, second = estimates[: len(estimates) // 2 * 2].reshape(-1, 2).T
        statistics.assert_independent({name: first, "the next episode": second})
