"""Turning a generated definition into an environment."""

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypedDict

from qenvs.definition.bound import BoundDefinition
from qenvs.definition.parameters import Parameters, positive_number
from qenvs.definition.task import Task
from qenvs.definition.unravelling import wrong_mode
from qenvs.support import limits

if TYPE_CHECKING:
    from qenvs.envs import Environment
    from qenvs.models.defined import DefinedModel
    from qenvs.numerics.arrays import DynamiqsMethod


class TaskArguments(TypedDict, total=False):
    """What every generated task takes, beside its parameters."""

    horizon: int
    dt: float
    action_bound: float
    reward: str
    method: "DynamiqsMethod"
    noise: bool
    observation: str
    shots: int | None
    diagnostics: bool
    observables: Sequence[str]
    probes: Any
    reward_shots: int
    readout_error: Any
    share_shots: bool


OBSERVING = (
    *("observation", "shots", "diagnostics", "observables"),
    *("probes", "reward_shots", "readout_error", "share_shots"),
)
RECORDING = ("history", "delay")
_OF_SHOTS = ("shots", "reward_shots", "readout_error")
# Also taken by every generated task, unless it has a parameter of that name.
SHADOWED = (*RECORDING, "tolerance", "sampler", "trajectories")


def build(
    task_id: str,
    define: Callable[[Parameters], Task],
    arguments: Mapping[str, Any],
    model: "type[DefinedModel] | None" = None,
) -> "Environment":
    """The environment of `define` at `arguments`; `model` is the class of a shared model."""
    from qenvs.envs.by_target import KINDS
    from qenvs.envs.episode import Episode
    from qenvs.models.defined import DefinedModel
    from qenvs.wrappers.base import flag

    values = dict(arguments)
    reward, method = values.pop("reward", None), values.pop("method", None)
    noise = values.pop("noise", True)
    options = {name: values.pop(name) for name in OBSERVING if name in values}
    recipe = BoundDefinition(
        task_id, define, values, also_known=tuple(TaskArguments.__annotations__), spare=SHADOWED
    )
    recipe.keywords = dict(arguments)
    options |= recipe.unclaimed
    tolerance = options.pop("tolerance", None)
    tolerance = None if tolerance is None else positive_number(tolerance, "tolerance")
    sampled = options.pop("trajectories", None)
    sampled = None if sampled is None else flag(sampled, "trajectories")
    own_model = (model or DefinedModel).from_recipe(recipe)
    asked = _asked(options, recipe.built.observation)
    shows_state = asked.get("observation", "state") == "state"
    reads_amplitudes = shows_state or method is not None or not asked.keys().isdisjoint(_OF_SHOTS)
    planned = (None, tolerance, None, sampled, not reads_amplitudes)
    episode = Episode(recipe, own_model, reward, method, *planned)
    if shows_state and not episode.engine.storage.has_amplitudes:
        needs = 'The observation "state" needs amplitudes. Choose expectations, record or time.'
        raise ValueError(limits.beyond_amplitudes(episode.task.model.space.size, needs))
    env: Environment = KINDS[type(episode.task.target)].from_episode(episode)
    env = observed(_noisy(env, episode.task, noise), options, episode.task.observation)
    if episode.task.trajectories and (fault := wrong_mode(getattr(env, "observation", "state"))):
        raise ValueError(fault)
    what = (
        f"An observation would hold {{}} numbers ({8e-9 * env.observation_dim:.2g} GB in float64)"
    )
    remedy = 'Use observation="expectations", which never builds the whole state.'
    limits.refuse_above(env.observation_dim, limits.OBSERVATION_ENTRIES, what, remedy)
    return env


def observed(
    env: "Environment", options: Mapping[str, Any], defaults: Mapping[str, Any]
) -> "Environment":
    """`env` in an `ObservationModel`, if `options` or a spec's `defaults` ask for anything."""
    if not (given := _asked(options, defaults)):
        return env
    from qenvs.wrappers.observation import ObservationModel

    return ObservationModel(env, **given)


def _asked(options: Mapping[str, Any], defaults: Mapping[str, Any]) -> dict[str, Any]:
    given = {k: v for k, v in options.items() if v is not None and v is not False}
    if "mode" in defaults:
        given.setdefault("observation", defaults["mode"])
    measures = given.get("observation") not in ("state", "time", "record")
    if measures and "shots" not in options and defaults.get("shots") is not None:
        given["shots"] = defaults["shots"]
    if given.get("observation") == "record":
        given = {name: defaults[name] for name in RECORDING if name in defaults} | given
    return given


def _noisy(env: "Environment", task: Task, wanted: Any) -> "Environment":
    from qenvs.wrappers import ControlErrors, ParameterRandomization
    from qenvs.wrappers.base import flag

    if not flag(wanted, "noise"):
        return env
    noise = task.noise()
    if noise.parameters:
        env = ParameterRandomization(env, noise.parameters)
    errors: Any = noise.controls
    return ControlErrors(env, **errors) if errors else env
