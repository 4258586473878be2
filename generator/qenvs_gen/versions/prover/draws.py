"""What draws mean. A draw's name keys its random numbers, so the name is part of that."""

from collections.abc import Mapping
from typing import Any

from qenvs_gen.versions.prover.forms import ONE, Atom, Form, Site, total
from qenvs_gen.versions.prover.functions import symbol
from qenvs_gen.versions.prover.values import Record, is_listed


def value(name: str, form: Record) -> Form:
    drawn = symbol("draw", name)
    if form.name not in ("HaarKet", "HaarUnitary"):
        return drawn
    return Form.of(Atom(form.name, drawn, sites=_sites(dict(form.fields).get("haar_ket"))))


def meaning(draws: Mapping[str, Record]) -> tuple[list[str], dict[str, Any]]:
    """The shown ones in order, and all forms. The order of hidden draws decides nothing."""
    shown = [name for name, form in draws.items() if "shown" in dict(form.fields)]
    return shown, {name: (form.name, _fields(form)) for name, form in draws.items()}


def _fields(form: Record) -> dict[str, Any]:
    fields = dict(form.fields)
    if sites := _sites(fields.get("haar_ket")):
        fields["haar_ket"] = sites
    if is_listed(fields.get("choice")):
        weights = fields.setdefault("weights", (ONE,) * len(fields["choice"]))
        if is_listed(weights) and (whole := total(weights).rational):
            fields["weights"] = tuple(weight * (1 / abs(whole)) for weight in weights)
    return fields


def _sites(systems: Any) -> tuple[Site, ...]:
    return tuple(system.site for system in systems) if is_listed(systems) else ()
