"""The properties have teeth: each planted fault fails the property that is about it."""

import dataclasses
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from qenvs import keys, testing
from qenvs.engines.amplitudes import plan, reach
from qenvs.envs import StateTransfer
from qenvs.measurement import multinomial, outcomes
from qenvs.measurement.estimator import Estimator
from qenvs.models import HamiltonianModel
from qenvs.wrappers import observation
from tests.oracle import lowering

LOWER = lowering(3)


def ladder():
    observables = {"n": LOWER.T @ LOWER, "excited": np.diag([0.0, 1, 1])}
    model = HamiltonianModel(
        np.diag([0, 0.1, 0.3]),
        [LOWER + LOWER.T],
        initial_state=np.eye(3)[0],
        observables=observables,
    )
    return StateTransfer(model, np.eye(3)[1], horizon=4, dt=0.3, action_bound=1.0)


def after(patch, owner, name, change):
    """Replace a function by `change(its result, *its arguments)`."""
    original = getattr(owner, name)
    patch.setattr(owner, name, lambda *given, **named: change(original(*given, **named), *given))


def one_percent_bias(patch):
    after(patch, Estimator, "estimates", lambda estimates, *_: 1.01 * estimates)


def one_percent_in_the_odds(patch):
    original = multinomial.binomial
    patch.setattr(multinomial, "binomial", lambda u, n, a, b, m: original(u, n, 1.04 * a, b, m))


def gaussian_noise(patch):
    def normal(uniform, trials, hits, misses, _):
        p = jnp.nan_to_num(hits / (hits + misses))
        return trials * p + jnp.sqrt(abs(trials * p * (1 - p))) * jax.scipy.special.ndtri(uniform)

    patch.setattr(multinomial, "binomial", normal)


def twice_the_shots(patch):
    original = Estimator.estimates
    patch.setattr(Estimator, "estimates", lambda own, x, n, *rest: original(own, x, 2 * n, *rest))


def unmerged_outcomes(patch):
    patch.setattr(outcomes, "resolution", lambda _: -1.0)


def one_key_for_all_observables(patch):
    original = keys.measurement_key
    patch.setattr(keys, "measurement_key", lambda key, t, j: original(key, t, 0 * j))


def one_key_for_all_steps(patch):
    original = keys.measurement_key
    patch.setattr(keys, "measurement_key", lambda key, t, j: original(key, 0 * t, j))


def keys_by_chosen_place(patch):
    def renumber(_, instrument, *__):
        instrument._place = {name: j for j, name in enumerate(instrument.names)}

    after(patch, observation.Instrument, "__init__", renumber)


def fidelity_in_info(patch):
    patch.setattr(observation, "COSTS", (*observation.COSTS, "fidelity"))


def in_info(patch, leaked):
    """An observer's `info` also gets `leaked(env, state, timestep)` of what it wraps."""

    def changed(result, observer, state, timestep, *_):
        info = result[1].info | leaked(observer.env, state, timestep)
        return result[0], dataclasses.replace(result[1], info=info)

    after(patch, observation.ObservationModel, "_observed", changed)


def exact_value_as_shots_used(patch):
    in_info(patch, lambda env, state, timestep: {"shots_used": timestep.info["fidelity"]})


def dropped_entry(patch):
    after(patch, reach, "reachable_states", lambda states, _: states[:-1])


def short_series(patch):
    patch.setitem(plan.TOLERANCE, 8, 1e-6)


@pytest.mark.parametrize(
    ("plant", "failing", "passing"),
    [
        (one_percent_bias, ["unbiased"], ["uncorrelated"]),
        (one_percent_in_the_odds, ["unbiased"], ["counts"]),
        (gaussian_noise, ["counts", "lattice"], []),
        (twice_the_shots, ["variance"], ["unbiased"]),
        (unmerged_outcomes, ["outcomes", "eigenstate"], ["counts"]),
        (one_key_for_all_observables, ["keys", "uncorrelated"], ["unbiased"]),
        (one_key_for_all_steps, ["keys", "uncorrelated"], ["variance"]),
        (keys_by_chosen_place, ["draws"], []),
        (fidelity_in_info, ["time-mode", "info"], ["lattice"]),
        (exact_value_as_shots_used, ["time-mode", "info"], []),
        (dropped_entry, ["propagator"], ["conserved"]),
        (short_series, ["propagator"], ["gains"]),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
def test_a_planted_fault_is_found(plant, failing, passing, monkeypatch):
    plant(monkeypatch)
    results = list(testing.run(ladder, failing + passing))
    assert [r.status for r in results] == ["failed"] * len(failing) + ["passed"] * len(passing)
    assert not [r.message for r in results if "Error at" in r.message], "a crash is no finding"


def test_without_a_fault_the_same_model_passes():
    results = testing.check(ladder)
    skipped = {r.property.name: r.message for r in results if r.status != "passed"}
    absent = re.compile("measures nothing|has no monitor|has no `random`|drifts")
    assert {name for name in skipped if not absent.search(skipped[name])} == {
        "checks",
        "cutoff",
        "trajectories",
        "variables",
    }
