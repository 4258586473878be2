"""The Gymnasium adapters, against the functional interface and Gymnasium's own tools."""

import copy
import pickle
import subprocess
import sys

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete, MultiDiscrete
from gymnasium.utils.env_checker import check_env, data_equivalence
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from numpy.testing import assert_allclose

import qenvs
import qenvs.gym
from qenvs import keys
from qenvs.distributions import Normal
from qenvs.envs import Environment, TimeStep
from qenvs.wrappers.gymnasium import GymnasiumEnv, GymnasiumVectorEnv
from tests.support import built, current_tasks, some_slow

QUBIT = "qubit/StateTransfer-v0"
TRACES = []


class Walk(Environment):
    """A user's environment with every awkward type, a random length and changing info keys."""

    drift: jax.Array
    action_dim, observation_dim, action_bound, horizon = 1, 2, 1.0, 4

    def reset(self, key):
        key = jax.random.wrap_key_data(key)
        z = jax.random.normal(jax.random.fold_in(key, 0), (), complex)
        state = {"key": key, "z": z, "step": 0, "odd": jnp.array([True, False])}
        return state, self._report(state, 0.0, False, {"key": jax.random.key_data(key)})

    def step(self, state, action):
        TRACES.append(1)
        step = state["step"] + 1
        state = state | {"z": state["z"] * 1j + action[0] + self.drift, "step": step}
        stop = jax.random.bernoulli(jax.random.fold_in(state["key"], step), 0.3)
        return state, self._report(state, action[0], stop | (step == 4), {"count": 2**30 + step})

    def _report(self, state, reward, done, info):
        z = state["z"]
        info |= {"diagnostics": {"z": z, "grid": jnp.outer(state["odd"], jnp.arange(3))}}
        return TimeStep(jnp.stack([z.real, z.imag]), jnp.asarray(reward), jnp.asarray(done), info)


WALK = Walk(jnp.asarray(0.25))


def driven_qubit(folder, actions, **rest):
    model = {
        "systems": {"q": {"levels": 2}},
        "controls": list(actions),
        "hamiltonian": " + ".join(f"{name} * plus_hc(q.a)" for name in actions),
        "initial_state": "ket(0)",
        "observables": {"p1": "q.n"},
    }
    spec = {"description": "A driven qubit.", "model": model, "target": {"state": "ket(1)"}}
    spec |= {"horizon": 6, "dt": 0.2, "actions": actions, "reward": "fidelity"}
    return built(folder, spec | rest)


@pytest.fixture(scope="module")
def qubit():
    return qenvs.make(QUBIT, horizon=5)


@pytest.fixture(scope="module")
def stopping(tmp_path_factory):
    actions = {"u": {"values": [2, 0, -0.5]}}
    return driven_qubit(tmp_path_factory.mktemp("gym"), actions, stop_when="p1 > 0.4")


@pytest.fixture(scope="module")
def noisy():
    measured = {"observation": "expectations", "observables": ("p1",), "shots": 50}
    env = qenvs.make(QUBIT, horizon=4, diagnostics=True, **measured)
    return env.with_draws({"detuning": Normal(std=0.3)})


def first_key(adapter, **arguments):
    return tuple(adapter.reset(**arguments)[1]["key"].ravel())


def row(info, b):
    """Sub-environment b's info, as its masks select it."""
    return {
        name: row(value, b) if isinstance(value, dict) else value[b]
        for name, value in info.items()
        if not name.startswith("_") and info[f"_{name}"][b]
    }


def assert_same(actual, expected):
    assert jax.tree.structure(actual) == jax.tree.structure(expected)
    for a, e in zip(jax.tree.leaves(actual), jax.tree.leaves(expected), strict=True):
        assert np.shape(a) == np.shape(e)
        assert_allclose(a, e, rtol=0, atol=1e-12)


@pytest.mark.filterwarnings("ignore:.*(infinity|symmetric and normalized)")
@pytest.mark.parametrize(
    "task_id",
    [
        *sorted(i for i in current_tasks() if not i.startswith("feedback/")),
        *some_slow(sorted(i for i in qenvs.registry if i.startswith("feedback/")), every=9),
    ],
)
def test_check_env_passes_on_every_task(task_id):
    check_env(gymnasium.make(task_id).unwrapped)


@pytest.mark.filterwarnings("ignore:.*(infinity|symmetric and normalized)")
def test_check_env_passes_with_shots_and_with_indices(noisy, stopping):
    check_env(GymnasiumEnv(noisy), skip_render_check=True)
    check_env(gymnasium.make(stopping).unwrapped)


