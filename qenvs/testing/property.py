"""What a property is, and how hard it is tried."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import hypothesis
from hypothesis import HealthCheck, Phase
from hypothesis import strategies as st

from qenvs.testing.task_under_test import TaskUnderTest

Need = Callable[[TaskUnderTest], str | None]  # why a property cannot be tested there, if it cannot


@dataclass(frozen=True)
class Profile:
    """How many examples a property gets, and how many of each thing that is compiled anew."""

    examples: int
    variants: int  # sets of arguments beside the defaults
    episodes: int  # of one statistical comparison
    is_thorough: bool = False


DEFAULT = Profile(examples=12, variants=2, episodes=8_192)
THOROUGH = Profile(examples=24, variants=3, episodes=32_768, is_thorough=True)


@dataclass(frozen=True)
class Property:
    """`test(tested, **example)` raises AssertionError unless `words` hold. It may return a warning.

    `examples` gives a strategy for each keyword; its values are plain JSON, so that a failure can
    be replayed. `at` says which arguments the default profile tries; a thorough run tries all,
    unless the property is "fixed" to the defaults. `effort` gives its share of the examples.
    """

    name: str
    words: str
    test: Callable[..., str | None]
    examples: Callable[[TaskUnderTest, Profile, int], Mapping[str, st.SearchStrategy]]
    needs: Sequence[Need] = ()
    at: Literal["all", "defaults", "drawn", "fixed"] = "all"
    effort: Callable[[TaskUnderTest], float] = lambda _: 1.0


def holds(name: str, examples: Any, **options: Any) -> Callable[[Callable[..., Any]], Property]:
    """Make a property of a function whose docstring says it in words."""

    def declare(test: Callable[..., Any]) -> Property:
        return Property(name, " ".join((test.__doc__ or name).split()), test, examples, **options)

    return declare


def hypothesis_settings(examples: int, shrink: bool = True) -> hypothesis.settings:
    return hypothesis.settings(
        max_examples=examples,
        database=None,
        deadline=None,
        derandomize=False,
        phases=[Phase.generate, Phase.shrink][: 1 + shrink],
        report_multiple_bugs=False,
        suppress_health_check=list(HealthCheck),
        verbosity=hypothesis.Verbosity.quiet,
    )
