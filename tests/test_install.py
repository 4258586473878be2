"""Installed in a new environment outside the checkout, with no extras."""

import os
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
GATE = """
spec: 1
id: lab/Gate-v0
model: Transmon-v0
target: {gate: gates.H}
horizon: 2
dt: 2
action_bound: 0.3
reward: fidelity
"""
PROGRAM = """
import multiprocessing, sys
import qenvs

def flipped(task_id):
    env = qenvs.make(task_id)
    return float(env.rollout(qenvs.registry["lab/Flip-v0"].reference(env))[1].sum())

if __name__ == "__main__":
    assert not any(name.startswith(("qenvs.tasks.", "jax")) for name in sys.modules)
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        assert abs(pool.apply(flipped, ["lab:lab/Flip-v0"]) - 1) < 1e-5
    assert qenvs.make("lab:lab/Gate-v0").observation_dim == 19
    print(qenvs.__file__)
"""


def run(*command, cwd, status=0):
    clean = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    done = subprocess.run(command, cwd=cwd, env=clean, capture_output=True, text=True)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout + done.stderr


def adopt(requirement, folder):
    run(sys.executable, "-m", "venv", "--without-pip", "venv", cwd=folder)
    python, command = folder / "venv/bin/python", folder / "venv/bin/qenvs-gen"
    pip = (sys.executable, "-m", "pip", "--python", python)
    run(*pip, "install", "--quiet", "--no-compile", requirement, cwd=folder)
    run(command, "init", "project", "--package", "lab", cwd=folder)
    project = folder / "project"
    (project / "specs/tasks/lab/Gate-v0.yml").write_text(GATE)
    (project / "use.py").write_text(PROGRAM)
    run(command, "build", cwd=project)
    assert str(folder / "venv") in run(python, "use.py", cwd=project)
    assert "pip install 'qenvs-gen[test]'" in run(command, "test", cwd=project, status=1)


def test_from_a_wheel(tmp_path):
    run(sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps", ROOT, cwd=tmp_path)
    (wheel,) = tmp_path.glob("*.whl")
    tops = {name.split("/")[0] for name in zipfile.ZipFile(wheel).namelist()}
    assert {top for top in tops if "dist-info" not in top} == {"qenvs", "qenvs_gen", "qenvs_schema"}
    # The dependencies are this environment's; `adopt` installs them afresh.
    zipfile.ZipFile(wheel).extractall(tmp_path / "site")
    (tmp_path / "gate.yml").write_text(GATE)
    use = (
        "import sys; sys.path.insert(0, 'site'); import qenvs_gen, qenvs; "
        "print(qenvs.make(qenvs_gen.load('gate.yml')).observation_dim, qenvs_gen.__file__)"
    )
    size, file = run(sys.executable, "-c", use, cwd=tmp_path).split()
    assert (size, Path(file).parts[-3]) == ("19", "site")


@pytest.mark.slow
def test_from_a_git_url(tmp_path):
    adopt(f"git+{ROOT.as_uri()}", tmp_path)
