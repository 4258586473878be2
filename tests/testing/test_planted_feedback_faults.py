"""Each fault that is planted in a measurement fails the property that is about it."""

import jax
import jax.numpy as jnp
import pytest

from qenvs import keys, testing
from qenvs import language as lang
from qenvs.engines.amplitudes.monitored import estimate
from qenvs.engines.amplitudes.plan import Plan
from qenvs.envs.stages import measurement
from qenvs.numerics import estimates
from qenvs.testing import runner
from qenvs.wrappers import _history
from tests.support import built
from tests.testing.test_planted_faults import after, in_info

MEASURING = ["born", "mean-state", "outcome-noise", "return-gradient", "record-mode"]
REPLAYING = ["replay", "total-probability"]


def qubit(step=lambda q, u: None, dissipators=lambda q, u: (), paid=None, drive=0):
    def define(given):
        space = lang.Space.of(q=lang.Levels(2))
        q, u = space["q"], lang.control("u")
        model = lang.Physics(
            space=space,
            controls=["u"],
            hamiltonian=drive * q.x,
            dissipators=dissipators(q, u),
            initial_state=0.6 * q.ket(0) + 0.8 * q.ket(1),
            observables={"z": q.z},
        )
        reward = lang.Reward(final=lang.measured("z") if paid is None else lang.outcome(paid))
        return lang.Task(
            model=model, step=step(q, u), horizon=2, dt=given.dt(1), action_bound=1, reward=reward
        )

    return lambda: lang.build("qubit", define, {})


def measure(operator, name, **options):
    return lang.MeasureStage(measure=operator, name=name, **options)


def monitor(operator, kind):
    return [lang.MonitoredDissipator(operator=operator, rate=1, monitor=kind, name="y")]


KRAUS = qubit(lambda q, u: [measure([lang.cos(u + q.n), lang.sin(u + q.n)], "k")])
TWICE = qubit(lambda q, u: [measure(q.x, "a"), measure(q.z, "b")])
WEAK = qubit(lambda q, u: [measure(q.z, "r", noise=0.7)])
HOMODYNE = qubit(dissipators=lambda q, u: monitor(q.z / 2, "homodyne"))
COUNTING = qubit(dissipators=lambda q, u: monitor(1 + u * q.n, "counting"), paid="y")


# One reading serves a step of 1, but not one of 10, in which the drive turns the state.
DRIVEN = qubit(dissipators=lambda q, u: monitor(q.z / 2, "homodyne"), drive=0.15)


def one_reading_in_any_step(patch):
    patch.setattr(estimate.Errors, "of_midpoint", lambda errors, dt: 0 * errors.turning)


def amplitudes_as_chances(patch):
    drawn = measurement.categorical
    patch.setattr(measurement, "categorical", lambda odds, key: drawn(jnp.sqrt(odds), key))


def no_back_action(patch):
    def undo(result, _, before, __):
        return result[0].bound({}, x=before.x), None

    after(patch, measurement.Measurement, "advance", undo)


def one_key_for_all_stages(patch):
    leaf = keys.outcome_key
    patch.setattr(keys, "outcome_key", lambda key, step, stage: leaf(key, step, 0 * stage))


def one_key_for_all_steps(patch):
    leaf = keys.outcome_key
    patch.setattr(keys, "outcome_key", lambda key, step, stage: leaf(key, 0 * step, stage))


