"""The commands' compilation cache, in processes of their own."""

import json
import os
import subprocess
import sys

import jax
import numpy as np
import pytest

import qenvs


def run(home, *options):
    """What `run` reports, and its messages."""
    command = [
        sys.executable,
        "-m",
        "qenvs_gen",
        *options,
        "run",
        "qubit/StateTransfer-v0",
        "--json",
    ]
    own = {name: value for name, value in os.environ.items() if "COMPILATION_CACHE" not in name}
    own.pop("TF_CPP_MIN_LOG_LEVEL", None)  # importing JAX set it in this process
    own |= {"XDG_CACHE_HOME": str(home)}
    done = subprocess.run(command, cwd=home, env=own, capture_output=True, text=True, check=True)
    return json.loads(done.stdout), done.stderr


@pytest.mark.slow
def test_a_cache_is_kept_unless_refused_and_a_damaged_one_changes_nothing(tmp_path):
    plain = run(tmp_path, "--no-cache")
    assert not list(tmp_path.glob("qenvs-gen/*"))
    assert run(tmp_path) == plain
    entries = list(tmp_path.glob("qenvs-gen/*"))
    assert entries and run(tmp_path) == plain
    assert set(tmp_path.glob("qenvs-gen/*")) == set(entries)  # every program was found again
    for entry in entries:
        entry.write_bytes(entry.read_bytes()[:40])
    assert run(tmp_path) == plain


def test_a_folder_that_cannot_be_written_changes_nothing(tmp_path):
    (tmp_path / "qenvs-gen").write_text("a file, where the folder should be")
    report, messages = run(tmp_path)
    assert report["info"]["fidelity"] > 0.999 and not messages


def test_a_haar_state_needs_no_guard_whose_callback_the_cache_would_refuse():
    env = qenvs.make("qubit/AnyState-v0")
    program = jax.make_jaxpr(lambda key: env.step(env.reset(key)[0], np.ones(2)))(jax.random.key(0))
    assert "callback" not in str(program)