@pytest.mark.parametrize("name", ["walk", "noisy"])
def test_episode_i_is_the_functional_episode_of_its_key(name, request):
    env = WALK if name == "walk" else request.getfixturevalue(name)
    adapter, action = GymnasiumEnv(env, seed=7), np.array([0.9])
    reset, step = jax.jit(lambda k: env.reset(k)), jax.jit(lambda s: env.step(s, action))
    for i, seed in [(0, None), (1, None), (2, None), (0, 7), (1, None)]:
        state, want = reset(keys.episode_key(jax.random.PRNGKey(7), i))
        assert_same(adapter.reset(seed=seed), (want.observation, want.info))
        while not want.done:
            state, want = step(state)
            expected = (want.observation, want.reward, want.done, False, want.info)
            assert_same(adapter.step(action), expected)


@pytest.mark.parametrize("name", ["walk", "noisy", "stopping"])
def test_the_vector_env_replays_the_single_env(name, request):
    env = WALK if name == "walk" else request.getfixturevalue(name)
    env = qenvs.make(env) if isinstance(env, str) else env
    vector, single = GymnasiumVectorEnv(env, 3, seed=11), GymnasiumEnv(env, seed=11)
    vector.action_space.seed(0)
    actions = [vector.action_space.sample() for _ in range(16)]
    observations, info = vector.reset()
    steps = [vector.step(action) for action in actions]
    starts = [(single.reset(), copy.deepcopy(single)) for _ in range(3 * 9)]
    for b in range(3):
        episodes = iter(starts[b::3])
        first, playing = next(episodes)
        assert_same((observations[b], row(info, b)), first)
        ended = False
        for action, (*arrays, infos) in zip(actions, steps, strict=True):
            if ended:
                first, playing = next(episodes)
                expected = (first[0], 0.0, False, False, first[1])
            else:
                expected = playing.step(action[b])
            assert_same((*(array[b] for array in arrays), row(infos, b)), expected)
            ended = expected[2]
    staggered = any(0 < step[2].sum() < 3 for step in steps)
    assert staggered == (name != "noisy")


def test_vector_info_has_the_layout_of_gymnasiums_own(noisy):
    ours, theirs = GymnasiumVectorEnv(noisy, 3), SyncVectorEnv([lambda: GymnasiumEnv(noisy)] * 3)
    assert ours.metadata["autoreset_mode"] is AutoresetMode.NEXT_STEP
    assert (ours.observation_space, ours.action_space) == (
        theirs.observation_space,
        theirs.action_space,
    )
    calls = [[v.reset(), v.step(np.ones((3, 1)))] for v in (ours, theirs)]
    layouts = jax.tree.map(lambda array: (array.shape, array.dtype), calls)
    assert layouts[0] == layouts[1]
    assert "_diagnostics" in calls[0][1][4]


def test_the_horizon_terminates_and_shows_the_end_of_time(qubit):
    single, vector = GymnasiumEnv(qubit), GymnasiumVectorEnv(qubit, 2)
    single.reset(), vector.reset()
    for k in range(1, 6):
        observation, _, terminated, truncated, _ = single.step([1.0])
        assert (terminated, truncated) == (k == 5, False)
        observations, _, terminations, truncations, _ = vector.step(np.ones((2, 1)))
        assert (list(terminations), list(truncations)) == ([k == 5] * 2, [False] * 2)
    assert observation[-1] == observations[0, -1] == observations[1, -1] == 1


@pytest.mark.parametrize("steps_before", [2, 5, 6])
def test_recorded_episodes_have_the_horizons_length_after_a_manual_reset(qubit, steps_before):
    envs = gymnasium.wrappers.vector.RecordEpisodeStatistics(GymnasiumVectorEnv(qubit, 2))
    for steps in (steps_before, 17):
        envs.reset()
        for _ in range(steps):
            envs.step(np.ones((2, 1)))
    assert list(envs.length_queue) == [5] * (6 + 2 * (steps_before >= 5))
    assert_allclose(envs.return_queue, np.sin(0.25) ** 2, atol=1e-12)


def test_a_reset_mask_restarts_only_its_environments(qubit):
    envs, actions = GymnasiumVectorEnv(qubit, 2), np.ones((2, 1))
    first = {"reset_mask": np.array([True, False])}
    with pytest.raises(gymnasium.error.ResetNeeded):
        envs.reset(options=first)
    envs.reset()
    envs.step(actions)
    observations, info = envs.reset(options=first)
    assert_allclose(observations[:, -1], [0, 0.2])
    assert list(info["_fidelity"]) == [True, False]
    for _ in range(4):
        observations, _, terminated, _, _ = envs.step(actions)
    assert list(terminated) == [False, True]
    envs.reset(options=first)  # the other one still has its own reset coming
    assert_allclose(envs.step(actions)[0][:, -1], [0.2, 0])
    with pytest.raises(ValueError, match="2 booleans"):
        envs.reset(options={"reset_mask": [0, 1]})


