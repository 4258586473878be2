"""What commits bf3a4a2 and 5b824e8 stored opens today, and gives the values that it gave then."""

import gzip
import json
import os
import pickle
import shutil
import subprocess
import sys

import numpy as np
import pytest

import qenvs
from qenvs.pulses import Pulse
from tests.compatibility.record import MADE, PROJECT, PULSE, STORED, go_on, steps

VALUES = json.loads((STORED / "values.json").read_text("utf-8"))
VALUES |= json.loads((STORED / "feedback/values.json").read_text("utf-8"))


@pytest.fixture(scope="module", autouse=True)
def _the_stored_package_imports():
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(PROJECT)
        yield
    for module in [name for name in sys.modules if name.partition(".")[0] == "stored_lab"]:
        del sys.modules[module]


def assert_as_recorded(name, values):
    assert values.keys() == VALUES[name].keys()
    for path, recorded in VALUES[name].items():
        np.testing.assert_allclose(values[path], recorded, 0, 1e-12, err_msg=path, strict=True)


@pytest.mark.parametrize("name", MADE)
def test_the_stored_package_gives_the_same_values(name):
    task_id, arguments = MADE[name]
    assert_as_recorded(name, steps(qenvs.make(task_id, **arguments)))


@pytest.mark.parametrize("name", [name for name in VALUES if name not in MADE])
def test_a_pickle_goes_on_with_the_same_values(name):
    stored = pickle.loads(gzip.decompress((STORED / f"{name}.pickle.gz").read_bytes()))
    assert_as_recorded(name, go_on(stored))


def test_the_stored_pulse_opens_and_is_the_reference():
    pulse, env = Pulse.from_json(PULSE), qenvs.make("stored_lab:lab/Flip-v0")
    assert (pulse.dt_ns, pulse.channels, pulse.metadata["author"]) == (1, ("u",), "me")
    reference = qenvs.registry["lab/Flip-v0"].reference(env)
    assert pulse.to_actions().tolist() == reference.tolist() == [[0.6], [1.7], [0.8]]


def test_the_stored_project_needs_no_new_locks_and_builds_again(tmp_path):
    def run(*command):
        # Another process, since this one has imported the package that `build` replaces.
        quick = os.environ | {"JAX_DISABLE_MOST_OPTIMIZATIONS": "1"}
        done = subprocess.run(command, cwd=project, env=quick, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    project = shutil.copytree(PROJECT, tmp_path / "lab", ignore=lambda *_: ["__pycache__"])
    # So that `build` has something to replace, even while it would write what bf3a4a2 did.
    module = project / "stored_lab/lab_flip_v0.py"
    module.write_text(module.read_text("utf-8") + "raise SystemExit(1)\n", "utf-8")
    run("git", "init")
    run("git", "add", ".")
    run("git", "-c", "user.name=test", "-c", "user.email=test@example.org", "commit", "-m", "Old")
    qenvs_gen = (sys.executable, "-m", "qenvs_gen")

    report = run(*qenvs_gen, "diff", "--against", "HEAD")
    assert "Nothing to do: all 2 tasks" in report, report
    run(*qenvs_gen, "build")
    assert "SystemExit" not in module.read_text("utf-8")
    report = run(*qenvs_gen, "test", "--property", "lock")
    assert "2 passed" in report, report
    assert run("git", "status", "--porcelain", "specs") == ""
