"""The review and the locks of tasks with draws and drifts."""

from pathlib import Path

import numpy as np
import pytest

from qenvs.distributions import SpectralNoise
from qenvs_gen.analysis.document import compiled, document
from qenvs_gen.analysis.interpreter import maker
from qenvs_gen.versions import probes, prover
from tests.support import some_slow
from tests.versions.test_feedback import spec, verdict

ONE = {"random": "{r: {§}}", "reward": "{step: r * z}"}
TWO = {"random": "{§}", "reward": "{step: a * b * z}"}
KETS = {"random": "{a: {haar_ket: [q]}, b: {haar_ket: [q]}}"}
GATE = {"random": "{a: {haar_unitary: 2}}", "target": "{gate: §}"}
DRIFT = {"parameters": "{w: {default: 1, spread: 1}}", "noise": "{parameters: {w: {§}}}"}
A, B = "a: {normal: 1}", "b: {normal: 1}"
SHOWN_A, SHOWN_B = (text.replace("}", ", shown: true}") for text in (A, B))

REWRITES = [
    (TWO, f"{A}, {B}", f"{B}, {A}"),
    (ONE, "between: [0, 2 * w]", "between: [w - w, w + w], shown: false"),
    (ONE, "choice: [1, 2]", "choice: [1, 2], weights: [3, 3]"),
    (KETS | {"target": "{state: §}"}, "a", "1j * a"),
    (GATE, "a", "dag(dag(a))"),
    (DRIFT, "spectrum: 4 / f, band: [1, 2]", "spectrum: (2 / f)^2 * f, band: [1, 1 + 1]"),
    (DRIFT, "telegraph: 1, rate: 2 * w", "rate: w + w, telegraph: 1"),
]
CHANGES = [
    (ONE, "normal: 1", "normal: 1, shown: true", "draws"),
    (ONE, "between: [0, 1]", "between: [0, w]", "draws with w"),
    (ONE, "between: [0, 1]", "choice: [0, 1]", "draws"),
    (TWO, f"{SHOWN_A}, {SHOWN_B}", f"{SHOWN_B}, {SHOWN_A}", "draws"),
    (ONE, "choice: [1, 2]", "choice: [2, 1]", "draws"),
    (ONE, "choice: [1, 2]", "choice: [1, 2], weights: [1, 1.001]", "draws"),
    (DRIFT, "spectrum: 1 / f, band: [1, 2]", "spectrum: 1 / f^1.01, band: [1, 2]", "noise"),
    ({"random": "{§: {normal: 1}}", "reward": "{step: §}"}, ("a", "a"), ("b", "b"), "draws"),
    (TWO, f"{A}, b: {{normal: 1}}", f"{A}, b: {{normal: abs(a)}}", "draws"),
    (KETS | {"target": "{state: §}"}, "a", "b", "target"),
    (GATE, "a", "dag(a)", "target"),
    (DRIFT, "normal: 1", "normal: 1, correlation_time: 1e9", "noise"),
    (DRIFT, "normal: 1, correlation_time: 1", "telegraph: 1, rate: 1", "noise"),
    (DRIFT, "spectrum: 1, band: [1, 2]", "spectrum: 1, band: [2, 3]", "noise"),
]


@pytest.mark.parametrize(("keys", "old", "new"), some_slow(REWRITES, 7))
def test_a_rewrite_is_proved(tmp_path, keys, old, new):
    found = verdict(spec(tmp_path, keys, old), spec(tmp_path, keys, new))
    assert found.kind == "equivalent", found.reason


@pytest.mark.parametrize(("keys", "old", "new", "reason"), CHANGES)
def test_a_change_is_found_and_never_proved_away(tmp_path, keys, old, new, reason):
    both = [spec(tmp_path, keys, each) for each in (old, new)]
    found = verdict(*both)
    assert found.kind == "needs a bump" and found.reason.startswith("it changes")
    assert reason in found.reason
    assert prover.unproved(*(compiled(t.id, document(t), Path("lock.json")) for t in both))


@pytest.mark.slow
def test_a_narrow_line_in_a_spectrum_is_not_proved_away(tmp_path):
    line = "spectrum: 1 + (abs(f - 1.5) < 1e-6), band: [1, 2]"
    both = (spec(tmp_path, DRIFT, each) for each in ("spectrum: 1, band: [1, 2]", line))
    assert verdict(*both).kind == "needs a bump"


def test_a_probe_holds_a_spectrums_variance_and_not_its_scheme(tmp_path, monkeypatch):
    def probed(offset):
        return probes._observed(maker(spec(tmp_path, DRIFT, offset)), {"arguments": {}}, [[1.0]])

    monkeypatch.setattr(SpectralNoise, "process", lambda *_: None)
    coloured, steady = probed("spectrum: 1 / f, band: [1, 2]"), probed("normal: sqrt(log(2))")
    np.testing.assert_allclose(coloured["rewards"], steady["rewards"], rtol=0, atol=1e-9)