def test_changing_what_a_step_returned_changes_nothing(qubit):
    envs = GymnasiumVectorEnv(qubit, 2)
    envs.reset()
    for array in jax.tree.leaves(envs.step(np.ones((2, 1)))):
        array[...] = 1
    assert_allclose(envs.step(np.ones((2, 1)))[0][:, -1], 0.4)


@pytest.mark.parametrize("x64", [False, True])
def test_precision_and_seeds(x64):
    with jax.enable_x64(x64):
        env = Walk(jnp.asarray(0.25))
        adapter, vector = GymnasiumEnv(env), GymnasiumVectorEnv(env, 1)
        small = tuple(np.asarray(keys.episode_key(jax.random.PRNGKey(2**31 + 5), 0)))
    # Called under x64, an adapter keeps the precision that it was made in.
    seeds = [0, 1, 2**32, 2**32 + 1, 2**63, 2**64 - 1]
    assert len({first_key(adapter, seed=seed) for seed in seeds}) == len(seeds)
    assert first_key(adapter, seed=2**31 + 5) == first_key(vector, seed=2**31 + 5) == small
    observation, *_, info = adapter.step([0.0])
    dtype = np.float64 if x64 else np.float32
    assert observation.dtype == adapter.observation_space.dtype == dtype
    assert adapter.action_space.dtype == vector.step([[0.0]])[1].dtype == dtype
    assert info["count"] == 2**30 + 1  # which float32 cannot hold


def test_no_seed_means_fresh_entropy_that_can_be_replayed():
    one, other = GymnasiumEnv(WALK), GymnasiumEnv(WALK)
    key = first_key(one)
    assert key != first_key(other)
    assert key == first_key(other, seed=one.np_random_seed)
    assert first_key(GymnasiumVectorEnv(WALK, 3)) != first_key(GymnasiumVectorEnv(WALK, 3))


@pytest.mark.parametrize("seed", [-1, 2**64, 1.0, True, [1, 2, 3], [1, -1]])
def test_bad_seeds_are_refused(seed):
    with pytest.raises(ValueError, match="seed must be one integer"):
        GymnasiumEnv(WALK, seed=seed)
    with pytest.raises(ValueError, match="seed must be one integer"):
        GymnasiumVectorEnv(WALK, 2).reset(seed=seed)


@pytest.mark.parametrize("batch", [(), (3,)], ids=["single", "vector"])
def test_copies_go_on_from_the_middle_of_an_episode(noisy, batch):
    adapter = GymnasiumVectorEnv(WALK, 3, seed=5) if batch else GymnasiumEnv(noisy, seed=5)
    action = np.ones((*batch, 1))
    assert pickle.loads(pickle.dumps(adapter)).np_random_seed == adapter.np_random_seed
    adapter.reset()
    adapter.step(action)
    twin, data = copy.deepcopy(adapter), pickle.dumps(adapter)

    def play(env):
        return [env.step(action) for _ in range(3)] + [env.reset()]

    expected = play(adapter)
    assert data_equivalence(play(twin), expected, exact=True)
    with jax.enable_x64(False):  # as a fresh worker process would load it
        assert data_equivalence(play(pickle.loads(data)), expected, exact=True)


def test_a_second_adapter_traces_nothing():
    def play():
        for adapter in (GymnasiumEnv(WALK), GymnasiumVectorEnv(WALK, 3, seed=11)):
            adapter.reset()
            for _ in range(8):
                adapter.step(adapter.action_space.sample())

    play()
    TRACES.clear()
    play()
    assert not TRACES
    assert gymnasium.make(QUBIT).unwrapped.env is gymnasium.make_vec(QUBIT, 2).env


def assert_drives(adapter, action, amplitude):
    adapter.reset()
    assert_allclose(
        adapter.step(action)[4]["p1"], np.sin(0.2 * np.array(amplitude)) ** 2, atol=1e-9
    )


