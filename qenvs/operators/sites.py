"""Index arithmetic on tensor products."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np


class Site(NamedTuple):
    """One factor of the space: a system, or one member of an array."""

    position: int
    name: str
    size: int


Sites = tuple[Site, ...]


def dimension(sites: Iterable[Site]) -> int:
    return math.prod(site.size for site in sites)


def names(sites: Iterable[Site]) -> str:
    return ", ".join(site.name for site in sites)


def without(sites: Sites, removed: Sites) -> Sites:
    return tuple(site for site in sites if site not in removed)


def joined(first: Sites, second: Sites) -> Sites:
    """Every site of either; `first` keeps its order if it already holds them all."""
    return first if set(second) <= set(first) else tuple(sorted({*first, *second}))


def reindex(indices: np.ndarray, sites: Sites, kept: Sites) -> np.ndarray:
    """Basis indices over `sites`, as indices over `kept`: some of them, in any order."""
    result = np.zeros(np.shape(indices), dtype=np.int64)
    for site in kept:
        stride = dimension(sites[sites.index(site) + 1 :])
        result = result * site.size + indices // stride % site.size
    return result
