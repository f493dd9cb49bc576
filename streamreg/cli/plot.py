"""A picture of a run: its learning curve against the baselines, and its largest weights."""

import importlib.util
import logging
import os
import warnings
from pathlib import Path
from typing import TYPE_CHECKING

import click

from streamreg_base.errors import StreamregError, UsageError, printable

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

    from streamreg.engine.snapshot import Snapshot

log = logging.getLogger(__name__)

FORMATS = (".png", ".svg", ".pdf")
WEIGHTS, LONGEST_NAME = 15, 32
SMOOTHING, LEAST_EVENTS = 0.025, 50
"""A point of the curve is the mean over this share of the stream, and over at least so many events."""
_BLUE, _ORANGE, _GREY = "#1f63b0", "#d9822b", "#808080"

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
    import matplotlib

    # Names come from users, and a dollar sign in one is not mathematics.
    style = {"text.parse_math": False, "text.usetex": False, "svg.fonttype": "none"}
    with matplotlib.rc_context(style), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph .* missing")
        try:
            _figure(snapshot).savefig(path, dpi=130)
        except OSError as error:
            raise StreamregError(f"cannot write --plot {printable(str(path))}: {error.strerror}") from None
    log.info("The plot is in %s.", path)


def _figure(snapshot: "Snapshot") -> "Figure":
    from matplotlib.figure import Figure

    model = snapshot.model
    figure = Figure(figsize=(12, 5), layout="constrained")
    target = f" of {_short(model.features.target)}" if model.features.target else ""
    figure.suptitle(f"{model.settings.model} model{target}, after {model.events:,} events")
    for axes, draw in zip(figure.subplots(1, 2, width_ratios=(2, 1)), (_draw_curve, _draw_weights), strict=True):
        axes.spines[["top", "right"]].set_visible(False)
        draw(axes, snapshot)
    return figure


def _draw_curve(axes: "Axes", snapshot: "Snapshot") -> None:
    import numpy as np
    from matplotlib.ticker import EngFormatter, FuncFormatter, LogLocator, NullFormatter

    from streamreg.engine.scorekeeper import SERVED

    curve, classifies = snapshot.scoreboards[SERVED].curve, snapshot.model.encoder.classifies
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
    axes.set_xlabel("events, each scored before it was learned")
    axes.set_ylabel(f"{'log-loss' if classifies else 'mean squared error'} over the last {span * length:,} events")
    axes.grid(alpha=0.25)
    axes.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=3, frameon=False)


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
    positive = model.encoder.classes.positive
    named = model.settings.task == "binary" and positive < len(model.labels)
    axes.set_title("largest weights" + (f", for {_short(model.labels[positive])}" if named else ""), fontsize="medium")


def _say(axes: "Axes", text: str) -> None:
    axes.set_axis_off()
    axes.text(0.5, 0.5, text, horizontalalignment="center")


def _short(name: str) -> str:
    name = printable(name)
    return name if len(name) <= LONGEST_NAME else name[: LONGEST_NAME - 1] + "…"