def one_key_for_two_episodes(patch):
    leaf = keys.episode_key
    patch.setattr(keys, "episode_key", lambda run, i: leaf(run, i // 2))


def the_policys_key(patch):
    patch.setattr(keys, "outcome_key", lambda key, step, _: keys.policy_key(key, step))


def record_ignored(patch):
    read = measurement.Measurement.read
    patch.setattr(measurement.Measurement, "read", lambda *given: read(*given[:-1], None))


def density_off_by_a_millionth(patch):
    def raised(reading, *_):
        return *reading[:-1], reading[-1] + 1e-6

    after(patch, measurement.WeakMeasurement, "read", raised)


def current_of_the_wrong_sign(patch):
    def flipped(watched, *_):
        return watched._replace(signals={"y": -watched.signals["y"]})

    after(patch, Plan, "watch", flipped)


def outcomes_arrive_early(patch):
    def early(history, past):
        return jnp.hstack([past["outcomes"][: history.blocks], past["commands"]]).ravel()

    patch.setattr(_history.History, "shown", early)


def log_probability_in_info(patch):
    in_info(patch, lambda env, state, _: {"p": env.log_probability(state)})


def baseline_of_its_own_episode(patch):
    def own(values, likelihoods, baselines):
        return estimates.weighted(values, likelihoods, 0.99 * baselines + 0.01 * values)

    patch.setattr("qenvs.envs.expectation.weighted", own)


def clicks_without_a_score(patch):
    def dropped(watched, *_):
        return watched._replace(score=jax.lax.stop_gradient(watched.score))

    after(patch, Plan, "watch", dropped)


@pytest.mark.parametrize(
    ("plant", "task", "failing", "passing"),
    [
        (amplitudes_as_chances, KRAUS, ["born"], ["propagator", "total-probability"]),
        (no_back_action, WEAK, ["mean-state", "propagator"], ["born"]),
        (one_key_for_all_stages, TWICE, ["born", "keys"], ["propagator"]),
        (one_key_for_all_steps, KRAUS, ["outcome-noise"], ["born"]),
        (one_key_for_two_episodes, KRAUS, ["outcome-noise"], []),
        (the_policys_key, KRAUS, ["outcome-noise"], ["mean-state"]),
        (record_ignored, KRAUS, REPLAYING, ["born"]),
        (density_off_by_a_millionth, WEAK, ["total-probability", "propagator"], []),
        (current_of_the_wrong_sign, HOMODYNE, ["born", "mean-state"], ["conserved"]),
        (one_reading_in_any_step, DRIVEN, ["long-steps"], ["mean-state"]),
        (outcomes_arrive_early, KRAUS, ["record-mode"], []),
        (log_probability_in_info, KRAUS, ["record-mode", "time-mode"], []),
        (baseline_of_its_own_episode, KRAUS, ["return-gradient"], ["total-probability"]),
        (clicks_without_a_score, COUNTING, ["return-gradient"], []),
    ],
    ids=lambda value: getattr(value, "__name__", "").replace("<lambda>", ""),
)
def test_a_planted_fault_is_found(plant, task, failing, passing, monkeypatch):
    plant(monkeypatch)
    monkeypatch.setattr(runner, "_SHRINKING_SECONDS", 0.05)
    results = list(testing.run(task, failing + passing))
    assert [r.status for r in results] == ["failed"] * len(failing) + ["passed"] * len(passing)
    assert not any("Error at" in result.message for result in results), "a crash is no finding"


def statuses(task, names):
    return {result.status for result in testing.check(task, names)}


@pytest.mark.parametrize(
    ("task", "names"),
    [
        (KRAUS, MEASURING + REPLAYING),
        pytest.param(TWICE, MEASURING + REPLAYING, marks=pytest.mark.slow),
        pytest.param(WEAK, MEASURING + REPLAYING, marks=pytest.mark.slow),
        pytest.param(HOMODYNE, MEASURING, marks=pytest.mark.slow),
        pytest.param(COUNTING, MEASURING, marks=pytest.mark.slow),
    ],
    ids=["kraus", "twice", "weak", "homodyne", "counting"],
)
def test_without_a_fault_the_same_task_passes(task, names):
    assert statuses(task, names) == {"passed"}


def test_what_cannot_apply_is_skipped_with_the_reason():
    reasons = {
        "unbiased": "a task that measures takes no shots",
        "replay": "a monitor cannot be replayed, and there is no `measure` stage",
        "propagator": "a monitored state depends on its whole signal; `mean-state` tests it",
    }
    assert {r.property.name: r.message for r in testing.run(COUNTING, reasons)} == reasons
    many = qubit(lambda q, u: [measure(q.z, f"r{i}", noise=1) for i in range(4)])
    (result,) = testing.run(many, "total-probability")
    assert result.message == "one step has too many records to list"


FED_BACK = """
model:
  systems: {q: {levels: 2}}
  controls: [u, wait]
  hamiltonian: u * q.x
  dissipators:
    - {operator: q.a, rate: 1, monitor: counting, efficiency: 0.7, as: clicks}
    - {operator: q.z, rate: 0.5, monitor: homodyne, as: current}
  initial_state: ket(1)
step:
  - evolve: wait
  - {gate: q.x, when: SIGNAL > 0}
  - {measure: q.y, as: m, readout_error: 0.1}
  - {evolve: 0.3, when: m > 0}
horizon: 6
actions: {u: {min: -2, max: 2, lowpass: 1}, wait: {min: 0, max: 1}}
quantities: {p: purity(q)}
reward: {step: clicks - t + m * step_index + previous.p, final: p}
stop_when: clicks > 1
"""


@pytest.mark.slow
@pytest.mark.parametrize("signal", ["clicks", "current"])
def test_feedback_inside_a_step_raises_no_false_alarm(tmp_path, signal):
    results = testing.check(built(tmp_path, FED_BACK.replace("SIGNAL", signal)))
    passed = {result.property.name for result in results if result.status == "passed"}
    refused = {"gradients", "return-gradient"} if signal == "current" else set()
    assert {*MEASURING, *REPLAYING, "gradients"} - passed == refused
