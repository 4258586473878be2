"""The Jinja settings that every template shares."""

import jinja2

from qenvs_gen.emit.write import HEADER


def environment() -> jinja2.Environment:
    made = jinja2.Environment(
        loader=jinja2.PackageLoader("qenvs_gen.emit"),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    made.globals["header"] = HEADER
    return made
