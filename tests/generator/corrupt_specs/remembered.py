"""Results that thousands of damaged specs share, so that each is worked out once.

Each is a pure function of what its key holds, and one that raises is never kept.
"""

import hashlib

from qenvs.operators.sites import dimension
from qenvs.operators.systems import System
from qenvs.operators.tensor import Tensor
from qenvs_gen.analysis import checks

_SMALL = 256  # states; larger operators are rare, and would fill the memory
_kept = {}


def remember(patch):
    patch.setattr(checks, "model_faults", _model_faults)
    patch.setattr(checks, "_faults_of_make", _faults_of_make)
    patch.setattr(Tensor, "on", _on)
    patch.setattr(System, "__getattr__", _member)


def _once(key, work):
    if key not in _kept:
        _kept[key] = work()
    return _kept[key]


def _unless_clean(key, faults_of):
    """Only a clean result is kept, since a fault has a position."""
    digest = hashlib.sha256(repr(key).encode()).digest()
    if digest in _kept:
        return []
    if not (faults := faults_of()):
        _kept[digest] = None
    return faults


def _model_faults(model, usual=checks.model_faults):
    return _unless_clean(model.source.at.path.read_bytes(), lambda: usual(model))


def _faults_of_make(spec, usual=checks._faults_of_make):
    """Damage to prose or layout, or a typo that is read past, leaves the program as it was."""
    key = spec.id, spec.program, spec.result, spec.new_defaults, spec.damaged, spec.model.damaged
    return _unless_clean(key, lambda: usual(spec))


def _on(tensor, sites, usual=Tensor.on):
    if sites == tensor.sites or not tensor.is_constant or not tensor.terms or tensor.size > _SMALL:
        return usual(tensor, sites)
    if dimension(sites) > _SMALL:
        return usual(tensor, sites)
    m = tensor.terms[None]
    entries = m.data.tobytes(), m.indices.tobytes(), m.indptr.tobytes()
    key = tensor.kind, tensor.size, tensor.sites, tensor.space, tensor.rounding, sites, entries
    return _once(key, lambda: usual(tensor, sites))


def _member(system, name, usual=System.__getattr__):
    if name.startswith("_") or system.shape.size > _SMALL:
        return usual(system, name)
    key = system.shape, system.site, system._space, name
    return vars(system).setdefault(name, _once(key, lambda: usual(system, name)))
