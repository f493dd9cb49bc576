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


def _cells(command, param):
    fixed = {field.name for group in ALL_GROUPS for field in fields(group) if field.metadata["fixed"]}
    name, meaning = param.get_help_record(click.Context(command))
    if isinstance(param.type, click.IntRange | click.FloatRange):
        meaning = param.help
    return f"`{name}`" + " †" * (param.name in fixed), meaning.replace("*", r"\*")


def _table(rows, *headings):
    return _row(*headings) + _row(*["---"] * len(headings)) + "".join(_row(*cells) for cells in rows)


def options():
    """Each option once. `compile` is left out, as it takes those of `run`."""
    groups, own = {}, {}
    for name, command in streamreg.commands.items():
        if name == "compile":
            continue
        flags = [param for param in command.get_params(click.Context(command)) if isinstance(param, Flag)]
        for heading, group in itertools.groupby(flags, lambda param: param.heading):
            # One heading may cover other options in another command.
            params = list(group)
            key = (heading, *(param.name for param in params))
            if key not in groups:
                groups[key] = [_cells(command, param) for param in params], []
            refused = ", ".join(f"`{param.opts[0]}`" for param in params if param.hidden)
            groups[key][1].append(f"`{name}`" + f" (but not {refused})" * bool(refused))
        for param in command.params:
            if isinstance(param, click.Option) and param not in flags and param.name != "config":
                own.setdefault(_cells(command, param), []).append(f"`{name}`")
    text, described = "", set()
    for (heading, *_), (rows, names) in groups.items():
        again = [name.split()[0].strip("`") for name, meaning in rows if (name, meaning) in described]
        also = f" Also {', '.join(f'`{name}`' for name in again)}." if again else ""
        table = _table([row for row in rows if row not in described], "Option", "Meaning")
        text += f"\n### {heading}\n\nFor {', '.join(names)}.{also}\n\n{table}"
        described.update(rows)
    rows = [(", ".join(names), *cells) for cells, names in own.items()]
    return f"{text}\n### Options of one command\n\n{_table(rows, 'Command', 'Option', 'Meaning')}"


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
    return "\n" + _table([(f"`{name}`", meaning) for name, meaning in sorted(found.items())], "Name", "Meaning")


def current(page, table):
    return re.sub(f"{re.escape(START)}.*", lambda _: START + table(), (ROOT / page).read_text(), flags=re.DOTALL)


PAGES = {"docs/cli.md": options, "docs/metrics.md": metrics}

if __name__ == "__main__":
    for page, table in PAGES.items():
        (ROOT / page).write_text(current(page, table))
