"""Nearest-name hints for error messages."""

import difflib
from collections.abc import Iterable


def suggestion(name: object, known: Iterable[str], listed: str = "Known") -> str:
    """A sentence that offers the nearest of `known`, or else lists them."""
    names = list(dict.fromkeys(known))
    lowered = {candidate.lower(): candidate for candidate in names}
    if nearest := difflib.get_close_matches(str(name).lower(), lowered, n=1):
        return f"Did you mean {lowered[nearest[0]]!r}?"
    more = ", ..." if len(names) > 24 else ""
    return f"{listed}: {', '.join(names[:24]) or 'none'}{more}."
