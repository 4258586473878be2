"""The built-in codes, against calculations on classical bits, and the example that decodes one."""

import runpy
from pathlib import Path

import numpy as np
import pytest

import qenvs
import qenvs_gen
from tests.test_builtin_specs import quoted
from tests.test_feedback_tasks import assert_mean, sample

ROOT = Path(__file__).parents[2]


def local_rule(d=7, p=0.02, misread=0.02, horizon=40):
    """The exact means of code/Repetition-v0's reference, as a Markov chain on the errors."""
    patterns = np.arange(2**d)
    bits = patterns[:, None] >> np.arange(d) & 1
    weight = bits.sum(axis=1)
    noise, wrong = (q**weight * (1 - q) ** (d - weight) for q in (p, misread))
    fired = (bits ^ np.roll(bits, -1, axis=1))[:, None] ^ bits  # by errors, then wrong readings
    mended = (bits[:, None] ^ fired & np.roll(fired, 1, axis=2)) @ 2 ** np.arange(d)
    chances, logical = noise, []
    for _ in range(horizon):
        logical.append(chances @ (1 - 2 * weight / d))
        chances = np.bincount(mended.ravel(), np.outer(chances, wrong).ravel(), 2**d)
        chances = chances @ noise[patterns[:, None] ^ patterns]
    return {"logical": logical[-1], "return": (1 + np.mean(logical)) / 2}


def test_the_quoted_score_of_the_local_rule_is_that_of_its_markov_chain():
    assert quoted("code/Repetition-v0") == pytest.approx(local_rule(), abs=1e-8, rel=0)


def test_the_local_rule_follows_its_markov_chain_at_other_settings():
    settings = {"d": 8, "p": 0.08, "misread": 0.15, "horizon": 6}
    env = qenvs.make("code/Repetition-v0", **settings)
    finals, _ = sample(env, qenvs.registry["code/Repetition-v0"].reference_policy(env), 8192)
    for name, exact in local_rule(**settings).items():
        assert_mean(finals[name], exact, 0, name)


def test_checks_read_through_ancillas_are_random_once_and_then_repeat(optimised):
    """Its segment has 48 readings: a count whose coins XLA could fail to compile."""
    spec = ROOT / "benchmarks/specs/tasks/benchmark/SurfaceCircuit-v0.yaml"
    env = qenvs.make(qenvs_gen.load(spec), d=5, p=1e-12, horizon=2)
    finals, outcomes = sample(env, np.zeros((2, 1)), 1024)
    first, second = np.array([outcomes[f"s{k}"] for k in range(24)]).T
    np.testing.assert_array_equal(first, second)
    np.testing.assert_array_equal(first[:, 12:], 1)
    np.testing.assert_array_equal(finals["logical"], 1)
    coins = first[:, :12]
    assert_mean(coins[:, :, None] * coins[:, None], np.eye(12), 0, "products of X checks")


def test_the_example_errs_as_often_as_plain_matching_does(tmp_path, capsys, float32):
    pytest.importorskip("pymatching")
    main = runpy.run_path(str(ROOT / "examples/decode_surface_code.py"))["main"]
    plot, episodes = tmp_path / "plot.svg", 30_000
    main([*f"--distances 3 5 --chances 0.02 --episodes {episodes} --plot".split(), str(plot)])
    rows = capsys.readouterr().out.splitlines()[2:]
    for row, known in zip(rows, (0.0196, 0.0125), strict=True):
        assert abs(float(row.split("|")[3]) - known) < 4 * np.sqrt(known / episodes)
    assert "d = 5" in plot.read_text("utf-8")
