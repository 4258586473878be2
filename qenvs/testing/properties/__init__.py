"""The properties that every task has, by name."""

from qenvs.testing.properties import (
    boundary,
    declared,
    dynamics,
    estimator,
    independence,
    interface,
    statistics,
)
from qenvs.testing.property import Property

PROPERTIES: dict[str, Property] = {
    value.name: value
    for module in (declared, dynamics, interface, estimator, statistics, independence, boundary)
    for value in vars(module).values()
    if isinstance(value, Property)
}
