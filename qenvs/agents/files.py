"""A policy's file: a NumPy archive of its weights, with a header in JSON and no pickle."""

import dataclasses
import io
import json
import os.path
import zipfile
from os import PathLike
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from qenvs.agents.actions import Actions
from qenvs.agents.builtin import builtin_files
from qenvs.agents.network import Network
from qenvs.agents.policy import TrainedPolicy
from qenvs.definition.parameters import positive_count, positive_number
from qenvs.registration import registry
from qenvs.support import limits

FORMAT = 2
_OF_FORMAT_1 = {"reach": 0.5, "waits": []}


def load(path: str | PathLike[str]) -> TrainedPolicy:
    """Read a policy that `qenvs-gen train` or `TrainedPolicy.save` wrote. It needs no Optax.

    Args:
        path: The file. Nothing in it is run or imported. Or the id of a built-in task, such as
            "feedback/Hold-v0", for the policy that comes with it.

    Raises:
        ValueError: If the file is damaged, is no policy, or has a newer format.
    """
    if isinstance(path, str) and path in registry and not os.path.isfile(path):
        path = builtin_file(path)
    with open(path, "rb") as file:
        try:
            return _read(file)
        except _Unreadable as error:
            raise ValueError(f"{path} {error}") from None
        except Exception as error:  # zipfile, its codecs and NumPy have a dozen kinds between them
            cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error).rstrip(".")
            raise ValueError(
                f"{path} is damaged, or is not a policy file: {cause or 'it ends too soon'}."
            ) from None


def builtin_file(task_id: str) -> Path:
    known = builtin_files()
    # A project may have a task of its own under that id.
    if task_id not in known or not registry[task_id].factory.__module__.startswith("qenvs.tasks."):
        raise ValueError(
            f"{task_id} has no built-in policy. Train one with `qenvs-gen train {task_id}`. "
            f"These have one: {', '.join(known)}."
        )
    return known[task_id]


class _Unreadable(Exception):
    pass


def to_bytes(policy: TrainedPolicy) -> bytes:
    header = {
        "format": FORMAT,
        "task": policy.task,
        "arguments": policy.arguments,
        "algorithm": policy.algorithm,
        "observation_names": policy.observation_names,
        "actions": dataclasses.asdict(policy.actions),
        "logged": policy.logged,
        "farthest": policy.farthest,
    }
    arrays: dict[str, Any] = {name: np.asarray(array) for name, array in _named(policy).items()}
    np.savez_compressed(content := io.BytesIO(), header=json.dumps(header), **arrays)
    return content.getvalue()


def _read(file: Any) -> TrainedPolicy:
    with zipfile.ZipFile(file) as archive:
        size = sum(entry.file_size for entry in archive.infolist())
        limits.refuse_above(size, limits.POLICY_BYTES, "It holds {} bytes")
        stored = {
            name.removesuffix(".npy"): np.load(io.BytesIO(archive.read(name)), allow_pickle=False)
            for name in archive.namelist()
        }
    header = json.loads(stored["header"].item())
    if header["format"] not in range(1, FORMAT + 1):
        raise _Unreadable(
            f"has the format {header['format']!r}, and this qenvs-gen reads up to {FORMAT}. "
            "Upgrade it."
        )
    if header["format"] == 1:
        header |= {"logged": [], "farthest": 10.0, "actions": header["actions"] | _OF_FORMAT_1}
    blank = _blank(header)
    for name, wanted in _named(blank).items():
        found = stored[name]
        if (found.shape, found.dtype) != (wanted.shape, wanted.dtype):
            kinds = (f"{each.dtype}{list(each.shape)}" for each in (found, wanted))
            raise _Unreadable(f"is damaged: {name} is {', and should be '.join(kinds)}.")
        if not np.isfinite(found).all() or (name == "spread" and found.min() <= 0):
            raise _Unreadable(f"is damaged: {name} holds a number that cannot be there.")
    return jax.tree.unflatten(
        jax.tree.structure(blank), [jnp.asarray(stored[n]) for n in _named(blank)]
    )


def _blank(header: dict[str, Any]) -> TrainedPolicy:
    """With shapes in place of its arrays."""
    names, listed = tuple(map(str, header["observation_names"])), header["actions"]
    channels = list(zip(listed["low"], listed["high"], listed["values"], strict=True))
    actions = Actions(
        tuple(float(low) for low, _, _ in channels),
        tuple(float(high) for _, high, _ in channels),
        tuple(tuple(map(float, values)) if values else None for _, _, values in channels),
        positive_count(listed["modes"], "modes"),
        positive_number(listed["reach"], "reach"),
        _places(listed["waits"], len(channels), "waits"),
    )
    for low, high, values in zip(actions.low, actions.high, actions.values, strict=True):
        if not np.isfinite([low, high, *(values or ())]).all() or low > high:
            raise _Unreadable("is damaged: the limits or values of an action cannot be right.")
    logged, farthest = _places(header["logged"], len(names), "logged"), header["farthest"]
    farthest = None if farthest is None else positive_number(farthest, "farthest")
    row: Any = jax.ShapeDtypeStruct((inputs := len(names) + len(logged),), jnp.float32)
    network = jax.eval_shape(lambda: Network(inputs, actions.outputs + 1, jax.random.key(0)))
    arguments = json.dumps(dict(header["arguments"]))
    task = None if header["task"] is None else str(header["task"])
    return TrainedPolicy(
        network,
        row,
        row,
        actions,
        names,
        task,
        arguments,
        str(header["algorithm"]),
        logged,
        farthest,
    )


def _places(listed: list[int], count: int, name: str) -> tuple[int, ...]:
    if not all(type(place) is int and 0 <= place < count for place in listed):
        raise _Unreadable(f"is damaged: `{name}` holds a place that does not exist.")
    return tuple(listed)


def _named(policy: TrainedPolicy) -> dict[str, Any]:
    leaves = jax.tree.leaves_with_path(policy)
    return {jax.tree_util.keystr(path).lstrip("."): array for path, array in leaves}
