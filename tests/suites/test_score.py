"""`score` and `report`, on tasks whose returns are known."""

import json
import os
import shutil
import signal
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from qenvs import suites
from qenvs.suites import Entry, ResultsError, Suite
from tests.agents.test_baselines import COIN, TURN
from tests.generator.specimens import body, task
from tests.support import built, cli, write_spec

TRAINERS = """
import sys
import numpy as np

def turning(env, steps, seed):
    print("training")
    return np.full((env.horizon, 1), 0.3 * (seed + 1))

def flawed(env, steps, seed):
    if steps == 100 and seed < 4:
        return [lambda: 1 / 0, lambda: sys.exit(3), lambda: None, lambda: [[np.nan]]][seed]()
    return turning(env, steps, seed)
"""
# The fidelity is sin² u, and the second entry lasts twice as long.
TURNS = 0.3 * np.arange(1, 6)
SCORES = np.stack([np.sin(TURNS) ** 2, (np.sin(2 * TURNS) ** 2 - 0.5) / 0.25], axis=1)


@pytest.fixture(scope="module")
def suite(tmp_path_factory):
    turn = built(tmp_path_factory.mktemp("turn"), body(**TURN | {"noise": None}))
    entries = (Entry(turn, 100, 0, 1, lock="a"), Entry(turn, 200, 0.5, 0.75, {"dt": 2}, "a"))
    return Suite("turns-v0", "", entries)


@pytest.fixture(scope="module")
def coin(tmp_path_factory):
    toss = built(tmp_path_factory.mktemp("coin"), body(**COIN))
    return Suite("coin-v0", "", (Entry(toss, 3000, 0, 1),))


def made_once(entry, usual=Entry.make, made={}):  # noqa: B006
    """Each new environment is compiled anew, and these tests call `score` a hundred times."""
    return made.setdefault(entry.label, usual(entry))


@pytest.fixture(autouse=True)
def workplace(tmp_path, monkeypatch, suite):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setitem(suites.registry, suite.name, suite)
    monkeypatch.setattr(Entry, "make", made_once)
    Path("own_trainers.py").write_text(TRAINERS, "utf-8")
    yield
    sys.modules.pop("own_trainers", None)


def score(folder, seeds=3, trainer="own_trainers:turning", *options):
    return cli("score", "turns-v0", "--trainer", trainer, "--seeds", seeds, "-o", folder, *options)


def reported(*arguments):
    result = cli("report", "--json", *arguments)
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)


def contents(folder):
    return {file.name: file.read_bytes() for file in Path(folder).glob("*.json")}


def test_a_trainer_of_the_current_folder_is_scored_and_more_seeds_extend_it():
    first = score("a", 1, "own_trainers:turning", "--json")
    assert first.exit_code == 0 and json.loads(first.stdout)["iqm_interval"] is None
    assert "needs 2 seeds" in cli("report", "a").stdout
    assert score("a", 4).stdout.count("training") == 6
    assert "training" not in score("a", 2).stdout
    (found,) = reported("a")
    np.testing.assert_allclose(found["scores"], SCORES[:4], atol=1e-8)
    assert found["iqm"] == pytest.approx(np.sort(SCORES[:4], axis=None)[2:6].mean())
    assert found["iqm_interval"][0] < found["iqm"] < found["iqm_interval"][1]
    metric = found["tasks"][1]["metric"]["value"]
    assert metric == pytest.approx((np.sin(2 * TURNS[:4]) ** 2).mean())


def test_failures_score_zero_and_are_kept_until_they_are_retried():
    assert score("a", 5, "own_trainers:flawed").exit_code == 1
    (found,) = reported("a")
    np.testing.assert_allclose(found["scores"], SCORES * ([[0, 1]] * 4 + [[1, 1]]), atol=1e-8)
    said = ["ZeroDivisionError: division by zero", "SystemExit: 3", "returned None", "is NaN"]
    assert all(a in b["error"] for a, b in zip(said, found["failures"], strict=True))
    assert found["tasks"][0]["metric"]["value"] == pytest.approx(SCORES[4, 0])
    table = cli("report", "a")
    assert table.exit_code == 0 and "seed 1: SystemExit: 3" in table.stdout

    sys.modules["own_trainers"].flawed = sys.modules["own_trainers"].turning
    assert score("a", 5, "own_trainers:flawed").exit_code == 1
    assert score("a", 5, "own_trainers:flawed", "--retry-failed").exit_code == 0
    np.testing.assert_allclose(reported("a")[0]["scores"], SCORES, atol=1e-8)


@pytest.mark.parametrize("reaction", ["raise", "exit", "return"])
def test_ctrl_c_is_no_result_whatever_the_trainer_makes_of_it(suite, reaction):
    def trainer(env, steps, seed):
        try:
            signal.raise_signal(signal.SIGINT)
        except KeyboardInterrupt:
            if reaction == "raise":
                raise
            return sys.exit(1) if reaction == "exit" else np.zeros((1, 1))

    usual = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            suites.score(suite, trainer, 1, "a")
    finally:
        signal.signal(signal.SIGINT, usual)
    assert os.listdir("a") == ["qenvs-results.json"]


