"""Every public name, member and argument of qenvs 0.3.2: is it here, or in docs/migration.md?

python benchmarks/peer_api.py PEER_PYTHON

It reads signatures alone. It prints a line for each, and fails if one is in neither place.
"""

import dataclasses
import importlib
import inspect
import json
import pkgutil
import re
import subprocess
import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

GUIDE = Path(__file__).parent.parent / "docs" / "migration.md"
Entry = tuple[str, str, str, str]  # module, name, member, argument; the last ones may be ""


def arguments(function: Any) -> list[str]:
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return []
    named = (p.name for p in parameters if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL))
    return [name for name in named if name != "self"]


def listed() -> Iterator[Entry]:
    """Of the `qenvs` that is installed."""
    package = importlib.import_module("qenvs")
    paths = [each.name for each in pkgutil.walk_packages(package.__path__, "qenvs.")]
    for path in ("qenvs", *(p for p in paths if "._" not in p and ".validation." not in p)):
        yield path, "", "", ""
        module = importlib.import_module(path)
        exported = getattr(module, "__all__", ())
        for name in sorted({*vars(module), *exported}):
            value = getattr(module, name)
            is_own = getattr(value, "__module__", None) == path
            is_constant = name.isupper() and not callable(value) and name != "TYPE_CHECKING"
            if name in exported or (not name.startswith("_") and (is_own or is_constant)):
                yield path, name, "", ""
                yield from ((path, name, *part) for part in (parts(value) if is_own else ()))


def parts(value: Any) -> Iterator[tuple[str, str]]:
    yield from (("", argument) for argument in arguments(value))
    if inspect.isclass(value):
        fields = (
            [f.name for f in dataclasses.fields(value)] if dataclasses.is_dataclass(value) else []
        )
        for member in sorted(m for m in {*vars(value), *fields} if not m.startswith("_")):
            yield member, ""
            if inspect.isroutine(method := getattr(value, member, None)):
                yield from ((member, argument) for argument in arguments(method))


def samples() -> dict[str, Any]:
    """An instance of each class whose attributes its class does not show."""
    import jax

    import qenvs
    from qenvs import models, wrappers

    env, error = qenvs.make("qubit/StateTransfer-v0"), wrappers.Normal(0.1)
    noisy = wrappers.ControlErrors(env, offset=error)
    generated = [name for name in models.__all__ if hasattr(getattr(models, name), "define")]
    found = {name: getattr(models, name)() for name in generated if name != "HamiltonianModel"}
    return found | {
        "StateTransfer": env,
        "ControlErrors": noisy,
        "WrappedState": noisy.reset(jax.random.key(0))[0],
        "ObservationModel": wrappers.ObservationModel(env, "expectations", observables=["p1"]),
        "ParameterRandomization": wrappers.ParameterRandomization(env, {"detuning": error}),
    }


def is_here(entry: Entry, instances: dict[str, Any]) -> bool:
    path, name, member, argument = entry
    try:
        value = importlib.import_module(path)
        value = getattr(value, name) if name else value
        if member and member in getattr(value, "__dataclass_fields__", ()):
            return True
        if member:
            value = getattr(value if hasattr(value, member) else instances[name], member)
    except (AttributeError, ImportError, KeyError):
        return False
    if not argument or argument in arguments(value):
        return True
    if name == "make":
        return argument in importlib.import_module("qenvs.language").TaskArguments.__annotations__
    # A generated model takes its parameters as keywords.
    recipe = getattr(instances.get(name), "recipe", None)
    is_made = recipe is not None and member in ("", "from_properties")
    return is_made and argument in recipe.parameters.values


def is_in_guide(entry: Entry, named: set[str]) -> bool:
    """A row may name a whole module or class."""
    path, name, member, argument = entry
    called = f"{member or name}({argument}=)"
    return bool(named & {path, name, *([member, f"{name}.{member}"] if member else []), called})


def main(peer_python: str) -> int:
    entries = json.loads(subprocess.check_output([peer_python, "-I", __file__, "--list"]))
    rows = GUIDE.read_text("utf-8").partition("## What to use instead")[2].splitlines()
    named = {
        name for row in rows if row[:1] == "|" for name in re.findall("`(.+?)`", row.split("|")[1])
    }
    instances, counts = samples(), Counter[str]()
    for entry in entries:
        status = (
            "here"
            if is_here(entry, instances)
            else "guide"
            if is_in_guide(entry, named)
            else "MISSING"
        )
        counts[status] += 1
        print(f"{status:8}{'.'.join(filter(None, entry[:3]))}" + f"({entry[3]}=)" * bool(entry[3]))
    print(
        f"\n{counts['here']} are here, {counts['guide']} in the guide, {counts['MISSING']} missing."
    )
    return int(bool(counts["MISSING"]))


if __name__ == "__main__":
    if sys.argv[1:] == ["--list"]:
        print(json.dumps(list(listed())))
    else:
        sys.exit(main(*sys.argv[1:]))
