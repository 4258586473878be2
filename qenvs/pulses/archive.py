"""A pulse's record as a NumPy archive, in the layout of qenvs 0.3.2. It holds no pickle."""

import io
import json
import zipfile
import zlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from qenvs.support import limits


def encoded(record: Mapping[str, Any], compressed: bool) -> bytes:
    arrays: dict[str, Any] = {**record, "metadata": json.dumps(record["metadata"])}
    (np.savez_compressed if compressed else np.savez)(file := io.BytesIO(), **arrays)
    return file.getvalue()


def decoded(content: bytes) -> dict[str, Any]:
    try:
        size = sum(entry.file_size for entry in zipfile.ZipFile(io.BytesIO(content)).infolist())
        limits.refuse_above(size, limits.PULSE_BYTES, "It unpacks to {} bytes")
        with np.load(io.BytesIO(content)) as archive:
            record = {name: np.asarray(archive[name]).tolist() for name in archive.files}
        return record | {"metadata": json.loads(record.get("metadata", "{}"))}
    except (zipfile.BadZipFile, zlib.error, EOFError, OSError, TypeError, ValueError) as error:
        raise ValueError(f"This is not a pulse's .npz archive: {error}") from None
