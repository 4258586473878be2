"""Print the lowest versions that pyproject.toml allows users, as a requirements file."""

import re
import tomllib
from pathlib import Path

text = (Path(__file__).parents[1] / "pyproject.toml").read_text("utf-8")
project = tomllib.loads(text)["project"]
extras = [listed for name, listed in project["optional-dependencies"].items() if name != "dev"]
for requirement in sum(extras, project["dependencies"]):
    floor = re.fullmatch(r"([\w.-]+)>=([\d.]+)(,.*)?", requirement)
    if floor is None:
        raise SystemExit(f"{requirement} needs a floor, as in name>=1.2.")
    print(f"{floor[1]}=={floor[2]}")
