"""Brings the state that an earlier release stored up to the current format.

A step changes the tree of dicts and arrays in place. It spells out the old layout and constants itself, so that later
changes to the code cannot alter what an old checkpoint means.
"""

from collections.abc import Callable
from typing import Any

from streamreg.storage.migrations.defaults import add_model_defaults, list_key_columns
from streamreg.storage.migrations.json_wrappers import drop_json_wrappers
from streamreg.storage.migrations.large_floats import respell_large_floats
from streamreg.storage.migrations.learners import name_fields
from streamreg.storage.migrations.positions import upgrade_file_positions
from streamreg.storage.migrations.scores import upgrade_scores
from streamreg.storage.migrations.term_usage import track_terms
from streamreg.storage.migrations.trainer import upgrade_trainer
from streamreg.storage.migrations.values import upgrade_values

Step = Callable[[dict[str, Any]], None]

STEPS: dict[int, list[Step]] = {
    1: [
        upgrade_file_positions,
        drop_json_wrappers,
        upgrade_values,
        respell_large_floats,
        add_model_defaults,
        list_key_columns,
        name_fields,
        track_terms,
        upgrade_trainer,
        upgrade_scores,
    ],
}
"""From each version to the next."""


def migrate(tree: dict[str, Any], version: int) -> None:
    for old in range(version, max(STEPS) + 1):
        for step in STEPS[old]:
            step(tree)
