"""Putting users' text into Markdown, where it must stay text."""

import re


def escaped(text: object) -> str:
    """On one line, so that it also fits a table's cell."""
    line = re.sub(r"([\\`*_\[\]<>|&~$@#])", r"\\\1", " ".join(str(text).split()))
    return re.sub(r"^(\d*)([-+=.)])(?=[ =+-]|$)", r"\1\\\2", line)


def code(text: object) -> str:
    line = " ".join(str(text).split())
    fence = "`" * (1 + max(map(len, re.findall("`+", line)), default=0))
    return f"{fence} {line} {fence}" if "`" in line else f"`{line}`"


def code_cell(text: object) -> str:
    return code(text).replace("|", "\\|")
