"""Pictures: of a run's learning curve and largest weights, and of an evaluation's losses and calibration."""

import importlib.util
import logging
import os
import warnings
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from streamreg_base.errors import StreamregError, UsageError, printable

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

    from streamreg.engine.snapshot import Snapshot
    from streamreg.job.evaluate import Evaluated
    from streamreg.metrics.curve import Curve
    from streamreg.models.model import Model

log = logging.getLogger(__name__)

FORMATS = (".png", ".svg", ".pdf")
WEIGHTS, LONGEST_NAME, SEGMENT_PANELS = 15, 32, 4
SMOOTHING, LEAST_EVENTS = 0.025, 50
"""A point of the curve is the mean over this share of the stream, and over at least so many events."""
_BLUE, _ORANGE, _GREY, _GREEN = "#1f63b0", "#d9822b", "#808080", "#2a8c55"

plot_flag = click.option(
    "--plot", type=Path, metavar="FILE", help="At the end, draw the learning curve and the largest weights."
)


def check_plot(path: Path) -> None:
    """Refuse now what would otherwise fail once the job is over."""
    shown = printable(str(path))
    if importlib.util.find_spec("matplotlib") is None:
        raise UsageError("--plot needs matplotlib; install it with: pip install 'streamreg[plot]'")
    if path.suffix.lower() not in FORMATS:
        raise UsageError(f"--plot {shown} must end in one of {', '.join(FORMATS)}")
    existed = os.path.lexists(path)
    try:
        path.open("ab").close()
    except OSError as error:
        raise UsageError(f"cannot write --plot {shown}: {error.strerror}") from None
    if not existed:
        path.unlink()


def save_plot(snapshot: "Snapshot", path: Path) -> None:
    _save(lambda: _figure(snapshot), path)


def save_evaluation_plot(evaluated: "Evaluated", path: Path) -> None:
    _save(lambda: _evaluation_figure(evaluated), path)


def _save(make: Callable[[], "Figure"], path: Path) -> None:
    import matplotlib

    # Names come from users, and a dollar sign in one is not mathematics.
    style = {"text.parse_math": False, "text.usetex": False, "svg.fonttype": "none"}
    with matplotlib.rc_context(style), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph .* missing")
        try:
            make().savefig(path, dpi=130)
        except OSError as error:
            raise StreamregError(f"cannot write --plot {printable(str(path))}: {error.strerror}") from None
    log.info("The plot is in %s.", path)


def _panels(model: "Model", about: str, widths: Sequence[float]) -> tuple["Figure", list["Axes"]]:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(4 * sum(widths), 5), layout="constrained")
    target = f" of {_short(model.features.target)}" if model.features.target else ""
    if model.settings.task == "binary" and (positive := model.encoder.classes.positive_label):
        target += f", for {_short(positive)}"
    figure.suptitle(f"{model.settings.model} model{target}, {about}")
    panels = list(figure.subplots(1, len(widths), width_ratios=widths))
    for axes in panels:
        axes.spines[["top", "right"]].set_visible(False)
    return figure, panels


def _figure(snapshot: "Snapshot") -> "Figure":
    from streamreg.engine.scorekeeper import SERVED

    model, curve = snapshot.model, snapshot.scoreboards[SERVED].curve
    figure, (left, right) = _panels(model, f"after {model.events:,} events", (2, 1))
    _draw_curve(left, curve, model.encoder.classifies, "events, each scored before it was learned")
    _draw_weights(right, snapshot)
    return figure


def _evaluation_figure(evaluated: "Evaluated") -> "Figure":
    from streamreg.engine.optional_scores import own_loss_name

    summary, model, board = evaluated.summary, evaluated.evaluator.model, evaluated.evaluator.board
    columns, loss = list(summary["segments"].items())[:SEGMENT_PANELS], own_loss_name(model.settings)
    figure, panels = _panels(model, f"on {summary['scored']:,} events", (1.75, 1.25, *[1] * len(columns)))
    of_baseline = f"baseline_column_{board.loss_name}"
    baseline = (
        board.optional_curve(of_baseline, evaluated.evaluator.positive) if of_baseline in board.optional else None
    )
    _draw_curve(panels[0], board.curve, model.encoder.classifies, "events, none of them learned", baseline)
    _draw_reliability(panels[1], summary["reliability"])
    for axes, (column, segments) in zip(panels[2:], columns, strict=True):
        _draw_segments(axes, column, segments, loss, summary["overall"][loss])
    return figure


