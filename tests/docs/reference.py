"""The tables of options and metrics, made from the code. `python -m tests.docs.reference` rewrites them in docs/."""

import ast
import itertools
import re
from pathlib import Path

import click

from streamreg.cli.flags import Flag
from streamreg.cli.main import streamreg
from streamreg.job.options import ALL_GROUPS
from streamreg_base.options import fields

ROOT = Path(__file__).resolve().parents[2]
START = "<!-- Made from the code by `python -m tests.docs.reference`. -->\n"


def _row(*cells):
    return f"| {' | '.join(cell.replace('|', chr(92) + '|') for cell in cells)} |\n"


def _options(command, params):
    fixed = {field.name for group in ALL_GROUPS for field in fields(group) if field.metadata["fixed"]}
    text = _row("Option", "Meaning") + _row("---", "---")
    for param in params:
        name, meaning = param.get_help_record(click.Context(command))
        text += _row(f"`{name}`" + " †" * (param.name in fixed), meaning.replace("*", r"\*"))
    return text


def options():
    text, groups = "", {}
    for name, command in streamreg.commands.items():
        flags = [param for param in command.get_params(click.Context(command)) if isinstance(param, Flag)]
        for heading, group in itertools.groupby(flags, lambda param: param.heading):
            params = list(group)
            # One heading may cover other options in another command.
            key = (heading, *(param.name for param in params))
            groups.setdefault(key, (heading, command, params, []))[3].append(f"`{name}`")
        own = [p for p in command.params if isinstance(p, click.Option) and p not in flags and p.name != "config"]
        if own:
            text += f"\n### Only for `{name}`\n\n{_options(command, own)}"
    shared = (
        f"\n### {h}\n\nFor {', '.join(names)}.\n\n{_options(c, params)}" for h, c, params, names in groups.values()
    )
    return "".join(shared) + text


def metrics():
    """Every `Measure` whose name is spelled out. Those of the scores are described in the page's own text."""
    found = {}
    for path in [*ROOT.glob("streamreg/**/*.py"), *ROOT.glob("connectors/**/*.py"), *ROOT.glob("base/**/*.py")]:
        tree = ast.parse(path.read_text())
        texts = {ast.unparse(node.targets[0]): node.value for node in ast.walk(tree) if isinstance(node, ast.Assign)}
        for node in ast.walk(tree):
            if (
                isinstance(node, ast.Call)
                and ast.unparse(node.func) == "Measure"
                and isinstance(node.args[0], ast.Constant)
            ):
                found[node.args[0].value] = ast.literal_eval(texts.get(ast.unparse(node.args[1]), node.args[1]))
    rows = (_row(f"`{name}`", meaning) for name, meaning in sorted(found.items()))
    return "\n" + _row("Name", "Meaning") + _row("---", "---") + "".join(rows)


def current(page, table):
    return re.sub(f"{re.escape(START)}.*", lambda _: START + table(), (ROOT / page).read_text(), flags=re.DOTALL)


PAGES = {"docs/cli.md": options, "docs/metrics.md": metrics}

if __name__ == "__main__":
    for page, table in PAGES.items():
        (ROOT / page).write_text(current(page, table))
