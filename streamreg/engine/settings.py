"""Options of the run loop."""

import math
from dataclasses import dataclass

from streamreg.features.shape.settings import Shaping
from streamreg_base.errors import UsageError, quoted
from streamreg_base.options import Duration, flag, option, parse_span


@dataclass(frozen=True)
class CheckpointSettings:
    """Checkpoints"""

    checkpoint: str | None = option(None, "Keep checkpoints in this folder, and resume from it.", metavar="DIR")
    checkpoint_every: str = option("10s", "A time, or a count of events.", metavar="WHEN")
    init_from: str | None = option(
        None, "Start a new job from this checkpoint's weights, matched by name.", metavar="CHECKPOINT"
    )
    keep_positions: bool = option(False, "With --init-from, also go on from where that checkpoint had read to.")

    def __post_init__(self) -> None:
        if self.keep_positions and not self.init_from:
            raise UsageError("--keep-positions needs --init-from")
        if "://" in (self.checkpoint or ""):
            raise UsageError("--checkpoint must be a folder on a disk, not the address of a bucket or a topic")
        if min(self.interval) <= 0:
            raise UsageError("--checkpoint-every must be more than 0")

    @property
    def interval(self) -> tuple[float, float]:
        """In seconds and in events; one of them is infinite."""
        amount, is_time = parse_span("--checkpoint-every", self.checkpoint_every)
        return (amount, math.inf) if is_time else (math.inf, amount)


@dataclass(frozen=True)
class OutputSettings:
    """Output"""

    predictions: str | None = option(
        None, "Write each prediction to this JSON Lines file or kafka:// topic; - is stdout.", metavar="SINK"
    )
    dead_letter: str | None = option(
        None, "Write rejected events there. Default: in the checkpoint folder, or else the log.", metavar="SINK"
    )
    anomalies: str | None = option(None, "Write there each label that is far outside its --interval.", metavar="SINK")
    overwrite: bool = option(False, "Let a new job replace what those files hold.")

    def __post_init__(self) -> None:
        _check_sink("--predictions", self.predictions)
        _check_sink("--dead-letter", self.dead_letter)
        _check_sink("--anomalies", self.anomalies)


def _check_sink(name: str, place: str | None) -> None:
    if place and "://" not in place and place.lower().endswith((".csv", ".tsv", ".parquet")):
        raise UsageError(f"{name} writes JSON Lines, whatever {quoted(place)} is called; end it in .jsonl")


@dataclass(frozen=True)
class AnswerSettings:
    """Answers"""

    deviation: bool = option(False, "Give each prediction the standard deviation of its margin, to explore by.")


@dataclass(frozen=True)
class PredictSettings:
    """Answers"""

    contributions: bool = option(False, "Give each prediction a baseline and each feature's part of the margin.")
    interval: float | None = option(None, "In place of the stored --interval.", metavar="P")


@dataclass(frozen=True)
class BatchSettings:
    """Reading"""

    batch_size: int = option(65_536, "The most events decoded at once. It changes no result.", metavar="N")

    def __post_init__(self) -> None:
        if self.batch_size < 1:
            raise UsageError(f"--batch-size is {self.batch_size}; give 1 or more")


@dataclass(frozen=True)
class RecordSettings:
    """Records of another shape than those that the model learned from"""

    unwrap: str | None = option(None, "In place of the stored --unwrap; '' for none.", metavar="PATH")
    where: str | None = option(None, "In place of the stored --where; '' for none.", metavar="EXPR")


@dataclass(frozen=True)
class UniqueSettings:
    """Repeated events"""

    unique: tuple[str, ...] = option(
        (),
        "Take each value of these columns once, and count the repeats. The columns keep their roles.",
        metavar="NAMES",
    )
    max_unique: int = option(1_000_000, "How many of the latest values --unique remembers.", metavar="N")

    def __post_init__(self) -> None:
        if not 1 <= self.max_unique <= 1 << 30:
            raise UsageError(f"--max-unique is {self.max_unique}, not between 1 and {1 << 30}")
        if self.max_unique != UniqueSettings.max_unique and not self.unique:
            raise UsageError("--max-unique needs --unique, with the columns that tell events apart")


@dataclass(frozen=True)
class LabelSettings:
    """Late labels"""

    labels: str | None = option(None, "Also read labels from this source, and join them by --id.", metavar="SOURCE")
    labels_unwrap: str | None = option(None, "As --unwrap, for the source of --labels.", metavar="PATH")
    labels_derive: tuple[str, ...] = option(
        (), "As --derive, for the source of --labels, such as clicked=1.", metavar="NAME=EXPR", commas=False
    )
    labels_where: str | None = option(None, "As --where, for the source of --labels.", metavar="EXPR")
    label_delay: str | None = option(
        None, "Backtest: learn each label this long after its event. A count of events, or a time.", metavar="WHEN"
    )
    hold_events: int = option(1_000_000, "An event waits for its label until this many more have come.", metavar="N")
    hold_for: Duration = option(
        Duration(7 * 86400.0), "It waits no longer than this, by the events' own times.", metavar="TIME"
    )
    expired_label: str | None = option(
        None, "Learn an event whose label never came with this label, as for clicks.", metavar="LABEL"
    )

    def __post_init__(self) -> None:
        if not 1 <= self.hold_events <= 1 << 30:
            raise UsageError(f"--hold-events is {self.hold_events}, not between 1 and {1 << 30}")
        if self.hold_for <= 0:
            raise UsageError("--hold-for must be more than 0")
        if self.shaping and not self.labels:
            raise UsageError("--labels-unwrap, --labels-derive and --labels-where need --labels, with its source")
        if self.delay is None:
            return
        for name in ("labels", "hold_for", "expired_label"):
            if getattr(self, name) != getattr(LabelSettings, name):
                raise UsageError(
                    f"{flag(name)} is for labels that really come late, and does not go with --label-delay"
                )
        if not self.delay[1] and self.delay[0] >= self.hold_events:
            raise UsageError(f"--label-delay is {self.label_delay}, so --hold-events must be more than that")

    @property
    def shaping(self) -> Shaping:
        return Shaping.of(self.labels_unwrap, self.labels_where, self.labels_derive, "--labels-")

    @property
    def filter(self) -> list[str | None] | None:
        """The options that decide which records of `--labels` are labels."""
        own = [self.labels_unwrap, self.labels_where]
        return own if any(own) else None

    @property
    def delay(self) -> tuple[float, bool] | None:
        """The events or the seconds, and whether it is the latter."""
        delay = None if self.label_delay is None else parse_span("--label-delay", self.label_delay)
        return None if delay == (0, False) else delay


@dataclass(frozen=True)
class WatchSettings:
    """Challengers and drift"""

    challenger: tuple[str, ...] = option(
        (),
        "Also learn a model that differs in these options, such as lean:model=lasso,penalty=0.01.",
        metavar="NAME:OPTION=VALUE,...",
        commas=False,
    )
    auto_promote: bool = option(False, "Serve a challenger once it has been reliably better.")
    drift: bool | None = option(
        None, "Watch the loss and the inputs for drift. Default: for an endless source, or with --anomalies."
    )
