"""Holding the units that a pulse's file states to those of a task. Nothing is converted."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from qenvs.pulses.channels import namesakes

DEFAULT = "rad/ns"  # what a `Pulse` says if it is told neither a unit nor a task
NATURAL = "dimensionless"  # the same for a task with no unit; in qenvs 0.3.2, for any not in ns


@dataclass(frozen=True)
class StatedUnits:
    """What a file says of its units; "" where it says nothing."""

    overall: str = ""  # of the channels that have none of their own
    named: Sequence[tuple[str, str]] = ()  # a channel's or a control's name, and its unit
    time: tuple[str, str] = ("time", "")  # likewise
    may_be_default: bool = False  # whether `Pulse` may have filled in `overall` by itself
    names_task: bool = False

    @property
    def _is_default(self) -> bool:
        """Whether nobody chose `overall`."""
        return self.may_be_default and not self.names_task and self.overall == DEFAULT

    def checked(
        self, channels: Mapping[str, str], wanted: Mapping[str, str], units: Mapping[str, str]
    ) -> dict[str, str]:
        """Each control's unit: the task's, or else the file's. Raises if the two differ.

        Args:
            channels: By control, the channel that drives it.
            wanted: By control, its unit in the task, or "".
            units: The task's units of "time" and "energy".
        """
        _require(*self.time, units.get("time", ""), units)
        stated: dict[str, str] = {}
        unplaced = []
        for name, unit in self.named:
            meant = namesakes(name, list(channels.values()))
            controls = [c for c in wanted if channels[c] in meant] or namesakes(name, list(wanted))
            for control in controls:
                _require(name, unit, wanted[control], units)
                stated[control] = unit
            if not controls:
                unplaced.append((name, unit))
        overall = "" if self._labels_the_task(wanted, units) else self.overall
        if len(stated) == len(wanted):
            unplaced.append(("The pulse", overall))
        for control in (control for control in wanted if control not in stated):
            _require(f"The pulse's {channels[control]}", overall, wanted[control], units)
            stated[control] = overall
        known = [unit for unit in wanted.values() if unit]
        for name, unit in unplaced:
            if known and not any(is_same(unit, own) for own in known):
                _require(name, unit, known[0], units)
        return {control: wanted[control] or stated[control] for control in wanted}

    def assumption(self, found: Mapping[str, str]) -> str | None:
        """A note for the user, if a default label is passed over for the `found` units."""
        others = sorted({unit for unit in found.values() if unit and not is_same(unit, DEFAULT)})
        if not self._is_default or self.named or not others:
            return None
        return (
            f"The pulse names no task, so its {DEFAULT} is only the default label. Its numbers "
            f"are played in the task's {' and '.join(others)}."
        )

    def _labels_the_task(self, wanted: Mapping[str, str], units: Mapping[str, str]) -> bool:
        """Whether `overall` stands for the task's units as a whole, a phase's among them."""
        energy = units.get("energy", NATURAL)
        if is_same(self.overall, energy):
            return self.may_be_default or energy in wanted.values()
        is_of_the_peer = self.may_be_default and self.names_task and self.overall == NATURAL
        return self._is_default or (is_of_the_peer and not units.get("time", "").startswith("ns"))


def is_same(one: str, other: str) -> bool:
    """Up to spaces, Unicode form and case; but mHz is not MHz, nor mV MV."""
    return _plain(one) == _plain(other)


def _require(name: str, own: str, wanted: str, units: Mapping[str, str]) -> None:
    if not own or not wanted or is_same(own, wanted):
        return
    if name.isupper() and own.isupper() and is_same(own.lower(), wanted):
        return  # a heading in capitals, such as BIAS [MV]
    is_in_seconds = re.fullmatch(r"[fpnum]?s", _plain(units.get("time", "")))
    if is_same(own, NATURAL) and wanted == units.get("energy") and not is_in_seconds:
        return
    raise ValueError(
        f"{name} is in {own}, but the task's is in {wanted}. Nothing is converted: write the "
        f"numbers in {wanted}, and label them so."
    )


def _plain(unit: str) -> str:
    def folded(match: re.Match[str]) -> str:
        word, lower = match[0], match[0].casefold().replace("μ", "u")
        if lower == "mhz":  # people type mhz and MHZ for the common one
            return "mHz" if word == "mHz" else "MHz"
        has_prefix = lower.startswith("m") and len(lower) <= 4 and lower != "ms"
        return word[0] + lower[1:] if has_prefix else lower

    return "".join(re.sub(r"[^\W\d]+", folded, unicodedata.normalize("NFKC", unit)).split())
