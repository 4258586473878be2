"""Running properties, and reporting on them."""

import json
import math
import shlex
import time
import traceback
import warnings
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import hypothesis
import jax
from hypothesis import strategies as st

from qenvs.cutoffs import CutoffWarning
from qenvs.definition.parameters import as_keywords
from qenvs.definition.playback import PulseWarning
from qenvs.support.suggest import suggestion
from qenvs.testing.allowance import Allowance, allowance
from qenvs.testing.budget import TooMuchWork
from qenvs.testing.properties.built_in import PROPERTIES
from qenvs.testing.property import DEFAULT, THOROUGH, Profile, Property, hypothesis_settings
from qenvs.testing.subject import Subject
from qenvs.testing.task_under_test import TaskUnderTest

Chosen = Iterable[str | Property] | str | Property | None
_SHRINKING_SECONDS = 10


@dataclass(frozen=True)
class Result:
    """`message` is the failure, the warning, the reason for a skip, or what a slow task forwent."""

    subject: Subject = field(repr=False)
    property: Property = field(repr=False)
    status: Literal["passed", "failed", "skipped", "warned"]
    message: str = ""
    example: Mapping[str, Any] | None = None  # shrunk, if it failed
    examples: int = 0  # how many were tried

    def replay_command(self) -> str:
        """How to try the failed example again."""
        name = self.property.name
        if self.subject.task_id is None:
            return f"qenvs.testing.replay(subject, {name!r}, {self.example!r})"
        words = ["qenvs-gen", "test", self.subject.task_id, "--property", name]
        return shlex.join([*words, "--example", json.dumps(self.example, ensure_ascii=False)])

    def __str__(self) -> str:
        heading = f"{self.subject.name}: {self.property.name} {self.status}"
        if self.status != "failed":
            return f"{heading}: {self.message}" if self.message else heading
        example = as_keywords(self.example or {})
        return (
            f"{heading}\n  property: {self.property.words}\n  found:    {self.message}\n"
            f"  example:  {example}\n  replay:   {self.replay_command()}"
        )


def run(
    subject: Any, properties: Chosen = None, *, profile: Profile = DEFAULT, seed: int = 0
) -> Iterator[Result]:
    """Try `properties`, by default all, in float64, on a `Subject` or what makes one."""
    subject = subject if isinstance(subject, Subject) else Subject(subject)
    for prop in chosen(properties):
        _warn_if_asserts_are_off(prop)
        with jax.enable_x64(True):
            try:
                result = _search(subject, prop, profile, seed)
            except ValueError as error:  # as when `make` refuses the task's own defaults
                result = Result(subject, prop, "failed", str(error), {"arguments": {}})
        yield result


def check(
    subject: Any, properties: Chosen = None, *, profile: Profile = DEFAULT, seed: int = 0
) -> list[Result]:
    """As `run`, but raises AssertionError with a report of every failure."""
    results = list(run(subject, properties, profile=profile, seed=seed))
    for result in results:
        if result.status == "warned":
            kind = PulseWarning if result.property.name == "checks" else CutoffWarning
            warnings.warn(str(result), kind, stacklevel=2)
    if failures := [str(result) for result in results if result.status == "failed"]:
        raise AssertionError("\n".join(failures))
    return results


def replay(subject: Any, prop: str | Property, example: Mapping[str, Any]) -> Result:
    """Try one example, as a failure's report gives it."""
    subject = subject if isinstance(subject, Subject) else Subject(subject)
    (prop,) = chosen(prop)
    _warn_if_asserts_are_off(prop)
    with jax.enable_x64(True):
        tested = subject.bench(example.get("arguments", {}))
        if not (allowed := allowance(prop, tested, THOROUGH)).examples:
            return Result(subject, prop, "skipped", allowed.note)
        wanted = ["arguments", *_keywords(prop, tested, DEFAULT, 0, allowed)]
        if sorted(wanted) != sorted({"arguments", *example}):
            raise ValueError(f"An example of {prop.name} has the keys {', '.join(wanted)}.")
        return _attempt(subject, prop, example)


def chosen(properties: Chosen) -> list[Property]:
    listed = [properties] if isinstance(properties, str | Property) else properties or PROPERTIES
    for name in listed if isinstance(listed, Mapping) else (listed := list(listed)):
        if isinstance(name, str) and name not in PROPERTIES:
            hint = suggestion(name, PROPERTIES, "The properties are")
            raise ValueError(f"There is no property {name!r}. {hint}")
    return [PROPERTIES[prop] if isinstance(prop, str) else prop for prop in listed]


