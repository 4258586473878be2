"""Stages, outcomes and policies, from a spec through its generated module."""

import numpy as np
import pytest

import qenvs
from qenvs.expressions.deferred import Symbol
from qenvs.expressions.evaluation import evaluate
from tests.language.specimens import assert_close, play, qubit

STILL = "{hamiltonian: null}"


def rewards(env, pulse):
    return [step.reward for step in play(env, pulse)]


def test_a_task_needs_no_hamiltonian_target_or_dt(tmp_path):
    task = "{target: null, dt: null, step: [gate: expm(-0.5j * u * q.x)], reward: {step: z}}"
    env = qenvs.make(qubit(tmp_path, task, STILL))
    assert (env.dt, env.performance_metric) == (1, "return")
    assert_close(rewards(env, [0.3, 0.4, 1]), np.cos([0.3, 0.7, 1.7]))


def test_a_control_picks_from_a_list_also_inside_a_function(tmp_path):
    task = """
        let: {"chosen(k)": "[1, q.x, (q.x + q.z) / sqrt(2)][k]"}
        step: [gate: chosen(u)]
        actions: {u: {values: [0, 1, 2]}}
        reward: {step: "z + [10, 20, 30][u]"}
    """
    assert_close(rewards(qenvs.make(qubit(tmp_path, task, STILL)), [0, 1, 2]), [11, 19, 30])


def test_a_family_of_outcomes_is_read_by_name(tmp_path):
    task = """
        parameters: {n: {default: 2, type: int}}
        step:
          - {for: i in range(n), measure: (i + 1) * q.z, as: "s{i}"}
          - {gate: q.x, when: s1 > 0 and step_index == 1}
        reward: {step: s0 + 10 * s1 + u}
    """
    env = qenvs.make(qubit(tmp_path, task, STILL), n=3)
    assert env.outcome_names == ("s0", "s1", "s2")
    assert_close(rewards(env, [0, 0, 0]), [21, 21, -21])


def test_the_ket_of_a_reset_takes_the_levels_of_its_systems(tmp_path):
    model = "{systems: {q: {levels: 2}, c: {levels: 3}}, initial_state: 'ket(0, 0)'}"
    task = "{target: null, observables: {n: c.n}, step: [{reset: c, to: ket(2)}], reward: n}"
    assert_close(rewards(qenvs.make(qubit(tmp_path, task, model)), [0, 0]), [2, 0])


def test_the_reward_sees_values_from_before_the_step(tmp_path):
    task = "{quantities: {twice: 2 * z}, reward: {step: previous.twice + previous.fidelity}}"
    angles = np.array([0, 0.5, 1.5])
    expected = 2 * np.cos(angles) + np.sin(angles / 2) ** 2
    assert_close(rewards(qenvs.make(qubit(tmp_path, task)), [1, 2, 0]), expected)


def test_a_name_hides_a_new_one_only_after_its_definition(tmp_path):
    task = """
        parameters: {step_index: 5, delay: 7, pick: {default: 1, type: int}}
        let: {sign: sign(-3), floor: floor(2.5), outcome: "[0, 4][pick]", GateStage: q.x}
        step: [gate: GateStage, {measure: q.z, as: atan2}]
        quantities: {purity: purity(q), entropy: 3 * purity + entropy(q)}
        reward: {step: step_index + delay + sign + floor + outcome + entropy + 100 * atan2}
    """
    assert_close(rewards(qenvs.make(qubit(tmp_path, task), delay=8), [0, 0]), [21 - 100, 21 + 100])


def test_a_family_over_words_leaves_the_new_functions_alone(tmp_path):
    task = """
        observables: {"{w}": {for: "w in ['floor']", operator: 3 * q.z}}
        reward: {step: floor + sign(z) + step_index}
    """
    assert_close(rewards(qenvs.make(qubit(tmp_path, task)), [0, 0]), [4, 5])


def test_a_battery_does_not_hide_the_function_purity(tmp_path):
    task = "{target: {battery: q.n}, quantities: {both: purity + purity(q)}, reward: {step: both}}"
    assert_close(rewards(qenvs.make(qubit(tmp_path, task)), [1]), [2])


@pytest.mark.parametrize(("mode", "expected"), [("record", 7), ("expectations", 0.25)])
def test_a_policy_reads_an_observable_only_if_it_is_shown(tmp_path, mode, expected):
    task = {"parameters": {"z": 7}, "observation": {"mode": mode}}
    task["reference_policy"] = {"actions": {"u": "z"}}
    action = qenvs.make(qubit(tmp_path, task)).task.reference_policy().actions["u"]
    assert evaluate([action], {Symbol("measured", "z"): 0.25}) == [expected]


def test_a_memory_hides_a_name_after_its_start(tmp_path):
    task = """
        parameters: {k: 7}
        reference_policy:
          memory: {k: {start: k, next: k + 1}, sign: {start: 0, next: sign + sign(k)}}
          actions: {u: sign}
    """
    memory = qenvs.make(qubit(tmp_path, task)).task.reference_policy().memory
    known = {Symbol("memory", "k"): -2.0, Symbol("memory", "sign"): 5.0}
    values = [memory["k"].start, memory["k"].next, memory["sign"].next]
    assert evaluate(values, known) == [7, -1, 4]
