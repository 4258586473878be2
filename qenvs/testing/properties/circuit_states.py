"""On a tableau: the properties that compare a state, or a record's probability, exactly."""

import math
from collections.abc import Sequence

import numpy as np

from qenvs.definition.targets import StateTarget
from qenvs.expressions.deferred import TIME
from qenvs.expressions.evaluation import evaluate
from qenvs.operators.qubits.decomposition import matrix_of
from qenvs.operators.qubits.paulis import Pauli
from qenvs.testing import needs, single_steps
from qenvs.testing.budget import WORK, Meter, TooMuchWork
from qenvs.testing.circuits import states
from qenvs.testing.circuits.tableau import Episodes, Tableau, Word
from qenvs.testing.circuits.walk import ROW_WORK, CircuitStep, form_of, stabilisers_of
from qenvs.testing.dense.walk import DenseStep
from qenvs.testing.property import drawing, holds, playing
from qenvs.testing.pytrees import assert_close, assert_same, at, copies, require, to_numpy
from qenvs.testing.task_under_test import Played, Pulse, TaskUnderTest, episode_keys, per_task

TOLERANCE = 1e-9
_RECORDS = 256
_A_POINT = drawing("pulse", "step", "seed")


@per_task
def dry_run(tested: TaskUnderTest, episodes: int) -> tuple[float, int]:
    """The reference's work in a step, and into how many tableaux so many episodes part."""
    start, meter = Tableau(stabilisers_of(tested.task.physics.start)), Meter(WORK)
    step = DenseStep(tested.episode.drawn, tested.env.action_high, tested.typical, 0, 0.0, meter)
    try:
        branches = len(CircuitStep(step, start, episodes, np.random.default_rng(0)).branches)
    except TooMuchWork:
        return math.inf, episodes
    return meter.spent + branches * _reading_work(tested), branches


def _reading_work(tested: TaskUnderTest) -> float:
    qubits = len(tested.space.sites)
    return 4 * ROW_WORK * qubits * (qubits + 50)


def _work(tested: TaskUnderTest) -> float:
    return playing(1)(tested) + _reading_work(tested)


def _window(tested: TaskUnderTest) -> int:
    """How many steps the reference follows."""
    return int(np.clip(WORK / 24 / dry_run(tested, 1)[0], 1, tested.steps))


def _following_work(tested: TaskUnderTest) -> float:
    return playing(1)(tested) + _window(tested) * dry_run(tested, 1)[0]


def tableau_at(tested: TaskUnderTest, episode: Played, index: int) -> Tableau:
    return Tableau(states.stabilisers(at(states.tableaux(tested, episode.states.stored), index)))


