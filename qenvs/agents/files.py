"""A policy's file: a NumPy archive of its weights, with a header in JSON and no pickle."""

import dataclasses
import io
import json
import zipfile
from os import PathLike
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from qenvs.agents.actions import Actions
from qenvs.agents.network import Network
from qenvs.agents.policy import TrainedPolicy
from qenvs.definition.parameters import positive_count
from qenvs.support import limits

FORMAT = 1


def load(path: str | PathLike[str]) -> TrainedPolicy:
    """Read a policy that `qenvs-gen train` or `TrainedPolicy.save` wrote. It needs no Optax.

    Args:
        path: The file. Nothing in it is run or imported.

    Raises:
        ValueError: If the file is damaged, is no policy, or has a newer format.
    """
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
    if header["format"] != FORMAT:
        raise _Unreadable(
            f"has the format {header['format']!r}, and this qenvs-gen reads {FORMAT}. Upgrade it."
        )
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
    )
    for low, high, values in zip(actions.low, actions.high, actions.values, strict=True):
        if not np.isfinite([low, high, *(values or ())]).all() or low > high:
            raise _Unreadable("is damaged: the limits or values of an action cannot be right.")
    row: Any = jax.ShapeDtypeStruct((len(names),), jnp.float32)
    network = jax.eval_shape(lambda: Network(len(names), actions.outputs + 1, jax.random.key(0)))
    arguments = json.dumps(dict(header["arguments"]))
    task = None if header["task"] is None else str(header["task"])
    return TrainedPolicy(
        network, row, row, actions, names, task, arguments, str(header["algorithm"])
    )


def _named(policy: TrainedPolicy) -> dict[str, Any]:
    leaves = jax.tree.leaves_with_path(policy)
    return {jax.tree_util.keystr(path).lstrip("."): array for path, array in leaves}
