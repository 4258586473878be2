"""Programs written for commit bf3a4a2 still import and call what they did."""

import importlib
import json
import pkgutil

from tests.compatibility.record import STORED, parameters

# The solver's own, which no page named, and which nothing in a pickle refers to.
GONE = {
    "qenvs.solver.switches": ["switch_times", "switches_in_time"],
    "qenvs.solver.timed": ["NotSmooth"],
}


def imports(module, name):
    try:
        return hasattr(importlib.import_module(module), name)
    except ModuleNotFoundError:
        return False


def test_every_name_imports_from_where_it_did():
    names = json.loads((STORED / "names.json").read_text("utf-8"))
    missing = {m: [name for name in names[m] if not imports(m, name)] for m in names}
    assert {module: lost for module, lost in missing.items() if lost} == GONE


def accepts(old, new):
    """Old parameters keep their names, kinds, defaults and places, and new ones are optional."""
    by_place = [one for one in old if " POSITIONAL" in one]
    added = [one for one in new if one not in old and " VAR_" not in one]
    kept = set(old) <= set(new) and new[: len(by_place)] == by_place
    return kept and not any(one.endswith(" required") for one in added)


def test_documented_calls_take_their_old_arguments():
    # The one default that has changed: the former interval covered too rarely.
    recorded = (STORED / "signatures.json").read_text("utf-8")
    old = json.loads(
        recorded.replace("interval KEYWORD_ONLY 'percentile'", "interval KEYWORD_ONLY 'guarded'")
    )
    new = {name: parameters(pkgutil.resolve_name(name)) for name in old}
    assert {name: new[name] for name in old if not accepts(old[name], new[name])} == {}
