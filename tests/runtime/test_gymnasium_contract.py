"""What Gymnasium documents for `make`, `make_vec` and `VectorEnv`, against `SyncVectorEnv`."""

import copy
import pickle
import subprocess
import sys

import gymnasium
import jax
import numpy as np
import pytest
from gymnasium.utils.env_checker import data_equivalence
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from gymnasium.wrappers import TimeLimit
from gymnasium.wrappers.vector import DictInfoToList, RecordEpisodeStatistics
from numpy.testing import assert_allclose

import qenvs.gym
from qenvs import keys
from qenvs.wrappers import GymnasiumEnv, GymnasiumVectorEnv
from tests.runtime.test_gymnasium import QUBIT, WALK, first_key
from tests.support import built, cli, write_spec

FLIP = """
model:
  systems: {q: {levels: 2}}
  parameters: {%s}
  controls: [u]
  hamiltonian: (%s) * u * q.x
  initial_state: ket(0)
target: {state: ket(1)}
horizon: 1
dt: 0.1
action_bound: 2
reward: fidelity
"""


def flip(*names):
    parameters = ", ".join(f"{name}: {{default: 1, type: int}}" for name in names)
    return FLIP % (parameters, " + ".join(names))


def assert_equal(ours, theirs):
    if isinstance(theirs, dict):
        assert ours.keys() == theirs.keys()
        ours, theirs = [ours[name] for name in theirs], list(theirs.values())
    if isinstance(theirs, list | tuple) or getattr(theirs, "dtype", None) == np.dtype(object):
        for a, b in zip(ours, theirs, strict=True):
            assert_equal(a, b)
    elif theirs is None:
        assert ours is None
    else:
        assert_allclose(ours, theirs, rtol=0, atol=1e-12, strict=True)


@pytest.mark.parametrize("mode", AutoresetMode)
def test_the_vector_env_plays_what_sync_vector_env_plays(mode):
    ours = GymnasiumVectorEnv(WALK, 3, max_episode_steps=3, autoreset_mode=mode.value)
    theirs = SyncVectorEnv([lambda: TimeLimit(GymnasiumEnv(WALK), 3)] * 3, autoreset_mode=mode)

    def play(envs):
        calls = [envs.reset(seed=[4, 2**64 - 1, 4])]
        for k in range(20):
            calls.append(envs.step(np.array([[0.1], [0.2], [0.3]])))
            ended = calls[-1][2] | calls[-1][3]
            if mode is AutoresetMode.DISABLED and ended.any():
                calls.append(envs.reset(options={"reset_mask": ended}))
            if k == 7:
                mask = np.array([True, True, False])
                calls.append(envs.reset(seed=[None, 8, 9], options={"reset_mask": mask}))
        return calls, envs.np_random_seed, envs.render()

    expected = play(theirs)
    assert_equal(play(ours), expected)
    steps = [call for call in expected[0] if len(call) == 5]
    assert any((truncated & ~terminated).any() for _, _, terminated, truncated, _ in steps)
    assert ours.metadata == theirs.metadata
    assert GymnasiumVectorEnv.metadata["autoreset_mode"] is AutoresetMode.NEXT_STEP


def test_make_vec_takes_gymnasiums_keywords_and_wrappers():
    options = {"max_episode_steps": 2, "disable_env_checker": True, "autoreset_mode": "SameStep"}
    spec = gymnasium.make_vec(QUBIT, 2, render_mode=None, **options).spec
    envs = DictInfoToList(RecordEpisodeStatistics(gymnasium.make_vec(spec)))
    envs.reset(seed=np.array([1, 2]))
    infos = [envs.step(np.ones((2, 1)))[4][1] for _ in range(4)]
    assert ["final_obs" in info for info in infos] == [False, True] * 2
    assert_allclose(infos[3]["final_info"]["fidelity"], np.sin(0.1) ** 2, atol=1e-12)
    envs.close(timeout=1)
    assert envs.unwrapped.closed


def test_misuse_of_the_vector_env_names_its_cause():
    for wrong in [{"max_episode_steps": 0}, {"max_episode_steps": 2.5}, {"autoreset_mode": "x"}]:
        with pytest.raises(ValueError, match=next(iter(wrong))):
            GymnasiumVectorEnv(WALK, 3, **wrong)
    envs = GymnasiumVectorEnv(WALK, 3, max_episode_steps=1, autoreset_mode="Disabled")
    envs.reset()
    envs.step(np.ones((3, 1)))
    with pytest.raises(gymnasium.error.ResetNeeded, match="reset_mask"):
        envs.step(np.ones((3, 1)))


@pytest.mark.parametrize(
    "clone", [copy.copy, copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))]
)
@pytest.mark.parametrize("batch", [(), (3,)], ids=["single", "vector"])
def test_unseeded_copies_finish_the_episode_and_then_differ(clone, batch):
    adapter = GymnasiumVectorEnv(WALK, 3) if batch else GymnasiumEnv(WALK)
    adapter.reset()
    family = [adapter, clone(adapter), clone(adapter)]
    steps = [member.step(np.ones((*batch, 1))) for member in family]
    assert data_equivalence(steps[0], steps[1], exact=True)
    assert len({first_key(member) for member in family}) == 3
    adapter.reset(seed=0)
    assert first_key(clone(adapter)) == first_key(adapter)


