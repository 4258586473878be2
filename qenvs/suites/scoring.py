"""Scoring a trainer on a suite, run by run."""

import functools
import pkgutil
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from os import PathLike
from pathlib import Path

import jax
import jax.numpy as jnp
from jax import Array

from qenvs import agents, keys
from qenvs.agents.choice import AUTOMATIC
from qenvs.envs.base import RETURN, Environment
from qenvs.envs.chance import has_noise, varies
from qenvs.envs.policies import Policy
from qenvs.suites import results as stored
from qenvs.suites.measuring import scored, trained
from qenvs.suites.results import Results, Run
from qenvs.suites.suite import Entry, Suite, registry
from qenvs.support.progress import progress
from qenvs.support.suggest import suggestion

Trainer = Callable[[Environment, int, int], Policy]

EPISODES = 4096
_BUILT_IN = (*agents.ALGORITHMS, AUTOMATIC)
_SCORING = 0x9E3779B9  # the upper word of our keys; that of any seed below 2^32 is 0
_LONGEST_MESSAGE = 2000


def score(
    suite: Suite | str,
    trainer: Trainer | str,
    seeds: int,
    folder: str | PathLike[str],
    *,
    name: str | None = None,
    retry_failed: bool = False,
    log: Callable[[str], None] | None = None,
) -> Results:
    """Train and score seeds 0 to `seeds` − 1 on each task, in JAX's precision.

    Each run is stored in `folder` as it ends, and the same call goes on from there. A run whose
    trainer raises or gives NaN is among the `failures`, and scores 0.

    Args:
        suite: A suite, or its name in `registry`.
        trainer: "ppo", "gradient", "auto" for the one that `train` chooses, "module:function", or
            a function `(env, steps, seed) -> policy`, which gives what `qenvs.unroll` takes.
        name: By which the folder knows the trainer; by default its "module:function".
        log: Takes a line for each run and each damaged file; by default they go to stderr.

    Raises:
        ResultsError: If the folder has results of another suite, lock, trainer or precision.
    """
    suite, seeds, train = suite_named(suite), stored.checked_seeds(seeds), resolved(trainer)
    say = log or (lambda line: print(line, file=sys.stderr))
    x64, name = jax.enable_x64.value, name or _name_of(trainer)
    # The path is absolute, since a trainer may change the current folder.
    wanted = Results(Path(folder).absolute(), suite, name, "float64" if x64 else "float32", seeds)
    results, damaged = stored.claim(wanted)
    places = stored.places(suite, seeds)
    runs = {place: results.runs[place] for place in places if place in results.runs}
    due = [p for p in places if p not in runs or (retry_failed and runs[p].error)]
    rewritten = {results.folder / stored.HEADER, *(stored.path_of(results, *p) for p in due)}
    for path, note in damaged.items():
        say(f"{note} It is made again." if path in rewritten else note)
    made = functools.cache(lambda task: suite.tasks[task].make())  # seeds share compiled code
    with progress("Runs", len(due)) as advance:
        for seed, task in due:
            with _respecting_interrupts(), jax.enable_x64(x64):
                run = runs[seed, task] = _run(suite.tasks[task], made(task), task, seed, train)
            stored.store(results, run)
            outcome = f"failed: {run.error}" if run.error else f"{results.score_of(run):.4f}"
            say(f"{results.name_of(run)}: {outcome}")
            advance(1)
    return replace(results, folder=Path(folder), runs=runs)


def suite_named(suite: Suite | str) -> Suite:
    if isinstance(suite, Suite):
        return suite
    if suite not in registry:
        raise ValueError(f"There is no suite {suite!r}. {suggestion(suite, registry)}")
    return registry[suite]


def resolved(trainer: Trainer | str) -> Trainer | str:
    """A function, or the name of a built-in algorithm."""
    if isinstance(trainer, str) and trainer in _BUILT_IN:
        return trainer
    found: object = trainer
    if isinstance(trainer, str):
        if ":" not in trainer:
            hint = suggestion(trainer, _BUILT_IN, "Built in")
            raise ValueError(f"There is no trainer {trainer!r}. {hint} Or give MODULE:FUNCTION.")
        try:
            found = pkgutil.resolve_name(trainer)
        except (Exception, SystemExit) as error:
            raise ValueError(f"{trainer} cannot be imported. {_message(error)}") from error
    if not callable(found):
        raise ValueError(f"A trainer is a function (env, steps, seed), and {trainer!r} is not.")
    return found


def scoring_key(entry: Entry, seed: int) -> Array:
    """The same for every trainer, and independent between runs, as the bootstrap assumes."""
    root = jax.random.wrap_key_data(jnp.array([_SCORING, seed], jnp.uint32), impl="threefry2x32")
    return jax.random.fold_in(root, keys.name_tag(entry.label))


def _run(entry: Entry, env: Environment, task: int, seed: int, trainer: Trainer | str) -> Run:
    # Whatever a user's trainer does to its environment must reach no score and no other run.
    given = env if isinstance(trainer, str) else entry.make()
    run, policy = Run(task, seed, env.performance_metric or RETURN), None
    try:
        if isinstance(trainer, str):
            training = trained(given, trainer, seed, steps=entry.steps)
            run, policy = replace(run, steps=training.steps), training.policy
        elif (policy := trainer(given, entry.steps, seed)) is None:  # type: ignore[assignment]
            raise TypeError("The trainer returned None, and not a policy.")
        episodes = EPISODES if callable(policy) or varies(env) or has_noise(env) else 1
        figures = scored(env, policy, scoring_key(entry, seed), episodes)
        return replace(run, figures=figures, episodes=episodes)
    except BaseException as error:
        lacks_extra = isinstance(trainer, str) and isinstance(error, ImportError)
        if lacks_extra or isinstance(error, KeyboardInterrupt):
            raise
        return replace(run, error=_message(error))


def _message(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}".strip().removesuffix(":")[:_LONGEST_MESSAGE]


def _name_of(trainer: Trainer | str) -> str:
    if isinstance(trainer, str):
        return trainer
    if "<lambda>" in (own := getattr(trainer, "__qualname__", "<lambda>")):
        raise ValueError("This trainer has no name by which its folder could know it. Give `name`.")
    return f"{trainer.__module__}:{own}"


@contextmanager
def _respecting_interrupts() -> Iterator[None]:
    """A trainer may catch Ctrl-C, and fail or return early. Neither is its result."""
    usual, was_interrupted = signal.getsignal(signal.SIGINT), False
    if not callable(usual) or threading.current_thread() is not threading.main_thread():
        yield
        return

    def noted(*arguments: object) -> None:
        nonlocal was_interrupted
        was_interrupted = True
        usual(*arguments)  # type: ignore[arg-type]

    signal.signal(signal.SIGINT, noted)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, usual)
    if was_interrupted:
        raise KeyboardInterrupt