@holds("conserved", _A_POINT, work=_work)
def conserved(tested: TaskUnderTest, pulse: Pulse, step: int, seed: int) -> None:
    """A tableau stays that of a Clifford gate, and any ket that is made of it is its state."""
    episode = tested.play(tested.stirred(pulse, seed), seed)
    assert_close(episode.states.stored.values.fault, 0, 0, "The state's norm")
    for index in (step, -1):
        rows = at(states.tableaux(tested, episode.states.stored), index)
        x, z = (states.unpacked(part).astype(np.float32) for part in (rows.x, rows.z))
        is_partner = np.kron(np.eye(len(x) // 2), [[0, 1], [1, 0]])
        require(((x @ z.T + z @ x.T) % 2 == is_partner).all(), "The tableau is not symplectic.")
        is_hermitian = ((x * z).sum(axis=1) + rows.phase[:-1] % 2) % 2 == 0
        require(is_hermitian.all(), f"Row {is_hermitian.argmin()} of the tableau is not Hermitian.")
        if tested.entries:
            ket = tested.dense(episode.timesteps.observation[index])
            for word, sign in states.stabilisers(rows):
                mean = np.vdot(ket, matrix_of(Pauli.of(word, bool(sign)), tested.space.sites) @ ket)
                assert_close(mean, 1, TOLERANCE, f"In the ket, the mean of {named(tested, word)}")


@holds("quantities", _A_POINT, work=_work)
def quantities(tested: TaskUnderTest, pulse: Pulse, step: int, seed: int) -> None:
    """Each observable in `info` is Tr[O ρ], and the fidelity is the overlap with the target."""
    episode, task = tested.play(tested.stirred(pulse, seed), seed), tested.task
    info, drawn = episode.timesteps.info, tested.drawn(at(episode.states, 0))
    rows = states.tableaux(tested, episode.states.stored)
    for name, operator in task.reported_observables.items():
        words = form_of(operator, tested.space).words or {(0, 0): 0}
        weights = np.real(evaluate(list(words.values()), drawn))
        expected = states.means(rows, list(words)) @ weights
        assert_close(info[name], expected, TOLERANCE * abs(weights).sum(), f"info[{name!r}]")
    for index in (0, step + 1) if isinstance(task.target, StateTarget) else ():
        state, overlap = tableau_at(tested, episode, index), 1.0
        for word, sign in stabilisers_of(task.target.placed(tested.space)):  # type: ignore[union-attr]
            found, is_random = state.measure(word, sign)
            overlap *= 0.5 if is_random else found == sign
        assert_close(info["fidelity"][index], overlap, TOLERANCE * overlap, "The fidelity")


@holds("propagator", _A_POINT, work=_following_work)
def propagator(tested: TaskUnderTest, pulse: Pulse, step: int, seed: int) -> None:
    """Given their outcomes, steps agree with a plain stabiliser simulation in the state, the time
    and the log-probability. Where draws are hidden, `mean-state` tests the state's signs."""
    pulse = tested.stirred(pulse, seed)
    _follow(tested, tested.play(pulse, seed), pulse, step)


@holds("fixed-draws", _A_POINT, needs=[needs.draws], effort=lambda _: 1 / 2, work=_following_work)
def fixed_draws(tested: TaskUnderTest, pulse: Pulse, step: int, seed: int) -> None:
    """With its draws fixed, a task keeps them, and follows the reference at those values."""
    env, pulse = tested.env, tested.stirred(pulse, seed)
    draws = to_numpy(env.draws(env.reset(episode_keys(seed + 1, 1)[0])[0]))
    episode = tested.play(pulse, seed, draws)
    for index in (0, -1):
        assert_same(env.draws(at(episode.states, index)), draws, "The fixed draw ", 1e-13)
    _follow(tested, episode, pulse, step)


def _follow(tested: TaskUnderTest, episode: Played, pulse: Pulse, step: int) -> None:
    env, rows = tested.env, states.tableaux(tested, episode.states.stored)
    start = Tableau(stabilisers_of(tested.task.physics.start))
    _compare(tested, states.stabilisers(at(rows, 0)), start, True, "at the start")
    last, random = int(episode.states.step[-1]), np.random.default_rng(0)
    first = max(0, min(step, last - _window(tested)))
    found, meter = states.stabilisers(at(rows, first)), Meter(single_steps.EXAMPLE_WORK)
    for index in range(first, min(first + _window(tested), last)):
        before, after = at(episode.states, index), at(episode.states, index + 1)
        step_taken = single_steps.dense_step(tested, before, tested.actions(pulse)[index], meter)
        step_taken.known |= tested.drawn(after)
        read, where = env.outcomes(after), f"after step {index + 1}"
        walk = CircuitStep(step_taken, Tableau(found), 1, random, given=read)
        for name, (value,) in walk.outcomes.items():
            is_near = abs(read[name] - value) <= 1e-8 * abs(value)
            require(is_near, f"{name} cannot read {read[name]:g} in step {index + 1}.")
        assert_close(after.t, walk.known[TIME], TOLERANCE * float(after.t), f"The time {where}")
        if not tested.hides_draws:
            (expected,) = walk.log_probability
            require(expected > -np.inf, f"The outcomes of step {index + 1} have the chance 0.")
            gained = env.log_probability(after) - env.log_probability(before)
            assert_close(gained, expected, TOLERANCE, f"The log-probability {where}")
        found = states.stabilisers(at(rows, index + 1))
        _compare(tested, found, walk.branches[0], not tested.hides_draws, where)


def _compare(
    tested: TaskUnderTest,
    found: Sequence[tuple[Word, Episodes]],
    expected: Tableau,
    with_signs: bool,
    where: str,
) -> None:
    for word, sign in found:
        mean, value = expected.mean(word), -1 if sign else 1
        if mean != value and (with_signs or not mean):
            raise AssertionError(f"{named(tested, word)} is {value} {where}, and not {mean}.")


@holds(
    "total-probability",
    _A_POINT,
    needs=[needs.measure_stages, needs.no_hidden_draws],
    effort=lambda _: 1 / 3,
    work=lambda tested: _work(tested) + _RECORDS * tested.cost + dry_run(tested, _RECORDS)[0],
)
def total_probability(tested: TaskUnderTest, pulse: Pulse, step: int, seed: int) -> None:
    """Records of a step, possible or not, have the probabilities that a plain stabiliser simulation
    gives them. Those sum to 1."""
    start, state = midway(tested, pulse, step, seed)
    random, meter = np.random.default_rng(seed), Meter(single_steps.EXAMPLE_WORK)
    count = len(tested.task.outcome_names)
    lies = random.integers(-count, count, _RECORDS)
    taken = single_steps.dense_step(tested, start.state, start.actions[0], meter)
    walk = CircuitStep(taken, state, _RECORDS, random, lies=lies)
    before, actions = copies((start.state, start.actions[0]), _RECORDS)
    after, _ = single_steps.stepped(tested, before, actions, walk.outcomes)
    gained = after.record.log_probability - start.state.record.log_probability
    is_right = np.isclose(gained, walk.log_probability, 0, TOLERANCE)
    for k in np.flatnonzero(~is_right)[:1]:
        raise AssertionError(
            f"A record of step {start.step + 1} has the probability {np.exp(gained[k]):.9g}, and "
            f"not {np.exp(walk.log_probability[k]):.9g}."
        )


def midway(
    tested: TaskUnderTest, pulse: Pulse, step: int, seed: int
) -> tuple[single_steps.Midway, Tableau]:
    start = single_steps.midway(tested, tested.stirred(pulse, seed), step, seed)
    # As many as an episode has, so that nothing more is compiled.
    rows = at(states.tableaux(tested, copies(start.state.stored, tested.steps + 1)), 0)
    return start, Tableau(states.stabilisers(rows))


def named(tested: TaskUnderTest, word: Word) -> str:
    letters = [
        " xzy"[(word[0] >> q & 1) + 2 * (word[1] >> q & 1)] for q in range(len(tested.space.sites))
    ]
    factors = [
        f"{s.name}.{a}" for s, a in zip(tested.space.sites, letters, strict=True) if a != " "
    ]
    return " * ".join(factors if len(factors) <= 8 else [*factors[:8], "..."])