def test_a_copy_redraws_only_the_sub_environments_without_a_seed():
    envs = GymnasiumVectorEnv(WALK, 3, seed=[5, None, 6])
    ours, copied = (each.reset()[1]["key"] for each in (envs, copy.copy(envs)))
    assert (ours == copied).all(axis=1).tolist() == [True, False, True]


def test_setting_np_random_seeds_the_episodes():
    adapters = [GymnasiumEnv(WALK) for _ in range(3)]
    for adapter, seed in zip(adapters, [1, 1, 2], strict=True):
        adapter.np_random = np.random.default_rng(seed)
    first, second, third = map(first_key, adapters)
    assert (first == second != third, adapters[0].np_random_seed) == (True, -1)


@pytest.mark.parametrize("counter", [{"_episode": 4}, {"_episodes": np.uint32([4, 8, 6])}])
def test_a_pickle_with_one_run_key_goes_on(counter):
    adapter = GymnasiumEnv(WALK) if "_episode" in counter else GymnasiumVectorEnv(WALK, 3)
    newer = ("_runs", "_elapsed", "max_episode_steps", "autoreset_mode", "metadata")
    state = {name: value for name, value in adapter.__getstate__().items() if name not in newer}
    run_key, old = jax.random.PRNGKey(7), object.__new__(type(adapter))
    old.__setstate__(state | counter | {"_run_key": np.asarray(run_key), "_np_random_seed": 7})
    episodes = np.ravel(*counter.values())
    for later in (0, len(episodes)):
        expected = [keys.episode_key(run_key, i + later) for i in episodes]
        assert first_key(old) == tuple(np.ravel(expected))


def test_a_tasks_own_parameter_wins_or_is_named(tmp_path):
    shared = {"seed": 2, "normalize_actions": 3, "render_mode": 4}
    task_id = built(tmp_path, flip(*shared, "max_episode_steps"))
    envs = gymnasium.make_vec(task_id, 1, max_episode_steps=1, **shared)
    envs.reset()
    _, reward, _, truncated, _ = envs.step([[0.5]])
    assert_allclose(reward, np.sin(0.5) ** 2, atol=1e-12)
    assert not truncated.any()
    with pytest.warns(UserWarning, match="parameter max_episode_steps"):
        gymnasium.make(task_id, max_episode_steps=1)
    task_id = built(tmp_path, flip("seed", "num_envs"))
    model = gymnasium.make(task_id, seed=3, num_envs=4).unwrapped.env.model
    assert (model.seed, model.num_envs) == (3, 4)
    with pytest.warns(UserWarning, match="parameter num_envs"):
        gymnasium.make_vec(task_id, 2)


def test_a_spawned_worker_finds_a_users_package(tmp_path):
    write_spec(tmp_path, "tasks/t/Flip-v0.yaml", f"spec: 1\nid: t/Flip-v0{flip('k')}")
    assert cli("build", "--specs", tmp_path / "specs", "--out", tmp_path / "lab").exit_code == 0
    code = (
        "import pickle, qenvs, gymnasium, lab\n"
        "spec = pickle.loads(pickle.dumps(gymnasium.spec('t/Flip-v0')))\n"
        "gymnasium.make_vec(spec, 1, 'async', {'context': 'spawn'}).reset(seed=0)"
    )
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True, timeout=120)


def test_a_task_that_no_import_registers_says_what_to_do():
    with pytest.raises(KeyError, match="qenvs-gen build"):
        qenvs.gym.make_env("qenvs_loaded_99999:t/Gone-v0")


@pytest.mark.parametrize("seed", [5, [9, 2, 2**64 - 1]])
def test_make_vec_seeds_its_rows_as_reset_does(seed):
    for _ in range(2):
        envs = gymnasium.make_vec(QUBIT, 3, "sync", seed=seed)
        assert envs.np_random_seed == ((5, 6, 7) if seed == 5 else tuple(seed))
    assert tuple(row.np_random_seed for row in copy.deepcopy(envs.envs)) == envs.np_random_seed
    assert gymnasium.make(QUBIT, seed=5).np_random_seed == 5
    own = SyncVectorEnv([lambda s=s: gymnasium.make(QUBIT, seed=s) for s in (5, 3)])
    assert own.np_random_seed == (5, 3)
    with pytest.raises(ValueError, match="a list of 2"):
        gymnasium.make_vec(QUBIT, 2, "sync", seed=[1, 2, 3])


@pytest.mark.slow
def test_make_vec_seeds_its_workers_apart(float32):
    envs = gymnasium.make_vec(QUBIT, 2, "async", {"context": "spawn"}, seed=5)
    try:
        assert envs.np_random_seed == (5, 6)
    finally:
        envs.close()


@pytest.mark.parametrize("first", [1, [1, 2, 3]])
def test_a_seed_with_a_mask_reseeds_those_rows_alone(first):
    masked, untouched = (GymnasiumVectorEnv(WALK, 3, seed=first) for _ in range(2))
    reseeded = GymnasiumVectorEnv(WALK, 3, seed=7)
    for envs in (masked, untouched, reseeded):
        envs.reset()
    masked.reset(seed=7, options={"reset_mask": np.array([False, True, False])})
    assert masked.np_random_seed == ((1, 7, 1) if first == 1 else (1, 7, 3))
    old, new = (envs.reset()[1]["key"] for envs in (untouched, reseeded))
    for envs in (pickle.loads(pickle.dumps(masked)), masked):
        assert envs.reset()[1]["key"].tolist() == np.array([old[0], new[1], old[2]]).tolist()