def test_a_policy_observes_and_all_trainers_meet_the_same_episodes(coin, float32):
    def returns(name, policy, seeds=2):
        return suites.score(coin, lambda *_: policy, seeds, name, name=name).scores[:, 0]

    place = coin.tasks[0].make().observation_names.index("m")
    assert returns("repeats", lambda seen, key: seen[place : place + 1], 1).tolist() == [1]
    heads, tails = returns("heads", np.ones((2, 1))), returns("tails", -np.ones((2, 1)))
    assert (heads == -tails).all() and heads[0] != heads[1] and (abs(heads) < 4 / 64).all()
    # The first action has no effect on the return.
    unseen = suites.score(coin, lambda *_: [[np.nan], [1.0]], 1, "nan", name="nan")
    assert "NaN" in unseen.failures[0].error


def test_a_random_policy_on_a_certain_task_is_averaged(suite):
    def trainer(env, steps, seed):
        return lambda seen, key: jnp.pi / 2 * jax.random.bernoulli(key, 0.25, (1,))

    results = suites.score(replace(suite, tasks=suite.tasks[:1]), trainer, 1, "a")
    assert results.scores[0, 0] == pytest.approx(0.25, abs=4 * np.sqrt(0.25 * 0.75 / 4096))


def test_a_task_that_gradient_refuses_is_a_failure(coin):
    results = suites.score(coin, "gradient", 1, "a")
    assert "has `values`" in results.failures[0].error and results.scores.tolist() == [[0]]


def test_a_folder_has_one_owner(suite):
    score("a", 1)
    before, trainer = contents("a"), sys.modules["own_trainers"].turning
    refused = score("a", 1, "own_trainers:flawed")
    assert refused.exit_code == 1 and "of the trainer own_trainers:turning" in refused.stderr
    changes = [{"lock": "b"}, {"steps": 7}, {"zero": 0.1}, {"one": 2}, {"arguments": {"dt": 2}}]
    others = {
        next(iter(change)): replace(
            suite, tasks=(replace(suite.tasks[0], **change), suite.tasks[1])
        )
        for change in changes
    }
    others |= {"turns-v1": replace(suite, name="turns-v1")}
    others |= {"other tasks": replace(suite, tasks=suite.tasks[:1])}
    for cause, other in others.items():
        with pytest.raises(ResultsError, match=cause):
            suites.score(other, trainer, 1, "a")
        suites.score(other, trainer, 1, folder := cause)
        beside = cli("report", "a", folder)
        assert beside.exit_code == 1 and cause in beside.stderr.partition("holds")[2]
    with jax.enable_x64(False), pytest.raises(ResultsError, match="in float64"):
        suites.score(suite, trainer, 1, "a")
    suites.score(replace(suite, description="Other words."), trainer, 1, "a")
    assert contents("a") == before
    os.remove("a/qenvs-results.json")
    assert score("a", 1, "own_trainers:flawed").exit_code == 1


def test_it_resumes_from_every_moment_at_which_a_kill_could_find_the_folder(monkeypatch):
    moments = []

    def watched(usual):
        def call(*arguments):
            moments.append(shutil.copytree("a", f"moment{len(moments)}"))
            usual(*arguments)
            moments.append(shutil.copytree("a", f"moment{len(moments)}"))

        return call

    with monkeypatch.context() as patch:
        for name in ("fsync", "link", "replace"):
            patch.setattr(os, name, watched(getattr(os, name)))
        score("a", 2)
    assert len(moments) == 4 * 5
    for folder in moments:
        assert score(folder, 2).exit_code == 0 and contents(folder) == contents("a")


def test_two_that_work_on_one_folder_leave_it_sound(suite):
    score("alone")
    turning, started = sys.modules["own_trainers"].turning, []

    def overtaken(env, steps, seed):
        if not started:
            started.append(score("a", 3))
        return turning(env, steps, seed)

    suites.score(suite, overtaken, 2, "a", name="own_trainers:turning")
    assert contents("a") == contents("alone")


