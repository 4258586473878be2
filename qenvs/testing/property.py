"""What a property is, and how hard it is tried."""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import hypothesis
from hypothesis import HealthCheck, Phase
from hypothesis import strategies as st

from qenvs.measurement.multinomial import SAMPLERS
from qenvs.testing import strategies
from qenvs.testing.budget import WORK
from qenvs.testing.statistics import allowed_by_sample
from qenvs.testing.task_under_test import TaskUnderTest, per_task

Need = Callable[[TaskUnderTest], str | None]  # why a property cannot be tested there, if it cannot


@dataclass(frozen=True)
class Profile:
    """How many examples a property gets, and how many of each thing that is compiled anew."""

    examples: int
    variants: int  # sets of arguments beside the defaults
    episodes: int  # of one statistical comparison
    is_thorough: bool = False

    @property
    def work(self) -> float:
        """What a property may spend on one set of arguments. A slow task gets fewer samples."""
        return WORK * max(1, self.examples * self.episodes / (DEFAULT.examples * DEFAULT.episodes))


DEFAULT = Profile(examples=12, variants=2, episodes=8_192)
THOROUGH = Profile(examples=24, variants=3, episodes=32_768, is_thorough=True)
Examples = Callable[[TaskUnderTest, Profile, int], Mapping[str, st.SearchStrategy]]


class Sampling(NamedTuple):
    """What a statistical comparison asks for."""

    work: Callable[[TaskUnderTest], float]  # of one episode
    times: int = 1  # the profile's episodes, if they are affordable
    # The bias in a probability of 1/2 that so many episodes show.
    threshold: Callable[[int], float] = functools.partial(allowed_by_sample, 0.25, 1)


@dataclass(frozen=True)
class Property:
    """`test(tested, **example)` raises AssertionError unless `words` hold. It may return a warning.

    `examples` gives a strategy for each keyword; its values are plain JSON, so that a failure can
    be replayed. `at` says which arguments the default profile tries; a thorough run tries all,
    unless the property is "fixed" to the defaults. `effort` gives its share of the examples, and
    `work` the operations that one of them takes. With `sampling`, the test also gets the keyword
    `episodes`: as many as the profile's work allows. `on_a_tableau` takes its place where a task
    runs as a stabiliser circuit.
    """

    name: str
    words: str
    test: Callable[..., str | None]
    examples: Callable[[TaskUnderTest, Profile, int], Mapping[str, st.SearchStrategy]]
    needs: Sequence[Need] = ()
    at: Literal["all", "defaults", "drawn", "fixed"] = "all"
    effort: Callable[[TaskUnderTest], float] = lambda _: 1.0
    work: Callable[[TaskUnderTest], float] = lambda _: 0.0
    sampling: Sampling | None = None
    on_a_tableau: "Property | None" = None

    def suited_to(self, tested: TaskUnderTest) -> "Property":
        """The form of it that is tried on this task."""
        return self.on_a_tableau if self.on_a_tableau and tested.is_circuit else self


def holds(name: str, examples: Any, **options: Any) -> Callable[[Callable[..., Any]], Property]:
    """Make a property of a function whose docstring says it in words."""

    def declare(test: Callable[..., Any]) -> Property:
        return Property(name, " ".join((test.__doc__ or name).split()), test, examples, **options)

    return declare


class SharedSample:
    """Properties with the same examples, for each of which `draw` makes one sample for them all."""

    def __init__(self, draw: Callable[..., object], examples: Examples, **options: Any) -> None:
        self._draw, self._examples, self._options = draw, examples, options
        self._judges: list[Callable[..., None]] = []
        self._kept_findings = per_task(self._findings)

    def holds(self, name: str, **options: Any) -> Callable[[Callable[..., None]], Property]:
        """Make a property of a function that judges the sample."""

        def declare(judge: Callable[..., None]) -> Property:
            @functools.wraps(judge)
            def test(tested: TaskUnderTest, **example: Any) -> None:
                if finding := self._kept_findings(tested, **example).get(judge):
                    raise AssertionError(finding)

            self._judges.append(judge)
            return holds(name, self._examples, **self._options | options)(test)

        return declare

    def _findings(self, tested: TaskUnderTest, **example: Any) -> dict[Callable[..., None], str]:
        sample, found = self._draw(tested, **example), {}
        for judge in self._judges:
            try:
                judge(sample)
            except AssertionError as error:
                found[judge] = str(error)
        return found


_USUAL: dict[str, Callable[..., st.SearchStrategy]] = {
    "pulse": lambda tested, *_: strategies.pulses(tested.env),
    "step": lambda tested, *_: st.integers(0, tested.steps - 1),
    "seed": lambda *_: strategies.seeds(),
    "shots": lambda *_: strategies.shots(),
    # Each sampler is compiled, so only a thorough run has the second.
    "sampler": lambda _, profile, __: st.sampled_from(SAMPLERS[: 1 + profile.is_thorough]),
}


def drawing(*usual: str, **own: Callable[..., st.SearchStrategy]) -> Examples:
    """Examples with these keywords. Each of `own` makes its strategy from (task, profile, seed)."""
    makers = own | {name: _USUAL[name] for name in usual}
    return lambda *given: {name: make(*given) for name, make in makers.items()}


def playing(episodes: float) -> Callable[[TaskUnderTest], float]:
    """The work of an example that plays so many episodes."""
    return lambda tested: episodes * tested.steps * tested.cost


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
