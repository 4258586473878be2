"""A qubit's calibration, as a device's provider reports it."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from qenvs.definition.parameters import positive_number, real_number

# Without a unit in its name, a value is in SI units.
_NAMES = {
    "frequency": ("frequency_ghz", 1e-9),
    "anharmonicity": ("anharmonicity_ghz", 1e-9),
    "T1": ("t1_us", 1e6),
    "T2": ("t2_us", 1e6),
}
_NAMES |= {field: (field, 1.0) for field, _ in _NAMES.values()}
_LOOK_ALIKE = re.compile(r"(t1|t2|frequency|anharmonicity)(_.*)?", re.IGNORECASE)
_UNIT = re.compile(r"[munµμ]?s|[kmg]?hz", re.IGNORECASE)


@dataclass(frozen=True)
class DeviceProperties:
    """What a calibration says of one qubit; None where it is silent."""

    frequency_ghz: float | None = None
    anharmonicity_ghz: float | None = None
    t1_us: float | None = None
    t2_us: float | None = None


def parse_properties(props: Mapping[str, Any]) -> DeviceProperties:
    """Read the fields of `DeviceProperties`, or T1 and T2 in s, frequency and anharmonicity in Hz.

    A value is a number, or a pair of a number and its timestamp. Unrelated names are passed over,
    but one such as `t1_ns` is refused, since leaving it out would give another qubit.
    """
    if not isinstance(props, Mapping):
        raise TypeError(f"A calibration maps names to numbers, and {props!r} does not.")
    found: dict[str, float] = {}
    for name, value in props.items():
        if name not in _NAMES:
            if _LOOK_ALIKE.fullmatch(str(name).strip()):
                raise ValueError(f"{name!r} is not known. The names are {', '.join(_NAMES)}.")
            continue
        if isinstance(value, list | tuple) and len(value) == 2:
            if _UNIT.fullmatch(str(value[1])):
                raise ValueError(f"{name} takes its unit from its name, and not from {value!r}.")
            value = value[0]
        field, factor = _NAMES[name]
        if field in found:
            raise ValueError(f"{field} is given twice, the second time as {name}.")
        number = float(value) if isinstance(value, str) else value
        found[field] = factor * (positive_number if "us" in field else real_number)(number, name)
    if "t1_us" in found and found.get("t2_us", 0) > 2 * found["t1_us"]:
        raise ValueError(
            f"T2 is {found['t2_us']:g} us, but cannot exceed 2 T1, {2 * found['t1_us']:g} us. "
            "If that is within its error, lower it."
        )
    return DeviceProperties(**found)
