"""Baselines are right, are kept, and are not shown once the task has changed."""

import json
import math

import jax
import numpy as np
import pytest
from scipy.linalg import expm

import qenvs
from qenvs.baselines import normalize, random_policy
from qenvs_gen.project import Project, measuring
from tests.generator.specimens import body, task
from tests.oracle import lowering
from tests.support import built, cli, write_spec

ID, PATH, STORED = "lab/Flip-v0", "tasks/lab/Flip-v0.yaml", "specs/baselines/lab/Flip-v0.json"
# One turn by 2 u (1 + e), where the error e is uniform, and the limit of u clips it.
TURN = {
    "hamiltonian": "u * q.x",
    "parameters": None,
    "horizon": "1",
    "dt": "1",
    "reference_pulse": "{u: 1}",
    "noise": "{controls: {amplitude_scale: {uniform: 0.5}}}",
}
# A coin is read in the first step, and the second pays for repeating it.
COIN = {
    "hamiltonian": None,
    "parameters": None,
    "initial_state": "(ket(0) + ket(1)) / sqrt(2)",
    "step": "[{measure: q.z, as: m}]",
    "horizon": "2",
    "actions": "{u: {values: [-1, 1]}}",
    "action_bound": None,
    "target": None,
    "reward": "{final: u * m}",
    "metric": "return",
    "observation": "{mode: record}",
    "reference_policy": "{actions: {u: m}}",
}


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "pyproject.toml").write_text('[tool.qenvs-gen]\nout = "lab"\npages = "pages"\n')
    return tmp_path


def release(folder, **changes):
    write_spec(folder, PATH, task(**changes))
    for command in (["lock", ID], ["build"]):
        result = cli(*command)
        assert result.exit_code == 0, result.output


def measured(*options):
    result = cli("baselines", "--json", *options)
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)["tasks"][0], result.stderr


def registered(folder):
    Project(folder / "specs", folder / "lab").register()
    return qenvs.registry[ID].baselines


def assert_mean(found, exact):
    assert 0 < found["error"] < 0.02 and abs(found["value"] - exact) < 4 * found["error"]


@pytest.mark.slow
def test_a_noisy_task_is_scored_with_its_noise_and_only_while_it_is_the_same(project):
    def mean_fidelity(u):
        applied = np.multiply.outer(u, np.linspace(0.5, 1.5, 2001)).clip(-2, 2)
        return (np.sin(applied) ** 2).mean(axis=-1)

    release(project, **TURN)
    found, _ = measured()
    grid = np.linspace(-2, 2, 4001)
    assert_mean(found["random"]["return"], mean_fidelity(grid).mean())
    assert_mean(found["reference"]["return"], mean_fidelity(1.0))
    assert_mean(found["pulse"]["return"], mean_fidelity(grid).max())
    assert found["lock"] and "agent" not in found
    page = project / "pages/lab/Flip-v0.md"
    assert "| Best fixed pulse | 0.8" in page.read_text("utf-8")
    assert cli("build", "--check").exit_code == 0 and not cli("check").stderr
    assert normalize(ID, registered(project)["pulse"]) == 1

    write_spec(project, PATH, task(**TURN | {"reference_pulse": "{u: 0.5}"}))
    cli("build")
    assert set(registered(project)) == {"random", "pulse"}
    found, said = measured()
    assert_mean(found["reference"]["return"], mean_fidelity(0.5))
    assert said.splitlines() == [f"{ID}: measured the reference"]

    release(project, **TURN | {"dt": "2"})
    assert "Baselines" not in page.read_text("utf-8") and not registered(project)
    assert not (project / "pages/baselines.md").exists()
    with pytest.raises(ValueError, match="no current baselines"):
        normalize(ID, 0.5)


def test_the_metric_and_the_replay_stand_beside_each_return(project):
    # On three levels this pulse reaches 8/9, and on an oscillator the Poisson weight.
    ladder = TURN | {
        "systems": "{q: {levels: 3}}",
        "hamiltonian": "u * plus_hc(q.a)",
        "noise": None,
    }
    ladder |= {
        "observables": None,
        "target": "{state: ket(2)}",
        "reference_pulse": "{u: pi / sqrt(3)}",
    }
    release(project, **ladder | {"reward": "{final: fidelity - 2}", "metric": "fidelity"})
    result = cli("baselines", "--seconds", "0.01")
    a = lowering(5)
    more = abs(expm(-1j * np.pi / np.sqrt(3) * (a + a.T))[2, 0]) ** 2
    rows = [" ".join(line.split()) for line in result.stdout.splitlines()]
    assert rows[0] == f"{ID} return fidelity"
    place = rows.index("Reference -1.111111 0.8888889")
    assert rows[place + 1] == f"… with 5 levels of q {more - 2:.7g} {more:.7g}"
    assert "the reference baseline changes with 5 levels of q" in result.stderr
    assert "| fidelity |" in (table := (project / "pages/baselines.md").read_text("utf-8"))
    assert "-1.111111 (0.8888889)" in table
    found, _ = measured()
    assert found["pulse"]["raised"]["metric"]["value"] == pytest.approx(more, abs=1e-5)

    stored = json.loads((project / STORED).read_text("utf-8"))
    del stored["pulse"]["raised"]
    (project / STORED).write_text(json.dumps(stored), "utf-8")
    assert "stored without a replay" in measured()[1]


