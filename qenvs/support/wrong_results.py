"""A refusal that rests on a worst case, so that a user who knows better can lift it."""

import warnings


class WrongResultWarning(UserWarning):
    """Raised as an error, unless a filter of the `warnings` module says otherwise."""


warnings.filterwarnings("error", category=WrongResultWarning, append=True)
