"""Tasks from specs that a benchmark holds as data."""

import functools
import itertools
import tempfile
from pathlib import Path
from typing import Any

import yaml

import qenvs_gen

Spec = dict[str, Any]
_NUMBERS = itertools.count()


def loaded(spec: Spec) -> str:
    """The id under which it is registered."""
    body = {key: value for key, value in spec.items() if key not in ("spec", "id")}
    return _loaded(yaml.safe_dump(body, sort_keys=False))


@functools.cache
def _loaded(text: str) -> str:
    task_id = f"bench/Task{next(_NUMBERS)}-v0"
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "specs", "tasks", f"{task_id}.yaml")
        file.parent.mkdir(parents=True)
        file.write_text(f"spec: 1\nid: {task_id}\n{text}")
        return qenvs_gen.load(file)