@pytest.mark.parametrize("pattern", ["0-*.seed-1.json", "qenvs-results.json"])
def test_a_damaged_file_is_named_and_made_again(pattern):
    score("a", 2), score("b", 5, "own_trainers:flawed")
    sound, (file,) = contents("a"), Path("a").glob(pattern)
    text, is_run = file.read_bytes(), "seed" in pattern
    (neighbour,) = Path("a").glob("0-*.seed-0.json")
    (foreign,) = Path("b").glob("0-*.seed-1.json")
    edits = [(b"0.318", b"0.918"), (b"0.3188211228", b"NaN")] if is_run else [(b"0.75", b"0.7")]
    damages = [b"", text[:100], b"[]", b"{}", b"\xff\x00", b"[" * 10**5]
    damages += [neighbour.read_bytes(), foreign.read_bytes(), *(text.replace(*e) for e in edits)]
    for damage in damages:
        file.write_bytes(damage)
        refused = cli("report", "a")
        assert refused.exit_code == 1 and f"{file.name} is damaged" in refused.stderr
        again = score("a", 2)
        assert again.exit_code == 0 and f"{file.name} is damaged" in again.stderr
        assert again.stdout.count("training") == is_run and contents("a") == sound

    file.write_bytes(newer := text.replace(b'"format": 1', b'"format": 2'))
    assert "newer" in score("a", 2).stderr and file.read_bytes() == newer


def test_an_incomplete_folder_is_reported_only_as_far_as_asked():
    score("a")
    for file in Path("a").glob("*.seed-2.json"):
        file.unlink()
    refused = cli("report", "a")
    assert refused.exit_code == 1 and "lacks 2 of 6 runs" in refused.stderr
    np.testing.assert_allclose(reported("a", "--seeds", 2)[0]["scores"], SCORES[:2], atol=1e-8)
    assert "holds no results" in cli("report", ".").stderr


def test_folders_of_any_name_and_size_stand_side_by_side():
    odd, shown = "_[red] $x^$ é\n", "_[red] $x^$ é\\n"
    score("a", 1), score(odd, 3)
    one, three = reported("a", odd)
    # Seed 0 ties with itself and loses to the others, on both tasks.
    assert one["probability_of_improvement"] == {shown: pytest.approx(1 / 6)}
    assert three["probability_of_improvement"] == {"a": pytest.approx(5 / 6)}
    assert one["profile"]["share_above"] == [0.5, 0]
    table = cli("report", "a", odd, "--plot", "report.svg")
    assert f"of a over {shown}: 0.167" in table.stdout and Path("report.svg").stat().st_size


@pytest.mark.parametrize(
    ("trainer", "message"),
    [
        ("pop", "There is no trainer 'pop'"),
        ("absent:f", "No module named 'absent'"),
        ("own_trainers:f", "no attribute 'f'"),
        ("own_trainers:np", "A trainer is a function"),
    ],
)
def test_what_is_no_trainer_is_wrong_usage(trainer, message):
    result = score("a", 1, trainer)
    assert result.exit_code == 2 and message in result.stderr and not Path("a").exists()


def test_a_projects_suite_is_scored_before_anything_is_locked(tmp_path):
    folders, turn = ("--specs", "specs", "--out", "lab"), TURN | {"noise": None}
    entry = "{id: lab/Flip-v0, steps: 1e2, zero: 0, one: 0.5}"
    text = f"spec: 1\nsuite: mine-v0\ndescription: Mine.\ntasks: [{entry}]\n"
    write_spec(tmp_path, "suites/mine-v0.yaml", text)

    def scored(**changes):
        write_spec(tmp_path, "tasks/lab/Flip-v0.yaml", task(**turn | changes))
        assert cli("build", *folders).exit_code == 0
        return cli("score", "mine-v0", "--trainer", "own_trainers:turning", "-o", "a", *folders)

    assert scored().exit_code == 0
    np.testing.assert_allclose(reported("a")[0]["scores"], 2 * SCORES[:3, :1], atol=1e-8)
    assert "has lock" in scored(dt="2").stderr
    assert scored(description="Other words.").exit_code == 0
    assert cli("lock", *folders).exit_code == 0 and scored().exit_code == 0
    del suites.registry["mine-v0"]


def test_stored_results_keep_opening():
    (found,) = reported(Path(__file__).parents[1] / "compatibility/stored/results-format-1")
    np.testing.assert_allclose(found["scores"], SCORES[:1] * [[0, 1]], atol=1e-8)
    assert found["failures"][0]["error"] == "ZeroDivisionError: division by zero"


KILLED = """
import os, signal, sys
from qenvs import suites

def log(line):
    if sys.argv[2:]:
        os.kill(os.getpid(), signal.SIGKILL)

entry = suites.Entry("feedback/Hold-v0", 20_000, 0, 1, {"horizon": 5})
suites.score(suites.Suite("hold-v0", "", (entry,)), "ppo", 2, sys.argv[1], log=log)
"""


@pytest.mark.slow
def test_a_killed_training_gives_the_results_of_an_undisturbed_one():
    def run(*arguments):
        return subprocess.run([sys.executable, "-c", KILLED, *arguments]).returncode

    assert (run("a"), run("b", "kill"), len(contents("b"))) == (0, -signal.SIGKILL, 2)
    assert run("b") == 0 and contents("a") == contents("b")
    steps = reported("b")[0]["tasks"][0]["steps_taken"]
    assert all(abs(each - 20_000) <= 4096 for each in steps)  # one update