def test_each_channel_has_its_own_limits(tmp_path):
    task_id = driven_qubit(tmp_path, {"u": {"min": 0.5, "max": 2}, "v": {"values": [-1, 3]}})
    plain, scaled = (gymnasium.make(task_id, normalize_actions=n) for n in (False, True))
    assert plain.action_space == Box(np.array([0.5, -1]), np.array([2.0, 3]), dtype=float)
    assert scaled.action_space == Box(-1, 1, (2,), float)
    assert_drives(plain, [0.7, 2.5], 0.7 + 3)
    assert_drives(scaled, [-1, 1], 0.5 + 3)
    assert_drives(scaled, [0, -0.1], 1.25 - 1)


def test_indices_select_values(stopping, tmp_path):
    one = gymnasium.make(stopping, normalize_actions=True)
    assert one.action_space == Discrete(3)
    for index, value in enumerate(one.unwrapped.env.action_values[0]):
        assert_drives(one, index, value)
    task_id = driven_qubit(tmp_path, {"u": {"values": [0, 1]}, "v": {"values": [-3, 0.25, 2]}})
    two = gymnasium.make_vec(task_id, 2)
    assert two.single_action_space == MultiDiscrete([2, 3])
    assert_drives(two, [[1, 0], [0, 1]], [1 - 3, 0.25])
    for action, cause in [(3, "outside"), (-1, "outside"), (1.0, "integer"), ([1], "shape")]:
        with pytest.raises(ValueError, match=cause):
            one.step(action)
    with pytest.raises(ValueError, match="outside"):
        two.step([[2, 0], [0, 0]])


def test_misuse_names_its_cause(qubit):
    single, vector = GymnasiumEnv(qubit), GymnasiumVectorEnv(qubit, 2)
    for adapter, wrong in [
        (single, [0.0, [0.0, 0], [[0.0]]]),
        (vector, [[0.0], [0.0, 0], [[0.0]]]),
    ]:
        with pytest.raises(gymnasium.error.ResetNeeded):
            adapter.step(adapter.action_space.sample())
        adapter.reset()
        for action in wrong:
            with pytest.raises(ValueError, match="must have shape"):
                adapter.step(action)
        with pytest.raises(ValueError, match="must be real"):
            adapter.step(adapter.action_space.sample() * 1j)
    for num_envs in (0, 2.0, True):
        with pytest.raises(ValueError, match="num_envs"):
            GymnasiumVectorEnv(qubit, num_envs)
    with pytest.raises(TypeError, match="qenvs.make"):
        GymnasiumEnv(QUBIT)
    with pytest.raises(TypeError, match="does not render"):
        gymnasium.make(QUBIT, render_mode="rgb_array")


def test_make_passes_keywords_and_its_spec_makes_the_same_env():
    envs = gymnasium.make_vec("battery/Dicke-v1", 3, n_cells=2, observation="time", seed=4)
    for made in (envs, gymnasium.make_vec(envs.spec)):
        assert isinstance(made, GymnasiumVectorEnv)
        assert (made.observation_space.shape, made.np_random_seed) == ((3, 1), 4)
    spec = gymnasium.make(QUBIT, horizon=3, render_mode=None).spec
    assert gymnasium.make(type(spec).from_json(spec.to_json())).unwrapped.env.horizon == 3


@pytest.mark.parametrize("task_id", ["CartPole-v1", "not an id!"])
def test_an_id_that_gymnasium_cannot_take_still_registers(task_id):
    before = dict(gymnasium.registry)
    with pytest.warns(UserWarning, match="Gymnasium"):
        qenvs.register(task_id, lambda: WALK, description="", model="")
    assert qenvs.registry.pop(task_id).factory() is WALK
    assert gymnasium.registry == before


@pytest.mark.parametrize(
    "code",
    [
        "import qenvs; assert not {'gymnasium', 'jax', 'qenvs.tasks'} & set(sys.modules)",
        f"import gymnasium, qenvs; gymnasium.spec('{QUBIT}'); assert 'jax' not in sys.modules",
        f"import gymnasium; gymnasium.make('qenvs:{QUBIT}')",
        f"import qenvs.gym, gymnasium; gymnasium.spec('{QUBIT}')",
    ],
)
def test_routes_in_a_fresh_process(code):
    subprocess.run([sys.executable, "-c", f"import sys; {code}"], check=True)


@pytest.mark.parametrize("module", ["qenvs.gym", "qenvs.wrappers.gymnasium"])
def test_without_gymnasium_the_error_says_what_to_install(module, monkeypatch):
    monkeypatch.setitem(sys.modules, "gymnasium", None)
    monkeypatch.delitem(sys.modules, module)
    with pytest.raises(ImportError, match=r"pip install 'qenvs-gen\[gym\]'"):
        __import__(module)
