"""Programs written for commit bf3a4a2 still call what they did."""

import json
import pkgutil

from tests.compatibility.record import STORED, parameters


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
