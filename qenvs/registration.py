"""The `registry` of tasks, `make`, and the suites that generated packages register."""

import importlib
import inspect
import re
import sys
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, TypeVar, cast

from qenvs.support.suggest import suggestion

if TYPE_CHECKING:
    from jax import Array

    from qenvs.definition.task import Task
    from qenvs.envs import Environment, MadeEnvironment, MemoryPolicy

__all__ = ["TaskSpec", "UnknownTask", "make", "register", "registry"]
API = 1  # of the code that `qenvs-gen build` writes; every earlier number stays supported
BUILT_IN = "qenvs.tasks"  # the package of the built-in tasks and suites
_Returns = TypeVar("_Returns")  # a number or an array


@dataclass(frozen=True)
class TaskSpec:
    """A registered task. `kwargs` describes the arguments of `factory`.

    `reference(env)` is its reference pulse, of shape (horizon, action_dim), and
    `reference_policy(env)` its feedback policy for `env`. Either is None if the task has none.
    `baselines` has the mean returns of "random", "pulse", "reference" and "agent", as far as they
    have been measured. `quadratures` has the pairs of controls, (I, Q), that make one drive.
    `version_note` says what changed since the version before. `lock` is a digest of its behaviour,
    if it was generated.
    """

    id: str
    factory: Callable[..., "Environment"]
    description: str
    model: str
    references: tuple[str, ...] = ()
    kwargs: Mapping[str, str] = field(default_factory=dict)
    units: Mapping[str, str] = field(default_factory=dict)
    reference: Callable[["Environment"], "Array"] | None = None
    deprecated: str | bool = False  # the successor's id, if there is one
    package: str = ""  # whose import registered it, for another process to import
    reference_policy: Callable[["Environment"], Any] | None = None
    baselines: Mapping[str, float] = field(default_factory=dict)
    quadratures: tuple[tuple[str, str], ...] = ()
    version_note: str = ""
    lock: str = ""


@dataclass(frozen=True)
class Entry:
    """A task in a suite. `steps` is the budget of one seed, and `arguments` go to `make`.

    `zero` and `one` are the mean returns that count as 0 and 1. `lock` is a digest of the task's
    behaviour: results may be compared where it is the same.
    """

    id: str
    steps: int
    zero: float
    one: float
    arguments: Mapping[str, object] = field(default_factory=dict)
    lock: str = ""

    @property
    def label(self) -> str:
        """The id, with its arguments if it has any."""
        given = ", ".join(f"{name}={value!r}" for name, value in sorted(self.arguments.items()))
        return f"{self.id}({given})" if given else self.id

    def make(self) -> "MadeEnvironment":
        """A new environment of the task, with `arguments`."""
        return make(self.id, **self.arguments)

    def normalized(self, mean_return: _Returns) -> _Returns:
        """On the scale from `zero` to `one`, and not clipped to it."""
        return (cast(Any, mean_return) - self.zero) / (self.one - self.zero)


@dataclass(frozen=True)
class Suite:
    """Tasks that are scored together. `package` is the one whose import registered it."""

    name: str
    description: str
    tasks: tuple[Entry, ...]
    package: str = field(default="", compare=False)


class UnknownTask(KeyError):
    """No task has that id. The message names the nearest."""

    def __str__(self) -> str:
        return str(self.args[0])


class Registry(Mapping[str, TaskSpec]):
    """Tasks by id. The built-in ones are listed on first use, and imported when they are made."""

    def __init__(self) -> None:
        self.entries: dict[str, TaskSpec] = {}
        self.watchers: list[Callable[[TaskSpec], None]] = []

    def __getitem__(self, task_id: str) -> TaskSpec:
        if task_id in self._loaded():
            return self.entries[task_id]
        family = re.sub(r"-v\d+$", "", str(task_id))
        versions = sorted(known for known in self if known.rpartition("-v")[0] == family)
        hint = f"Its versions are {', '.join(versions)}." if versions else suggestion(task_id, self)
        raise UnknownTask(f"There is no task {task_id!r}. {hint}")

    def __contains__(self, task_id: object) -> bool:
        return task_id in self._loaded()

    def __iter__(self) -> Iterator[str]:
        return iter(self._loaded())

    def __len__(self) -> int:
        return len(self._loaded())

    def __repr__(self) -> str:
        return f"Registry({sorted(self)})"

    def __delitem__(self, task_id: str) -> None:
        del self._loaded()[task_id]

    def pop(self, task_id: str, *default: Any) -> Any:
        return self._loaded().pop(task_id, *default)

    def watch(self, watcher: Callable[[TaskSpec], None]) -> None:
        """Call `watcher` with every task: those registered so far, and each later one."""
        for task in list(self.values()):
            watcher(task)
        self.watchers.append(watcher)

    def _loaded(self) -> dict[str, TaskSpec]:
        importlib.import_module(BUILT_IN)
        return self.entries


registry = Registry()
suites: dict[str, Suite] = {}


