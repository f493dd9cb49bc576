"""Results as text for people."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from streamreg.engine.optional_scores import own_loss_name
from streamreg.engine.scorekeeper import SERVED
from streamreg.engine.snapshot import Snapshot
from streamreg.learners.coefficients import Coefficients
from streamreg.learners.settings import ModelSettings
from streamreg.metrics.scoreboard import Scores
from streamreg.models.keys.models import Key
from streamreg.models.model import Model
from streamreg.models.weights import bounds, coefficients, key_slot_of, largest
from streamreg_base.errors import printable, quoted

_HEADLINES = ("mse", "r2", "log_loss", "accuracy")
_OF_SEGMENTS = ("r2", "accuracy", "pr_auc", "calibration", "coverage", "baseline_column_skill")
_SHOWN_SEGMENTS = _SHOWN_POSITIONS = 20


def number(value: float | None) -> str:
    return "undefined" if value is None else f"{value:.5g}"


def table(rows: Iterable[Sequence[str]], left: int = 1) -> str:
    """The first `left` columns are aligned left, and the rest right."""
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    aligned = (
        [c.ljust(w) if i < left else c.rjust(w) for i, (c, w) in enumerate(zip(row, widths, strict=True))]
        for row in cells
    )
    return "\n".join("  ".join(row).rstrip() for row in aligned)


def counts_line(snapshot: Snapshot) -> str:
    counts = snapshot.counts
    line = f"{counts['events']:,} events learned, {rejections(counts)}"
    if counts["unlabelled"]:
        line += f", {counts['unlabelled']:,} predicted without a label"
    if evictions := counts.get("terms", {}).get("evictions"):
        line += f", {evictions:,} idle terms evicted"
    if keys := counts.get("keys"):
        line += f", {keys['count']:,} keys" + (f" ({keys['evictions']:,} evicted)" if keys["evictions"] else "")
    if join := counts.get("join"):
        line += f", {join['held_events']:,} held"
    return line + passed_over(counts)


def rejections(counts: Mapping[str, Any]) -> str:
    reasons = ", ".join(f"{count:,} {reason}" for reason, count in counts["rejected_by_reason"].items())
    return f"{counts['rejected']:,} rejected" + (f" ({reasons})" if reasons else "")


def passed_over(counts: Mapping[str, Any]) -> str:
    """The end of a line of counts: those that most jobs have none of, and the lines that held no record."""
    notes = {
        "filtered": "filtered",
        "repeats": "repeats",
        "no_estimate": "predicted before any label",
        "bounded": "predictions bounded",
        "anomalies": "anomalies",
        "long_texts": "texts cut short",
        "uncrossed": "events not fully crossed",
    }
    text = "".join(f", {counts[name]:,} {note}" for name, note in notes.items() if counts.get(name))
    text += "".join(f", --{printable(label)} failed on {n:,}" for label, n in counts["failed_by_expression"].items())
    kinds = ", ".join(f"{count:,} {kind.replace('_', ' ')}" for kind, count in counts["skipped"].items() if count)
    return text + (f"; lines skipped: {kinds}" if kinds else "")


def join_line(snapshot: Snapshot) -> str:
    if not (join := dict(snapshot.counts.get("join", {}))):
        return ""
    late, labels = join.pop("learned_late"), join.pop("labels")
    outcomes = ", ".join(f"{count:,} {name}" for name, count in join.items() if count and name != "held_events")
    return f"\n{labels:,} labels, {late:,} held events learned" + (f" ({outcomes})" if outcomes else "")


def headline(snapshot: Snapshot) -> Scores:
    return {name: value for name, value in snapshot.scores[SERVED]["rolling"].items() if name in _HEADLINES}


def scores_table(snapshot: Snapshot) -> str:
    overall, rolling = snapshot.scores[SERVED].values()
    rows = [(name, number(overall[name]) if name in overall else "", number(rolling[name])) for name in rolling]
    loss = snapshot.loss_name
    for name, own in snapshot.scores.items():
        if name != SERVED:
            title = f"{loss} of {name}" + (" (serving)" if name == snapshot.model.serving else "")
            if snapshot.scored[name] != snapshot.scored[SERVED]:
                title += f", last {snapshot.scored[name]:,} events"
            rows.append((title, number(own["overall"][loss]), number(own["rolling"][loss])))
    if not snapshot.lasting_scoreboard.events:
        return table([("", "overall", "rolling"), *rows])
    lasting = [[number(own[name]) if name in own else "" for own in snapshot.lasting.values()] for name, *_ in rows]
    beside = ((*row, *cells) for row, cells in zip(rows, lasting, strict=True))
    titles = ("", "overall", "rolling", "lasting overall", "lasting rolling")
    return f"{table([titles, *beside])}\nThe lasting scores are what to expect of the saved model on new events."


def reliability_table(rows: Sequence[Mapping[str, float]], title: str) -> str:
    cells = [
        (str(at), f"{own['events']:,}", number(own["predicted"]), number(own["observed"]))
        for at, own in enumerate(rows, 1)
    ]
    return table([(title, "events", "predicted", "observed"), *cells]) if cells else ""


def segments_table(column: str, segments: Mapping[str, Mapping[str, Any]], settings: ModelSettings) -> str:
    """Each segment has its `scored` beside its scores."""
    shown = dict.fromkeys(("mse", "log_loss", own_loss_name(settings), *_OF_SEGMENTS))
    names = [name for name in shown if name in next(iter(segments.values()), ())]
    rows = [(value, f"{own['scored']:,}", *(number(own[name]) for name in names)) for value, own in segments.items()]
    rest = f"\nand {len(rows) - _SHOWN_SEGMENTS:,} more, which --json has" * (len(rows) > _SHOWN_SEGMENTS)
    return table([(column, "events", *names), *rows[:_SHOWN_SEGMENTS]]) + rest if rows else ""


def segments_tables(snapshot: Snapshot) -> Iterator[str]:
    for column, segments in snapshot.segments.items():
        overall = {value: {"scored": own["scored"], **own["overall"]} for value, own in segments.items()}
        yield segments_table(column, overall, snapshot.model.settings)


def bounds_line(snapshot: Snapshot) -> str:
    limits = [
        f"at {side} {number(bound)}"
        for side, bound in zip(("least", "most"), bounds(snapshot.model), strict=True)
        if bound is not None
    ]
    return f"Predictions are {' and '.join(limits)}." if limits else ""


def weights_title(model: Model, theta: Coefficients, count: int, key: str | None = None) -> str:
    total = theta.columns.size + theta.terms.size
    title = "weights" if total <= count else f"largest of {total:,} weights"
    if model.keys:
        title += " of the global model" if key is None else f" of {quoted(key)}"
    if model.settings.task == "binary" and (positive := model.encoder.classes.positive_label):
        title += f", for {positive}"
    return title


def weights_table(snapshot: Snapshot, count: int, key: str | None = None) -> str:
    model = snapshot.model
    found = coefficients(model, key_slot_of(model, key))
    if found is None:
        return "A locally weighted model has no one set of weights."
    by_class = model.settings.task == "multiclass"
    labels = model.labels if by_class else ("",)
    errors = snapshot.standard_errors

    def error(feature: int, output: int) -> list[str]:
        """The intercept is feature -1."""
        return [] if errors is None else [number(own) if (own := errors[feature + 1, output]) < math.inf else ""]

    rows = [
        (w.name, w.label or "", number(w.value), *error(*w.place), number(w.effect))
        for w in largest(model, count, theta=found)
    ]
    title = weights_title(model, found, count, key)
    if len(labels) <= count:
        rows += [
            ("(intercept)", label, number(value), *error(-1, output), "")
            for output, (label, value) in enumerate(zip(labels, found.intercept, strict=False))
        ]
    if model.features.offset is not None:
        rows.append((f"{model.features.offset} (offset)", "", "1", *[""] * (errors is not None), ""))
    rows.insert(0, (title, "class", "per unit", *["standard error"] * (errors is not None), "standardised"))
    return table(rows, left=2) if by_class else table((name, *rest) for name, _, *rest in rows)


def rules_table(snapshot: Snapshot, count: int) -> str:
    model = snapshot.model
    if model.serving not in model.trees:
        return ""
    from streamreg.models.trees.rules import strongest_rules

    booster = model.trees[model.serving].booster
    if booster.forest is None:
        return "No trees have been grown yet."
    rows = [(f"{own.coverage:.1%}", number(own.effect), own.label or "", own.rule) for own in strongest_rules(model)]
    rows = [("holds for", "adds", "class", "strongest rules"), *rows[:count]]
    shown = table(rows, left=4) if model.settings.task == "multiclass" else table(((a, b, d) for a, b, _, d in rows), 3)
    share, trees = booster.line_share, len(booster.forest.roots)
    return f"The margin is {share:.2f} times that of these weights, plus what {trees:,} trees add.\n\n{shown}"


def keys_table(snapshot: Snapshot, title: str, keys: Sequence[Key]) -> str:
    rows = [(key.key, f"{key.events:,}", number(key.loss), number(key.baseline_loss)) for key in keys]
    return table([(title, "events", f"recent {snapshot.loss_name}", "its baseline's"), *rows]) if rows else ""


def report(snapshot: Snapshot, weights: int) -> str:
    parts = [counts_line(snapshot) + join_line(snapshot), scores_table(snapshot)]
    if snapshot.model.settings.link != "identity":  # Rates and amounts, which users add up.
        parts.append(reliability_table(snapshot.reliability, "rolling, by prediction"))
    parts += [*segments_tables(snapshot), weights_table(snapshot, weights)]
    parts += [rules_table(snapshot, weights), bounds_line(snapshot)]
    if keys := snapshot.model.keys:
        parts.append(keys_table(snapshot, "busiest keys", keys.busiest(weights)))
        parts.append(keys_table(snapshot, "worst keys", snapshot.worst_keys))
    return "\n\n".join(filter(None, parts))


def key_report(snapshot: Snapshot, weights: int, key: str) -> str:
    key_slot, keys = key_slot_of(snapshot.model, key), snapshot.model.keys
    assert keys
    return f"{keys_table(snapshot, 'key', [keys.key(key_slot)])}\n\n{weights_table(snapshot, weights, key)}"


def positions_table(snapshot: Snapshot) -> str:
    def spelled(entry: object) -> str:
        values = entry.items() if isinstance(entry, dict) else [("at", entry)]
        return ", ".join(f"{name} {value}" for name, value in values if name in ("at", "path", "offset", "line", "row"))

    rows = [
        (role, name, spelled(entry))
        for role, position in snapshot.positions.items()
        for name, entry in position.items()
    ]
    title = "read to" if len(rows) <= _SHOWN_POSITIONS else f"read to (last {_SHOWN_POSITIONS} of {len(rows):,})"
    return table([(title, "", ""), *rows[-_SHOWN_POSITIONS:]], left=3) if rows else ""