@pytest.mark.slow
def test_agents_are_trained_seed_by_seed_and_an_interrupt_loses_none(project, monkeypatch):
    def interrupted(env, agent, seed, *rest, usual=measuring._with_seed):
        if seed == 1:
            raise KeyboardInterrupt
        return usual(env, agent, seed, *rest)

    release(project, **COIN)
    with monkeypatch.context() as patch:
        patch.setattr(measuring, "_with_seed", interrupted)
        assert cli("baselines", "--steps", "3e4").exit_code == 130
    found, said = measured()
    assert said.splitlines() == [f"{ID}: measured the agent, seed {k}" for k in (1, 2)]
    assert_mean(found["random"]["return"], 0)
    assert_mean(found["pulse"]["return"], 0)
    assert found["reference"]["return"] == found["agent"]["return"] == {"value": 1, "error": 0}
    assert (found["agent"]["algorithm"], len(found["agent"]["seeds"])) == ("ppo", 3)
    assert "steps of ppo" in (project / "pages/baselines.md").read_text("utf-8")
    assert (project / "pages/lab/Flip-v0.learning.svg").is_file()


def test_the_spread_between_seeds_stands_apart_from_that_of_episodes():
    from qenvs.support.mean import Mean
    from qenvs_gen.analysis.scores import Baselines, Score, Seed, TrainedAgent, decoded
    from qenvs_gen.emit.pages.baselines import summary

    seeds = tuple(Seed(Score(*[Mean(v, 0.03)] * 2), ((0, v, 0),)) for v in (0.4, 0.5, 0.6))
    known = Baselines(ID, None, "", "", agent=TrainedAgent("ppo", 1000, seeds))
    interval = f"0.500 ± {1.96 * 0.03 / math.sqrt(3):.3f}"
    assert summary(known, "return") == ["return", "", "", "", interval, "0.1", "1,000 steps of ppo"]
    assert decoded(json.loads(known.encoded())) == known


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("<<<<<<< HEAD", "is damaged"),
        ("[]", "is damaged"),
        ('{"format": 1}', "it lacks 'random'"),
        ('{"format": 1, "random": {"return": {"value": NaN, "error": 0}, "metric": 0}}', "finite"),
        ('{"format": 2}', "newer"),
    ],
)
def test_a_damaged_file_is_named(project, text, message):
    write_spec(project, PATH, task())
    write_spec(project, STORED.removeprefix("specs/"), text)
    result = cli("build")
    assert result.exit_code == 1 and STORED in result.stderr and message in result.stderr


def test_a_score_is_normalised_between_random_and_the_best():
    costs = {"random": -10.0, "pulse": -4.0, "reference": -2.0}
    np.testing.assert_allclose(normalize(costs, [-10, -4, -2, 0]), [0, 0.75, 1, 1.25])
    assert jax.jit(lambda score: normalize(costs, score))(-6.0) == 0.5
    with pytest.raises(ValueError, match="one above random"):
        normalize({"random": 1.0, "pulse": 1.0}, 1.0)


def test_the_random_policy_is_uniform_among_uneven_values(tmp_path):
    actions = "{u: {min: 1, max: 3}, v: {values: [0, 1, 10]}}"
    spec = body(
        controls="[u, v]", hamiltonian="u*q.x + v*w*q.z", actions=actions, action_bound=None
    )
    policy = random_policy(qenvs.make(built(tmp_path, spec)))
    u, v = jax.vmap(policy, (None, 0))(None, jax.random.split(jax.random.key(0), 9000)).T
    shares = [(u < 1.5).mean(), *((v == value).mean() for value in (0, 1, 10))]
    np.testing.assert_allclose(shares, [1 / 4, 1 / 3, 1 / 3, 1 / 3], atol=0.02)
