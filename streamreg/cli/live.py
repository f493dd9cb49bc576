"""The live display on a terminal."""

import collections
import math
from collections.abc import Sequence
from typing import Self

from rich.console import Console, Group
from rich.live import Live
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn, TimeRemainingColumn
from rich.text import Text

from streamreg.cli.report import counts_line, headline, number
from streamreg.engine.scorekeeper import SERVED
from streamreg.engine.snapshot import Snapshot
from streamreg_connectors.source import Status

_BARS = "▁▂▃▄▅▆▇█"


class Display:
    """Drawn only when the job has changed, so an idle daemon stays idle."""

    def __init__(self) -> None:
        console = Console(stderr=True, markup=False, highlight=False)
        columns = (BarColumn(), TaskProgressColumn(), TextColumn("{task.description}"), TimeElapsedColumn())
        self._bar = Progress(*columns, TimeRemainingColumn(), console=console)
        self._task = self._bar.add_task("", total=None)
        self._live = Live(console=console, auto_refresh=False, transient=True, redirect_stdout=False)
        self._losses: collections.deque[float] = collections.deque(maxlen=50)
        self._reads: collections.deque[tuple[float, int]] = collections.deque(maxlen=10)

    def __enter__(self) -> Self:
        self._live.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._live.stop()

    def show(self, snapshot: Snapshot, status: Status) -> None:
        self._reads.append((self._bar.get_time(), snapshot.counts["read"]))
        (then, before), (now, read) = self._reads[0], self._reads[-1]
        rate = f"{(read - before) / (now - then):,.0f} events/s" if now > then else ""
        self._bar.update(
            self._task, description=rate, total=None if status.progress is None else 1, completed=status.progress or 0
        )
        rolling, name = snapshot.scores[SERVED]["rolling"], snapshot.loss_name
        if (loss := rolling[name]) is not None:
            self._losses.append(loss)
        baselines = {key.split("_")[1]: value for key, value in rolling.items() if key.endswith(f"_{name}")}
        scores = "  ".join(f"{key} {number(value)}" for key, value in headline(snapshot).items())
        naive = ", ".join(f"{key} {number(value)}" for key, value in baselines.items())
        lines = [
            Text(counts_line(snapshot)),
            Text.assemble((f"rolling {scores}", "bold"), (f"  baselines: {naive}", "dim")),
            Text.assemble(f"{name} ", (curve(self._losses), "cyan")),
        ]
        self._live.update(Group(self._bar, *lines), refresh=True)


def curve(losses: Sequence[float]) -> str:
    """On a log scale, or the first large errors would flatten all the rest."""
    heights = [math.log(max(loss, 1e-300)) for loss in losses]
    low, high = min(heights, default=0), max(heights, default=0)
    return "".join(_BARS[round((height - low) / (high - low or 1) * (len(_BARS) - 1))] for height in heights)
