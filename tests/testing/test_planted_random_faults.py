"""Each fault that is planted in a draw or a drift fails the property that is about it."""

import dataclasses

import jax
import jax.numpy as jnp
import pytest

from qenvs import keys, testing
from qenvs import language as lang
from qenvs.envs import task as task_environment
from qenvs.envs.stages import draws, noise
from qenvs.numerics import markov, spectral
from qenvs.operators.drawn_arrays import DrawnArray
from qenvs.testing import runner
from tests.testing.test_planted_faults import after, in_info

DRAWING = ["random", "random-noise", "shown", "fixed-draws"]
DRIFTING = ["drift", "drift-correlation", "drift-spectrum", "drift-noise", "drift-propagator"]
QUICK = testing.Profile(examples=3, variants=0, episodes=4_096)


def qubit(forms=lambda q: {}, drift=None, waits=False):
    """It starts in the draw `start`, and turns about z at w plus the draw `a`."""

    def define(given):
        space = lang.Space.of(q=lang.Levels(2))
        q, u, w = space["q"], lang.control("u"), given.real("w", 0.3, spread=1)
        drawn = {name: given.draw(name, form) for name, form in forms(q).items()}
        model = lang.Physics(
            space=space,
            controls=["u"],
            hamiltonian=(w + drawn.get("a", 0) + u) * q.z / 2,
            initial_state=drawn.get("start", 0.6 * q.ket(0) + 0.8 * q.ket(1)),
            observables={"x": q.x},
        )
        return lang.Task(
            model=model,
            random=given.random,
            step=[lang.EvolveStage(evolve=1 + 0.9 * u if waits else 0.5)],
            horizon=16 if drift else 2,
            dt=0.5,
            action_bound=1,
            reward=lang.Reward(final=lang.measured("x")),
            noise=lambda: lang.Noise(parameters={"w": drift} if drift else {}),
        )

    return lambda: lang.build("qubit", define, {})


NUMBERS = qubit(
    lambda q: {
        "a": lang.Between(between=[-1, 2]),
        "b": lang.Gaussian(normal=0.5, shown=True),
        "c": lang.Choice(choice=[3, 1, 2], weights=[1, 0.01, 3]),
    }
)
KET = qubit(lambda q: {"start": lang.HaarKet(haar_ket=[q], shown=True)})
UNITARY = qubit(lambda q: {"v": lang.HaarUnitary(haar_unitary=2, shown=True)})
RELAXING = qubit(drift=lang.OrnsteinUhlenbeck(0.4, 2.0), waits=True)
SWITCHING = qubit(drift=lang.Telegraph(0.4, 0.1))
PINK = qubit(drift=lang.SpectralNoise(lambda f: 0.01 / f, (0.01, 1)))
PINK_WITH_WAITS = qubit(drift=lang.SpectralNoise(lambda f: 0.01 / f, (0.01, 1)), waits=True)


def in_draws_of(patch, kind, change):
    def changed(value, _, form, *__):
        return change(value) if isinstance(form, kind) else value

    after(patch, draws.Draws, "_drawn", changed)


def short_interval(patch):
    in_draws_of(patch, lang.Between, lambda value: 0.97 * value)


def normal_too_wide(patch):
    in_draws_of(patch, lang.Gaussian, lambda value: 1.1 * value)


def weights_ignored(patch):
    drawn = draws.categorical
    patch.setattr(draws, "categorical", lambda weights, key: drawn(jnp.ones_like(weights), key))


def rare_choice_dropped(patch):
    in_draws_of(patch, lang.Choice, lambda value: jnp.maximum(value, 2))


def real_kets(patch):
    orthonormal = draws._orthonormal
    patch.setattr(draws, "_orthonormal", lambda matrix: orthonormal(matrix.real + 0j))


def kets_from_a_cube(patch):
    def flat(part):
        return 2 * jax.scipy.special.ndtr(part) - 1

    orthonormal = draws._orthonormal
    patch.setattr(draws, "_orthonormal", lambda m: orthonormal(flat(m.real) + 1j * flat(m.imag)))


def phases_of_a_plain_qr(patch):
    patch.setattr(draws, "_orthonormal", lambda matrix: jnp.linalg.qr(matrix)[0])


def determinant_of_one(patch):
    in_draws_of(patch, lang.HaarUnitary, lambda v: v.at[:, 1].divide(jnp.linalg.det(v)))


def one_key_for_all_draws(patch):
    leaf = keys.draw_key
    patch.setattr(keys, "draw_key", lambda key, _: leaf(key, "a"))


def the_gains_key(patch):
    patch.setattr(keys, "draw_key", lambda key, _: keys.calibration_key(key, keys.GAIN))


def hidden_draw_in_info(patch):
    def leak(result, *_):
        flow, values = result
        return flow.bound({}, info=flow.info | {"a": values["a"]}), values

    after(patch, draws.Draws, "advance", leak)


def hidden_draw_as_shots_used(patch):
    in_info(patch, lambda env, state, _: {"shots_used": state.draws["a"]})


def shown_draw_conjugated(patch):
    def conjugate(result, *_):
        flow, values = result
        return flow.bound({}, observation=(*flow.observation[:-1], -flow.observation[-1])), values

    after(patch, draws.Draws, "advance", conjugate)


def fixed_draws_ignored(patch):
    patch.setattr(task_environment, "fixed_draws", lambda *_: {})


def ket_conjugated_where_it_is_read(patch):
    after(patch, DrawnArray, "__call__", lambda value, *_: value.conj())


