"""Importing this module lists every task with Gymnasium, including those registered later."""

import functools
import warnings
from typing import Any

try:
    import gymnasium
except ImportError as error:
    raise ImportError("qenvs.gym needs gymnasium: pip install 'qenvs-gen[gym]'") from error

from qenvs.registration import GeneratedFactory, TaskSpec, make, registry

_ENTRY_POINT, _VECTOR_ENTRY_POINT = f"{__name__}:make_env", f"{__name__}:make_vector_env"


def make_env(
    task_id: str, *, seed: int | None = None, normalize_actions: bool = False, **kwargs: Any
) -> gymnasium.Env:
    """What `gymnasium.make` calls; other keywords go to `qenvs.make`."""
    from qenvs.wrappers.gymnasium import GymnasiumEnv

    return GymnasiumEnv(_task(task_id, **kwargs), seed=seed, normalize_actions=normalize_actions)


def make_vector_env(
    task_id: str,
    num_envs: int,
    *,
    seed: int | None = None,
    normalize_actions: bool = False,
    **kwargs: Any,
) -> gymnasium.vector.VectorEnv:
    """What `gymnasium.make_vec` calls; other keywords go to `qenvs.make`."""
    from qenvs.wrappers.gymnasium import GymnasiumVectorEnv

    env = _task(task_id, **kwargs)
    return GymnasiumVectorEnv(env, num_envs, seed=seed, normalize_actions=normalize_actions)


def _task(task_id: str, render_mode: str | None = None, **kwargs: Any) -> Any:
    if render_mode is not None:
        # A TypeError is what makes Stable-Baselines3 try again without rendering.
        raise TypeError(f"{task_id} does not render, so render_mode cannot be {render_mode!r}.")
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
    if listed := gymnasium.registry.get(task.id):
        if listed.entry_point != _ENTRY_POINT:
            warnings.warn(f"Gymnasium has another {task.id!r}, and keeps that one.", stacklevel=4)
        return
    try:
        gymnasium.register(
            task.id,
            entry_point=_ENTRY_POINT,
            vector_entry_point=_VECTOR_ENTRY_POINT,
            kwargs={"task_id": task.id},
        )
    except gymnasium.error.Error as error:
        warnings.warn(f"Gymnasium cannot list {task.id!r}. {error}", stacklevel=4)


registry.watch(_list)
