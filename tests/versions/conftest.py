"""A released project in a real git repository, copied for each test."""

import json
import shutil
import subprocess

import pytest

import qenvs
from tests.support import cli, write_spec

MODEL, FLIP, HOLD = "models/Qubit-v0.yaml", "tasks/lab/Flip-v0.yaml", "tasks/lab/Hold-v0.yaml"
SPECS = {
    MODEL: """
        spec: 1
        name: Qubit-v0
        description: A qubit.  # shared
        parameters:
          w: {default: 0.3, spread: 0.05}
          gamma: {default: 0, min: 0, description: Decay.}
        systems: {q: {levels: 2}}
        let:
          drive: q.x / 2
        controls: [u]
        hamiltonian: w * q.n + u * drive + 0.02 * q.y - 0.01 * u^2 * q.z + 0.005 * q.x
        dissipators:
          - {operator: q.a, rate: gamma}
        initial_state: ket(0)
        observables: {p1: q.n, x: q.x}
    """,
    FLIP: """
        # Flip-v0 was tuned by the lab.
        spec: 1
        id: lab/Flip-v0  # keep in step with the path
        description: Flip a qubit.
        model: Qubit-v0
        let: {area: pi}
        target: {state: ket(1)}
        horizon: 4
        dt: 0.1
        action_bound: 10
        observables: [p1, x]
        reward: fidelity
        reference_pulse: {u: area / duration}
    """,
    HOLD: """
        spec: 1
        id: lab/Hold-v0
        model: Qubit-v0
        target: {state: ket(0)}
        horizon: 2
        dt: 0.5
        actions: {u: {min: 0, max: 1}}
        reward: {step: -0.1 * u^2, final: "-log(max(1 - fidelity, 1e-7))"}
        stop_when: p1 > 0.99
        noise: {controls: {offset: {normal: 0.01}}}
    """,
}


class Lab:
    """The project lies in a subfolder of its repository."""

    def __init__(self, top):
        self.top, self.folder = top, top / "group" / "lab"
        self.specs = self.folder / "specs"

    def git(self, *words):
        who = ["-c", "user.name=test", "-c", "user.email=test@example.org"]
        subprocess.run(["git", *who, *words], cwd=self.top, check=True, capture_output=True)

    def commit(self):
        self.git("add", "-A")
        self.git("commit", "-m", "step")

    def edit(self, path, *pairs):
        text = (self.specs / path).read_text("utf-8")
        for old, new in zip(pairs[::2], pairs[1::2], strict=True):
            assert old in text, old
            text = text.replace(old, new)
        (self.specs / path).write_text(text, "utf-8")

    def run(self, *words):
        return cli(*words, "--specs", self.specs, "--out", self.folder / "out")

    def diff(self, ref="released"):
        result = self.run("diff", "--against", ref, "--json")
        report = json.loads(result.stdout)
        assert result.exit_code == (0 if report["ok"] else 1)
        return {task["id"]: task for task in report["tasks"]}

    def verdicts(self, ref="released"):
        return {task_id: task["verdict"] for task_id, task in self.diff(ref).items()}

    def files(self):
        return {path: path.read_bytes() for path in self.specs.rglob("*") if path.is_file()}


@pytest.fixture(scope="session")
def released(tmp_path_factory):
    lab = Lab(tmp_path_factory.mktemp("released"))
    for path, text in SPECS.items():
        write_spec(lab.folder, path, text)
    lab.git("init", "-b", "main")
    lab.commit()
    lab.git("tag", "unlocked")
    assert lab.run("lock").exit_code == 0
    lab.commit()
    lab.git("tag", "released")
    return lab


@pytest.fixture
def lab(released, tmp_path):
    yield Lab(shutil.copytree(released.top, tmp_path / "repository"))
    for task_id in [task_id for task_id in qenvs.registry if task_id.startswith("lab/")]:
        del qenvs.registry[task_id]
