"""Loading and playing a policy. An untrained one serves, so nothing here trains."""

import dataclasses
import io
import json
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import qenvs
from qenvs.agents import load
from qenvs.agents.policy import untrained
from qenvs.robust import evaluate
from tests.compatibility.record import PULSE
from tests.compatibility.record_policy import POLICY
from tests.support import cli

ID, KEY = "qubit/StateTransfer-v0", jax.random.key(0)


@pytest.fixture(scope="module")
def env():
    return qenvs.make(ID, horizon=3)


@pytest.fixture(scope="module")
def file(env, tmp_path_factory):
    path = tmp_path_factory.mktemp("policy") / "p.npz"
    untrained(env, "ppo", KEY).save(path)
    return path


@pytest.fixture(autouse=True)
def _outside_a_project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def altered(file, header=(), **arrays):
    with np.load(file) as archive:
        stored = dict(archive)
    stored["header"] = json.dumps(json.loads(stored["header"].item()) | dict(header))
    np.savez("altered.npz", **stored | arrays)
    return "altered.npz"


@pytest.mark.parametrize("x64", [True, False])
def test_a_policy_works_under_jit_and_vmap(x64):
    with jax.enable_x64(x64):
        policy, seen = load(POLICY), jnp.asarray([[0.3, -1, 0], [1, 2, 0.5]])
        memory, action = jax.jit(policy)(policy.start(), seen[1], KEY)
        batched = jax.jit(lambda p, seen: jax.vmap(p, (None, 0, None))(p.start(), seen, KEY))
        np.testing.assert_allclose(batched(policy, seen)[1][1], action, atol=1e-5)
        assert (action.dtype, memory.dtype) == (seen.dtype, policy.start().dtype)


@pytest.mark.filterwarnings("ignore:n = 2 gives point estimates")
def test_run_plays_the_files_task_as_python_does(env, file):
    result = cli("run", "--policy", file, "--json", "--plot", "episode.svg")
    report, policy = json.loads(result.stdout), load(file)
    assert (report["id"], report["steps"], report["pulse"]) == (ID, 3, "p.npz")
    assert evaluate(env, policy, KEY, 2).mean == pytest.approx(report["info"]["fidelity"], rel=1e-4)


def test_set_goes_on_top_of_the_files_arguments(file):
    stored = altered(file, {"arguments": {"horizon": 2, "action_bound": 7}})
    result = cli("run", ID, "--policy", stored, "--set", "action_bound=2", "--json")
    assert json.loads(result.stdout)["steps"] == 2


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--set", "action_bound=1"], "from -2 to 2, but the environment takes from -1 to 1"),
        (["--set", "observation=time"], "sees 5 numbers and gives 1, but the environment shows 1"),
        (["feedback/Dolinar-v0"], f"It is for {ID} with horizon=3"),
        (["--pulse", PULSE], "Give one"),
    ],
)
def test_run_refuses_what_does_not_fit(file, arguments, message):
    result = cli("run", "--policy", file, *arguments)
    assert result.exit_code == 2 and message in result.stderr


def test_other_values_are_refused_in_python_too(env, file):
    policy = load(file)
    actions = dataclasses.replace(policy.actions, values=((-2.0, 2.0),))
    with pytest.raises(ValueError, match="the values -2, 2, but the environment takes from -2"):
        qenvs.unroll(env, dataclasses.replace(policy, actions=actions), KEY)


def test_a_package_that_the_file_names_is_not_imported(file, tmp_path, monkeypatch):
    (tmp_path / "named_by_a_file.py").write_text("", "utf-8")
    monkeypatch.syspath_prepend(tmp_path)
    result = cli("run", "--policy", altered(file, {"task": f"named_by_a_file:{ID}"}))
    assert result.exit_code == 2 and "not known here" in result.stderr
    assert "named_by_a_file" not in sys.modules


def test_damage_is_refused_or_changes_nothing(tmp_path):
    whole, path = POLICY.read_bytes(), tmp_path / "damaged.npz"
    np.savez(other := io.BytesIO(), x=1)
    for content in (b"", whole[:-1], whole[:999], PULSE.read_bytes(), other.getvalue()):
        path.write_bytes(content)
        result = cli("run", "--policy", path)
        assert result.exit_code == 2 and "is damaged, or is not a policy file" in result.stderr
    weights = jax.tree.leaves(load(POLICY))
    for place in [*range(0, len(whole), 499), *range(len(whole) - 90, len(whole), 3)]:
        path.write_bytes(whole[:place] + bytes([whole[place] ^ 0x0E]) + whole[place + 1 :])
        try:
            np.testing.assert_equal(*jax.device_get((jax.tree.leaves(load(path)), weights)))
        except ValueError as error:
            assert "is damaged" in str(error)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"header": {"format": 3}}, "has the format 3"),
        ({"header": {"logged": [5]}}, "`logged` holds a place"),
        (
            {
                "header": {
                    "actions": {
                        "low": [1],
                        "high": [0],
                        "values": [None],
                        "modes": 1,
                        "reach": 1,
                        "waits": [],
                    }
                }
            },
            "limits",
        ),
        ({"centre": np.zeros(4, "float32")}, r"centre is float32\[4\], and should be float32\[5\]"),
        ({"spread": np.zeros(5, "float32")}, "cannot be there"),
        ({"spread": np.array([None])}, "is damaged"),
    ],
)
def test_wrong_contents_are_refused(file, changes, message):
    with pytest.raises(ValueError, match=message):
        load(altered(file, **changes))


@pytest.mark.slow
def test_a_policy_plays_without_optax(file):
    program = "import sys; sys.modules['optax'] = None; from qenvs_gen.cli import main; main()"
    subprocess.run([sys.executable, "-c", program, "run", "--policy", file], check=True)
