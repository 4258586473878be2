"""Importing this module lists every task with Gymnasium, including those registered later."""

import functools
import importlib
import inspect
import warnings
from collections.abc import Sequence
from typing import Any

try:
    import gymnasium
except ImportError as error:
    raise ImportError("qenvs.gym needs gymnasium: pip install 'qenvs-gen[gym]'") from error

from qenvs.registration import GeneratedFactory, TaskSpec, UnknownTask, make, registry

__all__ = ["make_env", "make_vector_env"]
_ENTRY_POINT, _VECTOR_ENTRY_POINT = f"{__name__}:make_env", f"{__name__}:make_vector_env"
# Keywords that Gymnasium keeps for itself, and those that it hands on for the adapters.
_OF_MAKE = ("max_episode_steps", "disable_env_checker")
_OF_MAKE_VEC = ("num_envs", "vectorization_mode", "vector_kwargs", "wrappers")
_OF_BOTH_ADAPTERS = ("seed", "normalize_actions", "render_mode")
_OF_THE_VECTOR_ADAPTER = (*_OF_BOTH_ADAPTERS, *_OF_MAKE, "autoreset_mode")


def make_env(task_id: str, **kwargs: Any) -> gymnasium.Env:
    """What `gymnasium.make` calls.

    `seed` and `normalize_actions` go to the adapter, unless the task has a parameter of that name.
    Other keywords go to `qenvs.make`.
    """
    from qenvs.wrappers._gym_seeds import own_seed
    from qenvs.wrappers.gymnasium import GymnasiumEnv

    env, options = _made(_found(task_id), kwargs, _OF_BOTH_ADAPTERS, _OF_MAKE)
    if options.get("seed") is not None:
        options["seed"] = own_seed(options["seed"])
    return GymnasiumEnv(env, **options)


def make_vector_env(task_id: str, num_envs: int, **kwargs: Any) -> gymnasium.vector.VectorEnv:
    """What `gymnasium.make_vec` calls.

    As `make_env`, and the adapter also takes `max_episode_steps` and `autoreset_mode`.
    """
    from qenvs.wrappers.gymnasium import GymnasiumVectorEnv

    env, options = _made(_found(task_id), kwargs, _OF_THE_VECTOR_ADAPTER, _OF_MAKE_VEC)
    options.pop("disable_env_checker", None)  # Gymnasium has no checker of vector envs
    return GymnasiumVectorEnv(env, num_envs, **options)


def _found(name: str) -> TaskSpec:
    """The task "package:id". A spawned worker has not imported the package yet."""
    package, _, task_id = name.rpartition(":")
    if task_id in registry:
        return registry[task_id]
    try:
        if package:
            importlib.import_module(package)
        return registry[task_id]
    except (ModuleNotFoundError, UnknownTask) as error:
        raise UnknownTask(
            f"{task_id} is not registered in this process. A worker finds only the tasks that an "
            "import registers, and not one from qenvs_gen.load: write it to a package with "
            f"`qenvs-gen build`, or load it at the top level of the main script. ({error})"
        ) from error


def _made(
    task: TaskSpec, kwargs: dict[str, Any], of_adapter: Sequence[str], withheld: Sequence[str]
) -> tuple[Any, dict[str, Any]]:
    """The environment, and the keywords that are left for its adapter."""
    own = _parameters(task)
    for name in withheld:
        if name in own and name not in kwargs:
            warnings.warn(
                f"The parameter {name} of {task.id} has its default, since Gymnasium keeps that "
                "keyword for itself. To set it, hand qenvs.make(...) to GymnasiumEnv or "
                "GymnasiumVectorEnv.",
                stacklevel=4,
            )
    options = {name: kwargs.pop(name) for name in of_adapter if name in kwargs and name not in own}
    if (mode := options.pop("render_mode", None)) is not None:
        # A TypeError is what makes Stable-Baselines3 try again without rendering.
        raise TypeError(f"{task.id} does not render, so render_mode cannot be {mode!r}.")
    return _environment(task.id, kwargs), options


def _parameters(task: TaskSpec) -> set[str]:
    try:
        return {*task.kwargs, *inspect.signature(task.factory).parameters}
    except ValueError:  # not every callable has a signature
        return set(task.kwargs)


def _environment(task_id: str, kwargs: dict[str, Any]) -> Any:
    # Libraries make one task many times over; sharing the environment compiles it only once.
    # Only a generated factory is known to give the same environment for the same arguments.
    factory = registry[task_id].factory
    if isinstance(factory, GeneratedFactory) and all(map(_is_plain, kwargs.values())):
        return _shared(task_id, factory, **kwargs)
    return make(task_id, **kwargs)


def _is_plain(value: Any) -> bool:
    if isinstance(value, tuple):
        return all(isinstance(name, str) for name in value)
    return isinstance(value, str | int | float | None)


@functools.lru_cache(maxsize=16, typed=True)
def _shared(task_id: str, factory: GeneratedFactory, /, **kwargs: Any) -> Any:
    """`factory` is in the cache's key because an id can be removed and registered again."""
    return make(task_id, **kwargs)


def _list(task: TaskSpec) -> None:
    """An id that Gymnasium cannot take is still a valid task, so that only warns."""
    is_found_anywhere = task.package in ("", "qenvs.tasks")
    kwargs = {"task_id": task.id if is_found_anywhere else f"{task.package}:{task.id}"}
    if listed := gymnasium.registry.get(task.id):
        if listed.entry_point == _ENTRY_POINT:
            listed.kwargs |= kwargs
        else:
            warnings.warn(f"Gymnasium has another {task.id!r}, and keeps that one.", stacklevel=4)
        return
    try:
        gymnasium.register(
            task.id,
            entry_point=_ENTRY_POINT,
            vector_entry_point=_VECTOR_ENTRY_POINT,
            kwargs=kwargs,
        )
    except gymnasium.error.Error as error:
        warnings.warn(f"Gymnasium cannot list {task.id!r}. {error}", stacklevel=4)


registry.watch(_list)