def _warn_if_asserts_are_off(prop: Property) -> None:
    is_ours = getattr(prop.test, "__module__", "").startswith(("qenvs.testing.", "qenvs_gen."))
    if not __debug__ and not is_ours:
        warnings.warn(
            f"Python runs with -O, which drops every `assert`, so the property {prop.name!r} "
            "cannot fail by one. Run without -O, or have it raise AssertionError itself.",
            RuntimeWarning,
            stacklevel=3,
        )


def _search(subject: Subject, prop: Property, profile: Profile, seed: int) -> Result:
    variants = [subject.bench({})] if prop.at == "fixed" else subject.variants(profile, seed)
    allowed = {tested: allowance(prop, tested, profile) for tested in variants}
    chosen = [tested for tested in variants if allowed[tested].examples]
    if not chosen:
        return Result(subject, prop, "skipped", allowed[variants[0]].note)
    if prop.at != "all" and not profile.is_thorough:
        # A smaller circuit may run on amplitudes, which are not what its users get.
        chosen = [t for t in chosen if t.is_circuit >= variants[0].is_circuit] or chosen
        chosen = [tested for tested in chosen if tested.is_small] or chosen
        chosen = chosen[:2][-1:] if prop.at == "drawn" else chosen[:1]
    tried: list[Result] = []
    # One search a set of arguments: each is sure to be tried, and shrinking compiles nothing.
    for tested in chosen:
        keywords = _keywords(prop, tested, profile, seed, allowed[tested])
        tried += _examples(subject, prop, tested, keywords, allowed[tested].examples, seed)
        if tried[-1].status == "failed":
            return replace(tried[-1], examples=len(tried))
    shown = next((r for r in tried if r.status == "warned"), tried[-1])
    message = " ".join([shown.message, *_shortfalls(allowed, chosen)]).strip()
    return replace(shown, message=message, examples=len(tried))


def _shortfalls(
    allowed: dict[TaskUnderTest, Allowance], chosen: list[TaskUnderTest]
) -> Iterator[str]:
    for tested, (examples, _, note) in allowed.items():
        where = as_keywords(tested.arguments) or "the defaults"
        if not examples:
            yield f"Not tried at {where}: {note}."
        elif tested in chosen and note:
            yield f"Slow at {where}, so it used fewer samples: {note}."
        elif tested not in chosen and not tested.arguments and not tested.is_small:
            yield f"Tried at {as_keywords(chosen[0].arguments)}, as the default size is large."


def _keywords(
    prop: Property, tested: TaskUnderTest, profile: Profile, seed: int, allowed: Allowance
) -> dict[str, st.SearchStrategy]:
    prop = prop.suited_to(tested)
    sample = {"episodes": st.just(allowed.episodes)} if prop.sampling else {}
    return {**prop.examples(tested, profile, seed), **sample}


def _examples(
    subject: Subject, prop: Property, tested: TaskUnderTest, keywords: dict, count: int, seed: int
) -> list[Result]:
    """Every attempt, ending with the smallest failure if there was one."""
    tried: list[Result] = []
    failures: dict[str, tuple[Result, float]] = {}

    @hypothesis.seed(seed)
    @hypothesis_settings(count)
    @hypothesis.given(st.fixed_dictionaries(keywords))
    def test(drawn: dict[str, Any]) -> None:
        example = {"arguments": tested.arguments, **drawn}
        shrinking = min((found for _, found in failures.values()), default=math.inf)
        if repr(example) not in failures:
            if time.monotonic() - shrinking > _SHRINKING_SECONDS:
                return
            tried.append(_attempt(subject, prop, example))
            if tried[-1].status != "failed":
                return
            failures[repr(example)] = tried[-1], time.monotonic()
        raise _Failed(failures[repr(example)][0])

    try:
        test()
    except _Failed as failure:
        return [*tried[:-1], failure.args[0]]
    return tried


class _Failed(Exception):
    """Tells Hypothesis to shrink."""


def _attempt(subject: Subject, prop: Property, example: Mapping[str, Any]) -> Result:
    drawn = {name: value for name, value in example.items() if name != "arguments"}
    try:
        tested = subject.bench(example.get("arguments", {}))
        prop = prop.suited_to(tested)
        warning = prop.test(tested, **drawn)
    except TooMuchWork:
        warning = "An example was left out, since its reference would take too long."
    except AssertionError as error:
        return Result(subject, prop, "failed", str(error), example, 1)
    except Exception as error:  # whatever the task raises is a finding, and the run goes on
        place = traceback.extract_tb(error.__traceback__)[-1]
        message = f"{type(error).__name__} at {place.filename}:{place.lineno}: {error}"
        return Result(subject, prop, "failed", message, example, 1)
    return Result(subject, prop, "warned" if warning else "passed", warning or "", None, 1)
