"""No property raises a false alarm, wherever a sound spec puts a draw or a drift."""

import pytest

from qenvs import testing
from tests.support import built

SPECS = {
    "state": """
        model:
          parameters: {w: {default: 0.5, spread: 0.1}}
          random:
            a: {between: [0.5, 1]}
            b: {normal: a / 4, shown: true}
            rate: {choice: [0, 0.2, a], weights: [1, a, 2]}
            axis: {haar_ket: [q]}
          systems: {q: {levels: 2}}
          controls: [u]
          hamiltonian: w * q.z + u * cos(a * t) * q.x + b * dm(axis)
          dissipators: [{operator: q.a, rate: rate}]
          initial_state: axis
          observables: {tilted: cos(a) * q.z + sin(a) * q.x, y: q.y}
        target: {battery: a * q.n}
        horizon: 3
        dt: 0.4
        actions: {u: {min: -1, max: 1, lowpass: 0.5}}
        reward: {gain: a * ergotropy, final: b * tilted}
        stop_when: energy > 0.9 * a
        noise: {parameters: {w: {spectrum: 0.01 / f, band: [0.01, 2]}}}
    """,
    "gate": """
        model:
          systems: {q: {levels: 3}}
          controls: [u]
          hamiltonian: u * (q.a + q.adag) + q.n
          observables: {n: q.n}
        random:
          goal: {haar_unitary: 2, shown: true}
          angle: {between: [0, 1]}
        target:
          gate: goal
          subspace: [ket(0), cos(angle) * ket(1) + sin(angle) * ket(2)]
        horizon: 3
        dt: 0.4
        action_bound: 1
        reward: fidelity
    """,
    "feedback": """
        model:
          parameters: {w: {default: 0, spread: 1}, v: {default: 0, spread: 1}}
          random:
            error: {between: [0, 0.2]}
            pause: {choice: [0.2, 0.7], shown: true}
            fresh: {haar_ket: [q]}
          systems: {q: {levels: 2}}
          controls: [u, wait]
          hamiltonian: (w + v) * q.x + u * q.y
          initial_state: ket(0)
        step:
          - evolve: wait + pause
          - {measure: dm(fresh), as: m, readout_error: error}
          - {evolve: 2, when: m > 0}
          - {reset: q, to: fresh, when: error > 0.1}
        horizon: 4
        actions: {u: {min: -1, max: 1}, wait: {min: 0, max: 1}}
        reward: {step: m * error}
        noise:
          parameters: {w: {normal: 1, correlation_time: 3}, v: {telegraph: 0.5, rate: 0.2}}
    """,
    "monitor": """
        model:
          random: {share: {between: [0.5, 1]}, strength: {choice: [0.3, 1]}}
          systems: {q: {levels: 2}}
          controls: [u]
          hamiltonian: u * q.x
          dissipators:
            - {operator: q.z, rate: strength, monitor: homodyne, efficiency: share, as: current}
          initial_state: ket(0)
          observables: {tilted: share * q.z}
        horizon: 3
        dt: 0.2
        action_bound: 1
        reward: {final: tilted}
    """,
}
MUST_PASS = {
    "state": {"propagator", "unbiased", "fixed-draws", "drift-spectrum", "drift-propagator"},
    "gate": {"propagator", "cost", "unbiased", "fixed-draws"},
    "feedback": {"born", "replay", "return-gradient", "fixed-draws", "drift-propagator"},
    "monitor": {"born", "mean-state", "outcome-noise", "random"},
}


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::qenvs.cutoffs.CutoffWarning")
@pytest.mark.parametrize("kind", SPECS)
def test_every_property_passes_or_is_skipped(tmp_path, kind):
    results = testing.check(built(tmp_path, SPECS[kind]), profile=testing.Profile(3, 0, 2_048))
    assert MUST_PASS[kind] <= {r.property.name for r in results if r.status == "passed"}
