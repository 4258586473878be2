"""The JSON Schemas (2020-12) of task, model and suite specs."""

import json
from pathlib import Path
from typing import Any, Literal

Kind = Literal["task", "model", "suite"]


def path(kind: Kind) -> Path:
    return Path(__file__).with_name(f"{kind}.schema.json")


def load(kind: Kind) -> dict[str, Any]:
    return json.loads(path(kind).read_bytes())
