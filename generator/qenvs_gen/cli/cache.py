"""JAX's own cache of compiled programs, in the user's cache folder."""

import os
import sys
import warnings
from pathlib import Path


def use_compilation_cache(is_wanted: bool) -> None:
    """Through JAX's environment variables, so that the user's own win and nothing is imported."""
    if "jax" in sys.modules:  # a program that calls the commands keeps its settings
        return
    if not is_wanted:
        os.environ["JAX_ENABLE_COMPILATION_CACHE"] = "false"
    folder = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "qenvs-gen")
    os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(folder))
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
    # An entry that cannot be read or written is compiled as if there were no cache.
    warnings.filterwarnings("ignore", "Error (reading|writing) persistent compilation cache")
