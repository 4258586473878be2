"""Numbers as people type them: 2e6, 1_000_000, or with a pasted minus sign."""

from decimal import Decimal, InvalidOperation

from qenvs.support import limits


def number(text: str) -> Decimal | None:
    """Exact, so that a long fraction is not rounded to a whole number. None if it is no number."""
    try:
        found = Decimal(text.replace("−", "-"))
    except InvalidOperation:
        return None
    return found if found.is_finite() else None


def step_count(text: str) -> int:
    """A budget of training. Raises a ValueError for anything else."""
    found = number(text)
    if found is None or not 1 <= found <= limits.TRAINING_STEPS or found != int(found):
        raise ValueError(
            f"{text!r} is not a whole number from 1 to {limits.TRAINING_STEPS:.0e}, such as 1e6 "
            "or 1_000_000."
        )
    return int(found)