def _draw_reliability(axes: "Axes", rows: Sequence[Mapping[str, float]]) -> None:
    if not rows:
        _say(axes, "No event has any weight.")
        return
    predicted, observed = ([row[side] for row in rows] for side in ("predicted", "observed"))
    ends = min(*predicted, *observed), max(*predicted, *observed)
    axes.plot(ends, ends, color=_GREY, linewidth=1, linestyle="--")
    axes.plot(predicted, observed, color=_BLUE, marker="o")
    axes.set(xlabel="mean predicted", ylabel="mean observed")
    axes.set_title("calibration, by tenths of the events", fontsize="medium")
    axes.grid(alpha=0.25)


def _draw_segments(
    axes: "Axes", column: str, segments: Mapping[str, Mapping[str, Any]], loss: str, overall: float | None
) -> None:
    busiest = list(segments.items())[:WEIGHTS]
    axes.barh(range(len(busiest)), [own[loss] or 0 for _, own in busiest], color=_BLUE)
    axes.set_yticks(range(len(busiest)), [f"{_short(value)} ({own['scored']:,})" for value, own in busiest])
    axes.set_ylim(max(len(busiest), WEIGHTS // 2) - 0.4, -0.6)
    axes.axvline(overall or 0, color=_ORANGE, linewidth=1.1)
    axes.set_xlabel(f"{loss}; the line is that of all events")
    if marks := {at: mark for at, (_, own) in enumerate(busiest) if (mark := own.get(f"baseline_column_{loss}"))}:
        axes.plot(list(marks.values()), list(marks), "D", color=_GREEN, markersize=5)
        axes.set_xlabel(f"{axes.get_xlabel()},\nand the marks are of --baseline")
    axes.set_title(f"by {_short(column)} (events)", fontsize="medium")


def _draw_curve(axes: "Axes", curve: "Curve", classifies: bool, along: str, baseline: "Curve | None" = None) -> None:
    import numpy as np
    from matplotlib.ticker import EngFormatter, FuncFormatter, LogLocator, NullFormatter

    ends = curve.means()[0]
    if not len(ends):
        _say(axes, "No event was scored.")
        return
    length = int(np.diff(ends, prepend=0).max())
    span = max(round(max(SMOOTHING * ends[-1], min(LEAST_EVENTS, ends[-1] / 5)) / length), 1)
    ends, losses = curve.means(span)
    names = ("model", "class shares so far" if classifies else "mean so far", "last label")
    for own, name, colour, width in zip(losses.T, names, (_BLUE, _GREY, _ORANGE), (2, 1.1, 1.1), strict=True):
        axes.plot(ends, own, label=name, color=colour, linewidth=width, zorder=width)

    # The first guesses can be so bad that an axis which held them would flatten the rest.
    settled = losses[min(span, len(losses) - 1) :]
    if baseline and len((means := baseline.means(span))[0]):
        axes.plot(means[0], means[1][:, 0], label="--baseline", color=_GREEN, linewidth=1.1)
        settled = np.append(settled, means[1][min(span, len(means[1]) - 1) :, 0])
    low, high = np.min(settled, where=settled > 0, initial=np.inf), settled.max()
    if high > 20 * low:
        axes.set_yscale("log")
        axes.set_ylim(max(low, high * 1e-30) / 1.5, high * 2)
        axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if high < 1000 * low else (1,)))
        axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
        axes.yaxis.set_minor_formatter(NullFormatter())
    else:
        axes.set_ylim(0, 1.15 * high or 1)
    axes.set_xlim(0, ends[-1])
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.set_xlabel(along)
    axes.set_ylabel(f"{'log-loss' if classifies else 'mean squared error'} over the last {span * length:,} events")
    axes.grid(alpha=0.25)
    axes.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=4, frameon=False)


def _draw_weights(axes: "Axes", snapshot: "Snapshot") -> None:
    from streamreg.models.weights import largest

    model = snapshot.model
    weights = [weight for weight in largest(model, WEIGHTS) if weight.effect]
    if not weights:
        _say(axes, "There are no weights to show.")
        return
    names = [_short(w.name) + ("" if w.label is None else f" → {_short(w.label)}") for w in weights]
    effects = [weight.effect for weight in weights]
    axes.barh(range(len(weights)), effects, color=[_BLUE if effect > 0 else _ORANGE for effect in effects])
    axes.set_yticks(range(len(weights)), names)
    axes.set_ylim(max(len(weights), WEIGHTS // 2) - 0.4, -0.6)
    axes.axvline(0, color="black", linewidth=0.8)
    axes.set_xlabel("standardised weight")
    axes.set_title("largest weights", fontsize="medium")


def _say(axes: "Axes", text: str) -> None:
    axes.set_axis_off()
    axes.text(0.5, 0.5, text, horizontalalignment="center")


def _short(name: str) -> str:
    name = printable(name)
    return name if len(name) <= LONGEST_NAME else name[: LONGEST_NAME - 1] + "…"
