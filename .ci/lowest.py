"""Prints pip constraints that hold each dependency in pyproject.toml to its lower bound."""

import re
import sys
import tomllib
from pathlib import Path

project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
extras = [wanted for name, wanted in project["optional-dependencies"].items() if name not in ("dev", "bench")]
for requirement in project["dependencies"] + [requirement for wanted in extras for requirement in wanted]:
    if not (bound := re.match(r"([\w.-]+)>=([\w.]+)", requirement)):
        sys.exit(f"pyproject.toml gives no lower bound for {requirement}")
    print(f"{bound[1]}=={bound[2]}")
