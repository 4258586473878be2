"""Which column of a pulse drives which control."""

import os
import unicodedata
from collections.abc import Mapping, Sequence
from difflib import SequenceMatcher

from qenvs.support.suggest import suggestion

_NEAR = 0.6  # difflib's own cutoff for a close match


def columns_by_name(channels: Sequence[str], controls: Sequence[str]) -> list[int] | None:
    """Each control's column, if the channels name them all, up to case, spaces and Unicode form."""
    named = [namesakes(channel, controls) for channel in channels]
    if sorted(named) != sorted([control] for control in controls):
        return None
    return [named.index([control]) for control in controls]


def paired(
    pairs: Sequence[tuple[str, str]], channels: Sequence[str], driven: Mapping[str, int]
) -> list[tuple[int, int]]:
    """Each pair as columns. A name is a channel, or a control with its column in `driven`."""

    def column(name: str) -> int:
        if len(found := namesakes(name, list(driven))) == 1:
            return driven[found[0]]
        if len(found := namesakes(name, channels)) == 1:
            return channels.index(found[0])
        hint = suggestion(name, channels, "The channels are")
        raise ValueError(f"The quadrature {name!r} does not name one channel of the pulse. {hint}")

    columns = [(column(real), column(imaginary)) for real, imaginary in pairs]
    used = [k for pair in columns for k in pair]
    if twice := [channels[k] for k in used if used.count(k) > 1]:
        raise ValueError(f"{twice[0]} stands twice among the quadratures. Name each channel once.")
    return columns


def misplaced(channels: Sequence[str], controls: Sequence[str]) -> tuple[str, str] | None:
    """A channel that looks more like another control than the one in its place, and that one."""
    for channel, own in zip(channels, controls, strict=False):
        if alike := namesakes(channel, controls):
            if others := [control for control in alike if control != own]:
                return channel, others[0]
            continue
        likeness = {c: SequenceMatcher(None, _spelt(channel), _spelt(c)).ratio() for c in controls}
        nearest = max(controls, key=likeness.__getitem__)
        if likeness[nearest] >= _NEAR and likeness[nearest] > likeness[own]:
            return channel, nearest
    # As drive_y, drive_x are to ux, uy.
    marks, wanted = _marks(channels), _marks(controls)
    if sorted(marks) == sorted(wanted):
        for channel, mark, own in zip(channels, marks, wanted, strict=True):
            if mark != own:
                return channel, controls[wanted.index(mark)]
    return None


def namesakes(channel: str, controls: Sequence[str]) -> list[str]:
    """Case counts first, since Ω and ω may both be controls."""
    return (
        [c for c in controls if c == channel]
        or [c for c in controls if _visible(c) == _visible(channel)]
        or [c for c in controls if _visible(c).casefold() == _visible(channel).casefold()]
    )


def _visible(name: str) -> str:
    letters = unicodedata.normalize("NFKC", name)
    return "".join(c for c in letters if c.isprintable() and not c.isspace())


def _spelt(name: str) -> str:
    """Only letters and digits, in lower case, with Greek letters written out."""
    letters = filter(str.isalnum, unicodedata.normalize("NFKD", name).casefold())
    return "".join(
        unicodedata.name(c).split()[-1].lower() if "α" <= c <= "ω" else c for c in letters
    )


def _marks(names: Sequence[str]) -> list[str]:
    """What tells `names` apart: each without the start and the end that all of them share."""
    rests = [_spelt(name) for name in names]
    for _ in ("start", "end"):
        shared = os.path.commonprefix(rests)
        rests = [rest.removeprefix(shared)[::-1] for rest in rests]
    return rests
