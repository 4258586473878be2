"""Property tests for any task or model. Needs the extra `test`.

`PROPERTIES` holds the built-in ones, `DEFAULT` and `THOROUGH` are profiles, and `strategies` draws
actions, keys and arguments with Hypothesis.

>>> from qenvs import testing
>>> testing.check("qubit/StateTransfer-v0", ["conserved", "gains"])  # doctest: +SKIP
"""

try:
    import hypothesis  # noqa: F401
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        "Testing needs Hypothesis. Install the extra: pip install 'qenvs-gen[test]'."
    ) from error

from qenvs.testing import strategies
from qenvs.testing.properties.built_in import PROPERTIES
from qenvs.testing.property import DEFAULT, THOROUGH, Profile, Property, holds
from qenvs.testing.runner import Result, check, replay, run
from qenvs.testing.subject import Subject

__all__ = [
    "DEFAULT", "PROPERTIES", "THOROUGH", "Profile", "Property", "Result", "Subject",
    "check", "holds", "replay", "run", "strategies",
]  # fmt: skip
