"""Results that thousands of damaged specs share, so that each is worked out once.

Each is a pure function of what its key holds, and one that raises is never kept.
"""

import hashlib

from qenvs.definition import claims
from qenvs.operators import adjoints
from qenvs.operators.sites import dimension
from qenvs.operators.systems import System
from qenvs.operators.tensor import Tensor
from qenvs_gen.analysis import checks
from qenvs_gen.syntax import reading
from tests.generator.corrupt_specs.seeds import SEEDS

_SMALL = 256  # states; larger operators are rare, and would fill the memory
_UNDAMAGED = {seed.text for seed in SEEDS}
_kept = {}


def remember(patch):
    patch.setattr(checks, "model_faults", _model_faults)
    patch.setattr(checks, "_faults_of_make", _faults_of_make)
    patch.setattr(adjoints, "is_surely_hermitian", _is_surely_hermitian)
    patch.setattr(claims, "is_surely_hermitian", _is_surely_hermitian)
    patch.setattr(reading, "composed", _composed)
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


def _composed(text, usual=reading.composed):
    """The undamaged files of a project. Merges change a tree in place, so those are read anew."""
    if text not in _UNDAMAGED or "<<" in text:
        return usual(text)
    return _once(text, lambda: usual(text))


def _entries(matrix):
    return matrix.data.tobytes(), matrix.indices.tobytes(), matrix.indptr.tobytes()


def _is_surely_hermitian(operator, tolerance, usual=adjoints.is_surely_hermitian):
    """Equal coefficients are one object, which the key keeps alive."""
    if operator.opaque is not None or operator.size > _SMALL:
        return usual(operator, tolerance)
    terms = tuple((atom, _entries(matrix)) for atom, matrix in operator.terms.items())
    return _once((operator.shape, terms, tolerance), lambda: usual(operator, tolerance))


def _on(tensor, sites, usual=Tensor.on):
    if sites == tensor.sites or not tensor.is_constant or not tensor.terms or tensor.size > _SMALL:
        return usual(tensor, sites)
    if dimension(sites) > _SMALL:
        return usual(tensor, sites)
    entries = _entries(tensor.terms[None])
    key = tensor.kind, tensor.size, tensor.sites, tensor.space, tensor.rounding, sites, entries
    return _once(key, lambda: usual(tensor, sites))


def _member(system, name, usual=System.__getattr__):
    if name.startswith("_") or system.shape.size > _SMALL:
        return usual(system, name)
    key = system.shape, system.site, system._space, name
    return vars(system).setdefault(name, _once(key, lambda: usual(system, name)))