def number_halved_where_it_is_read(patch):
    after(patch, draws.Draws, "bindings", lambda found, *_: {k: v / 2 for k, v in found.items()})


def starting_from_rest(patch):
    after(patch, markov.Relaxing, "start", lambda first, *_: (0 * first[0], None))


def clock_of_steps(patch):
    waited = markov._waited
    patch.setattr(markov, "_waited", lambda _, step, elapsed: waited(0.5, step, elapsed))


def a_fifth_too_slow(patch):
    after(patch, markov, "_waited", lambda waited, *_: 0.8 * waited)


def two_sided_spectrum(patch):
    after(patch, spectral, "_panels", lambda found, *_: (found[0], 2**0.5 * found[1]))


def top_octave_lost(patch):
    panels = spectral._panels
    patch.setattr(spectral, "_panels", lambda s, band, *rest: panels(s, (band[0], 0.5), *rest))


def spectrum_on_a_clock_of_steps(patch):
    at = spectral.Spectral._at
    patch.setattr(spectral.Spectral, "_at", lambda own, kept, k, _: at(own, kept, k, 0.5 * k))


def one_key_for_all_steps(patch):
    leaf = keys.drift_key
    patch.setattr(keys, "drift_key", lambda key, name, step: leaf(key, name, 0 * step))


def the_control_noises_key(patch):
    patch.setattr(keys, "drift_key", lambda key, _, step: keys.step_noise_key(key, step))


def offset_of_the_step_before(patch):
    def stale(result, stage, _, carry):
        return result[0].bound(stage.bindings(result[1] | carry)), result[1]

    after(patch, noise.NoisyParameters, "advance", stale)


def slow(*case):
    return pytest.param(*case, marks=pytest.mark.slow)


@pytest.mark.parametrize(
    ("plant", "task", "failing", "passing"),
    [
        (normal_too_wide, NUMBERS, ["random"], []),
        slow(short_interval, NUMBERS, ["random"], ["random-noise"]),
        slow(weights_ignored, NUMBERS, ["random"], []),
        slow(rare_choice_dropped, NUMBERS, ["random"], []),
        slow(real_kets, KET, ["random"], []),
        slow(kets_from_a_cube, KET, ["random"], []),
        slow(phases_of_a_plain_qr, UNITARY, ["random"], []),
        (determinant_of_one, UNITARY, ["random"], []),
        (one_key_for_all_draws, NUMBERS, ["random-noise"], []),
        slow(one_key_for_all_draws, NUMBERS, ["keys"], ["random"]),
        slow(the_gains_key, KET, ["random-noise", "keys"], ["random"]),
        (hidden_draw_as_shots_used, NUMBERS, ["shown"], []),
        slow(hidden_draw_in_info, NUMBERS, ["shown", "fixed-draws"], []),
        slow(shown_draw_conjugated, KET, ["shown"], []),
        slow(fixed_draws_ignored, NUMBERS, ["fixed-draws"], []),
        (ket_conjugated_where_it_is_read, KET, ["fixed-draws"], []),
        slow(number_halved_where_it_is_read, NUMBERS, ["fixed-draws", "propagator"], ["random"]),
        slow(starting_from_rest, RELAXING, ["drift"], []),
        (clock_of_steps, RELAXING, ["drift-correlation"], ["drift"]),
        slow(a_fifth_too_slow, RELAXING, ["drift-correlation"], ["drift"]),
        slow(a_fifth_too_slow, SWITCHING, ["drift-correlation"], ["drift"]),
        (two_sided_spectrum, PINK, ["drift", "drift-spectrum"], ["drift-noise"]),
        slow(top_octave_lost, PINK, ["drift-spectrum"], []),
        slow(spectrum_on_a_clock_of_steps, PINK_WITH_WAITS, ["drift-correlation"], ["drift"]),
        slow(one_key_for_all_steps, SWITCHING, ["drift-noise", "keys"], []),
        (the_control_noises_key, RELAXING, ["drift-noise"], ["drift", "drift-correlation"]),
        (offset_of_the_step_before, RELAXING, ["drift-propagator"], []),
    ],
    ids=lambda value: getattr(value, "__name__", "").strip("<>").removeprefix("lambda"),
)
def test_a_planted_fault_is_found(plant, task, failing, passing, monkeypatch):
    plant(monkeypatch)
    monkeypatch.setattr(runner, "_SHRINKING_SECONDS", 0.0)
    profile = dataclasses.replace(QUICK, examples=6) if passing else QUICK
    results = list(testing.run(task, failing + passing, profile=profile))
    assert [r.status for r in results] == ["failed"] * len(failing) + ["passed"] * len(passing)
    assert not any("Error at" in result.message for result in results), "a crash is no finding"


@pytest.mark.parametrize(
    ("task", "names"),
    [
        (NUMBERS, DRAWING),
        slow(KET, DRAWING),
        slow(UNITARY, DRAWING),
        (RELAXING, DRIFTING),
        slow(SWITCHING, [name for name in DRIFTING if name != "drift-spectrum"]),
        slow(PINK, DRIFTING),
        slow(PINK_WITH_WAITS, DRIFTING),
    ],
    ids=["numbers", "ket", "unitary", "relaxing", "switching", "pink", "pink with waits"],
)
def test_without_a_fault_the_same_task_passes(task, names):
    assert {result.status for result in testing.check(task, names, profile=QUICK)} == {"passed"}
