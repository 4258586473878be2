"""What `qenvs-gen test` and `qenvs.testing` tell an author."""

import json
import shlex

import hypothesis
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import qenvs
from qenvs import cutoffs, testing
from qenvs.engines.amplitudes import plan
from qenvs.models import Model, ParameterSpec
from qenvs.testing import statistics, strategies
from qenvs.testing.property import hypothesis_settings
from tests.generator.specimens import PATH, task
from tests.oracle import X, Z
from tests.support import built, cli, write_spec


@pytest.fixture
def project(tmp_path):
    def build(**changes):
        write_spec(tmp_path, PATH, task(**changes))
        folders = ["--specs", tmp_path / "specs", "--out", tmp_path / "out"]
        assert cli("build", *folders).exit_code == 0
        return folders

    yield build
    qenvs.registry.pop("lab/Flip-v0", None)


def test_a_failure_shows_a_shrunk_example_that_replays(project, monkeypatch):
    folders = project(hamiltonian="u * q.x", parameters=None)
    monkeypatch.setitem(plan.TOLERANCE, 8, 1e-5)
    result = cli("test", "--property", "propagator", *folders)
    assert result.exit_code == 1
    assert "lab/Flip-v0: propagator failed" in result.output
    assert "The propagator agrees with dynamiqs on the whole space." in result.output
    command = shlex.split(result.output.split("replay:")[1].splitlines()[0])
    example = json.loads(command[command.index("--example") + 1])
    assert len(example["pulse"]) == 1 and example["step"] == 0
    assert cli(*command[1:]).exit_code == 1
    monkeypatch.undo()
    assert cli(*command[1:]).exit_code == 0


def test_a_wrong_check_fails_and_a_skip_has_its_reason(project):
    check = "\n- {name: a guess, pulse: {u: 0}, expect: {z: 0.5}}"
    folders = project(checks=check)
    result = cli("test", "--property", "checks", "--property", "cutoff", "--json", *folders)
    checks, cutoff = json.loads(result.stdout)["tasks"][0]["results"]
    assert result.exit_code == 1
    assert checks["message"] == "'a guess': z is 1, not 0.5 ± 1e-08."
    assert (cutoff["status"], cutoff["message"]) == ("skipped", "no cutoff is inexact")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--property", "unbaised"], "Did you mean 'unbiased'"),
        (["--example", "{}"], "one ID and one --property"),
        (["lab/Flip-v0", "--property", "gains", "--example", "{"], "--example"),
        (["lab/Flip-v0", "--property", "gains", "--example", "{}"], "arguments, pulse"),
        (["lab/Flop-v0"], "Did you mean 'lab/Flip-v0'"),
    ],
)
def test_wrong_usage(project, arguments, message):
    result = cli("test", *arguments, *project())
    assert result.exit_code == 2 and message in result.output


@pytest.mark.parametrize(
    ("arguments", "names"),
    [({}, []), ({"kappa": 0.1}, []), ({"rwa": False}, ["cavity"]), ({"n_max": 9}, [])],
)
def test_a_cutoff_is_exact_if_nothing_would_pass_it(arguments, names):
    episode = qenvs.make("battery/Dicke-v1", **arguments).episode
    assert [system.site.name for system in cutoffs.inexact_cutoffs(episode)] == names


@pytest.mark.parametrize(
    ("levels", "photons", "dt", "share"),
    [
        (3, 1, "pi / (2 * sqrt(3))", "22.2%"),  # level 2 holds 2/9 (1 − cos √3 t)²
        (4, 2, "pi / (6 * sqrt(2))", "25.0%"),  # level 2 holds sin² √2 t, and level 3 nothing
    ],
)
def test_population_at_a_cutoff_is_a_warning(tmp_path, levels, photons, dt, share):
    body = f"""
        model:
          systems: {{m: {{levels: {levels}}}}}
          controls: [u]
          hamiltonian: u * plus_hc(m.a^{photons})
          initial_state: ket(0)
        target: {{state: ket(1)}}
        horizon: 1
        dt: {dt}
        action_bound: 1
        reward: fidelity
        reference_pulse: {{u: 1}}
    """
    with pytest.warns(cutoffs.CutoffWarning, match=f"{share} into the top of m"):
        testing.check(built(tmp_path, body), "cutoff")


def test_drawn_arguments_keep_to_the_limits_and_reach_open_models():
    drawn = []

    @hypothesis.seed(0)
    @hypothesis_settings(40)
    @hypothesis.given(strategies.task_arguments("transmon/XGate-v0"))
    def collect(arguments):
        drawn.append(arguments)

    collect()
    assert {a["levels"] for a in drawn if "levels" in a} <= {2, 3, 4, 5}
    lifetimes = [(a["t1_us"], a["t2_us"]) for a in drawn if {"t1_us", "t2_us"} <= a.keys()]
    assert lifetimes and all(0.01 < t2 <= 2 * t1 for t1, t2 in lifetimes)


class Leaky(Model):
    detuning: float = 0.3
    dim = 2

    def drift(self):
        return self.detuning * jnp.asarray(Z)

    def controls(self):
        return [X]

    def jump_ops(self):
        return [np.array([[0, 0.4], [0, 0]])]

    def initial_state(self):
        return np.array([0.0, 1])

    def parameter_specs(self):
        return {"detuning": ParameterSpec("", (0.0, 1.0), 0.05)}


def test_a_hand_written_model_is_tested_at_drawn_parameters():
    subject = testing.Subject(Leaky())
    results = testing.check(subject, ["conserved", "propagator", "time-mode"])
    assert [result.status for result in results] == ["passed"] * 3
    assert len({tested.env.model.detuning for tested in subject.variants(testing.DEFAULT, 0)}) > 1


@pytest.mark.parametrize("p", [1e-9, 1e-6, 1e-3, 0.5])
@pytest.mark.parametrize("count", [1, 100, 4_096_000])
def test_the_threshold_keeps_its_false_alarm_rate_for_rare_outcomes(p, count):
    limit, law = statistics.allowed(p * (1 - p), 1 - p, count), stats.binom(count, p)
    assert law.sf((p + limit) * count) + law.cdf((p - limit) * count) <= statistics.FALSE_ALARM
