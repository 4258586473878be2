"""The properties that every task has, by name."""

from qenvs.testing.properties import (
    boundary,
    declared,
    drawn_values,
    drifts,
    dynamics,
    estimator,
    independence,
    interface,
    records,
    returns,
    sampling,
    shown_and_fixed,
    statistics,
)
from qenvs.testing.property import Property

_MODULES = (
    *(declared, dynamics, interface, estimator, statistics),
    *(sampling, records, returns, drawn_values, shown_and_fixed, drifts),
    *(independence, boundary),
)
PROPERTIES: dict[str, Property] = {
    value.name: value
    for module in _MODULES
    for value in vars(module).values()
    if isinstance(value, Property)
}