def register(
    task_id: str,
    factory: Callable[..., "Environment"],
    *,
    description: str,
    model: str,
    references: Sequence[str] = (),
    kwargs: Mapping[str, str] | None = None,
    units: Mapping[str, str] | None = None,
    reference: Callable[["Environment"], "Array"] | None = None,
    deprecated: str | bool = False,
    reference_policy: Callable[["Environment"], Any] | None = None,
    baselines: Mapping[str, float] | None = None,
    quadratures: Sequence[tuple[str, str]] = (),
    version_note: str = "",
    lock: str = "",
) -> None:
    """Make `factory` available to `make`, under an id such as "namespace/Name-v0".

    The other arguments become the fields of its `TaskSpec`.
    """
    if task_id in registry:
        first, second = (getattr(f, "__module__", f) for f in (registry[task_id].factory, factory))
        raise ValueError(
            f"{task_id!r} is already registered by {first}, and now again by {second}. "
            "Give one of them another namespace, name or version."
        )
    details = (tuple(references), dict(kwargs or {}), dict(units or {}), reference, deprecated)
    pairs = tuple((real, imaginary) for real, imaginary in quadratures)
    later = (_being_imported(), reference_policy, dict(baselines or {}), pairs, version_note)
    registry.entries[task_id] = TaskSpec(
        task_id, factory, description, model, *details, *later, lock=lock
    )
    for watcher in registry.watchers:
        watcher(registry.entries[task_id])
    if sys.modules.get("gymnasium"):  # as in gymnasium.make("lab:t/Flip-v0")
        importlib.import_module("qenvs.gym")


def register_suite(name: str, description: str, tasks: Sequence[Entry]) -> None:
    """Register a generated suite, after its package's tasks."""
    entries, package = with_current_locks(tasks), _being_imported()
    if name in suites:
        raise ValueError(
            f"The suite {name!r} is already registered by {suites[name].package}, and now again "
            f"by {package}. Give one of them another name or version."
        )
    suites[name] = Suite(name, description, entries, package)


def with_current_locks(tasks: Sequence[Entry]) -> tuple[Entry, ...]:
    """Another package's task may have been replaced since the suite was built."""
    return tuple(replace(e, lock=registry[e.id].lock) if e.id in registry else e for e in tasks)


def _being_imported() -> str:
    """The module whose top level is running. A factory may well be defined in another one."""
    frame = inspect.currentframe()
    while frame and frame.f_code.co_name != "<module>":
        frame = frame.f_back
    name = frame.f_globals.get("__name__", "") if frame else ""
    return "" if name in ("__main__", "__mp_main__") else name


def register_generated(
    task_id: str,
    module: str,
    *,
    api: int,
    has_reference: bool,
    has_policy: bool = False,
    **details: Any,
) -> None:
    """Register a generated module without importing it."""
    if api > API:
        raise ImportError(f"{module} was built by a newer qenvs-gen. Upgrade it, or build again.")
    factory = GeneratedFactory(module)
    details["reference_policy"] = factory.reference_policy if has_policy else None
    register(task_id, factory, reference=factory.reference if has_reference else None, **details)


class GeneratedFactory:
    """Stands for a generated module, which it imports when it is first needed."""

    def __init__(self, module: str) -> None:
        self.__module__ = module

    def __call__(self, /, **arguments: Any) -> "Environment":
        return importlib.import_module(self.__module__).make(**arguments)

    def reference(self, env: "Environment") -> "Array":
        from qenvs.definition.playback import warn_of_reference
        from qenvs.numerics.kernels import constant

        task = self._as_in(env)
        assert task.reference_pulse is not None
        warn_of_reference(importlib.import_module(self.__module__).define, task)
        return constant(task.sample(task.reference_pulse))

    def reference_policy(self, env: "Environment") -> "MemoryPolicy":
        from qenvs.envs.written_policy import WrittenPolicy

        task = self._as_in(env)
        assert task.reference_policy is not None
        return WrittenPolicy(task.reference_policy(), task, env)

    def _as_in(self, env: Any) -> "Task":
        """The module's task, at the parameters and the timing of `env`."""
        from qenvs.definition.parameters import Parameters

        of_model = env.model.recipe.parameters.values if hasattr(env.model, "recipe") else {}
        given = Parameters(of_model | env.episode.recipe.parameters.values)
        return importlib.import_module(self.__module__).define(given)


def make(task_id: str, **kwargs: Any) -> "MadeEnvironment":
    """Build the environment of a registered task.

    Args:
        task_id: "namespace/Name-v0"; "package:namespace/Name-v0" imports `package` first.
        kwargs: The spec's parameters; `horizon`, `dt` and `action_bound`; `reward`, the name of a
            quantity; `method`, a dynamiqs solver; `noise=False`, to leave out the spec's noise;
            `tolerance`, the accuracy of monitored steps; `trajectories=True`, to sample a ket where
            the state would be mixed; and the options of `ObservationModel`.
    """
    package, _, task_id = task_id.rpartition(":")
    if package:
        importlib.import_module(package)
    factory, successor = registry[task_id].factory, registry[task_id].deprecated
    if successor:
        advice = f" Use {successor} for new work." if isinstance(successor, str) else ""
        if successor in registry and (note := registry[str(successor)].version_note):
            advice += f" What it changes: {note}"
        # A DeprecationWarning would be hidden from all but a main script.
        warnings.warn(f"{task_id} is deprecated.{advice}", FutureWarning, stacklevel=2)
    if isinstance(factory, GeneratedFactory):
        return cast("MadeEnvironment", factory(**kwargs))
    from qenvs._factory import OBSERVING, RECORDING, observed

    names = [*OBSERVING, *(RECORDING if kwargs.get("observation") == "record" else ())]
    if any(name in kwargs for name in ("shots", "reward_shots")):
        names.append("sampler")
    options = {name: kwargs.pop(name) for name in names if name in kwargs}
    return cast("MadeEnvironment", observed(factory(**kwargs), options, {}))
