"""The entries of a pulse's file, read from JSON or from a NumPy archive. Neither holds a pickle."""

import io
import json
import zipfile
import zlib
from typing import Any

import numpy as np

from qenvs.support import limits

_MOST_DIGITS = 300  # so that a whole number fits in a float


def json_entries(content: str | bytes) -> dict[str, Any]:
    outermost: list[tuple[str, Any]] = []

    def read_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        outermost[:] = pairs  # it is the last to be closed
        return dict(pairs)

    try:
        record = json.loads(content, parse_int=_whole_number, object_pairs_hook=read_object)
    except (json.JSONDecodeError, RecursionError) as error:
        raise ValueError(f"This is not valid JSON: {error}.") from None
    for key in ("channels", "samples", "dt_ns", "units", "metadata"):
        given = [value for name, value in outermost if name == key]
        if any(value != given[0] for value in given[1:]):
            raise ValueError(f'The pulse has "{key}" twice, with different values. Keep one.')
    return record


def npz_entries(content: bytes) -> dict[str, Any]:
    try:
        size = sum(entry.file_size for entry in zipfile.ZipFile(io.BytesIO(content)).infolist())
        limits.refuse_above(size, limits.PULSE_BYTES, "It unpacks to {} bytes")
        with np.load(io.BytesIO(content)) as archive:
            record = {name: np.asarray(archive[name]).tolist() for name in archive.files}
        return record | {"metadata": json.loads(record.get("metadata", "{}"))}
    except (zipfile.BadZipFile, zlib.error, EOFError, OSError, TypeError, ValueError) as error:
        raise ValueError(f"This is not a pulse's .npz archive: {error}") from None


def _whole_number(digits: str) -> int:
    if len(digits) > _MOST_DIGITS:
        raise ValueError(f"A number in the pulse has more than {_MOST_DIGITS} digits.")
    return int(digits)
