"""Runs the examples in the docs. Those that need a broker, a cluster or a long-lived job have their options checked."""

import re
import shlex
import subprocess
import sys

import click
import numpy as np
import pytest

from streamreg.cli.main import streamreg as program
from tests.commands import streamreg
from tests.docs.reference import ROOT
from tests.streams import run, write_csv

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
FILES = ("sales.csv", "new.csv", "history.csv")


def commands(page):
    blocks = "".join(page.read_text().split("```")[1::2])
    lines = re.findall(r"^streamreg .*", blocks.replace("\\\n", ""), re.MULTILINE)
    return [shlex.split(line.removesuffix("&"), comments=True)[1:] for line in lines]


def python_blocks(page):
    return re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)


def write_samples(folder):
    rng, events = np.random.default_rng(0), []
    for rooms, city, shop in rng.integers(0, 3, (300, 3)).tolist():
        places = {"city": ["Lyon", "Oslo", "Lima"][city], "shop": ["Lyon", "Nice", "Metz"][shop]}
        targets = {"price": round(50 + 30 * rooms + rng.normal(), 2), "units": int(rng.poisson(2 + rooms))}
        events.append({"rooms": rooms, **places, **targets, "clicked": int(rng.random() < 0.3)})
    for name in FILES:
        write_csv(folder / name, events)


@pytest.mark.parametrize("page", list(filter(commands, PAGES)), ids=lambda page: page.name)
def test_commands(page, tmp_path):
    write_samples(tmp_path)
    for name, *arguments in commands(page):
        program.commands[name].make_context(name, list(arguments), click.Context(program))
        on_samples = arguments[0] in (*FILES, "state") and not any("kafka://" in word for word in arguments)
        if on_samples and "--to" not in arguments:
            if "--init-from" in arguments:
                run(tmp_path / "sales.csv", target="price", checkpoint=tmp_path / "state")
            streamreg(name, *arguments, cwd=tmp_path)


@pytest.mark.parametrize("page", list(filter(python_blocks, PAGES)), ids=lambda page: page.name)
def test_python(page, tmp_path):
    write_samples(tmp_path)
    script = "".join(f"exec({block!r}, {{'__name__': '__main__'}})\n" for block in python_blocks(page))
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
