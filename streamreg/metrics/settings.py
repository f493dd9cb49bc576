from dataclasses import dataclass

from streamreg_base.errors import UsageError
from streamreg_base.options import option

USUAL_WINDOW, GROWN_WINDOW, MAX_WINDOW = 1000, 100_000, 1_000_000
MAX_SEGMENT_COLUMNS, MAX_SEGMENTS = 16, 10_000


@dataclass(frozen=True)
class ScoreSettings:
    tolerance: float | None = option(
        None, "Also report the share of regression errors larger than this.", metavar="T", fixed=True
    )
    segment: tuple[str, ...] = option(
        (), "Also score by the values of these columns. The columns keep their roles.", metavar="NAMES"
    )
    max_segments: int = option(250, "How many values of a --segment column are scored apart.", metavar="N")
    baseline: str | None = option(
        None, "Also score this column as a forecast, to compare with. It keeps its role.", metavar="NAME"
    )

    def __post_init__(self) -> None:
        object.__setattr__(self, "segment", tuple(dict.fromkeys(self.segment)))
        if self.tolerance is not None and self.tolerance < 0:
            raise UsageError(f"--tolerance is {self.tolerance:g}; give 0 or more")
        if len(self.segment) > MAX_SEGMENT_COLUMNS:
            raise UsageError(f"--segment names {len(self.segment)} columns, past the limit of {MAX_SEGMENT_COLUMNS}")
        if not 1 <= self.max_segments <= MAX_SEGMENTS:
            raise UsageError(f"--max-segments is {self.max_segments}, not between 1 and {MAX_SEGMENTS}")
        if self.max_segments != ScoreSettings.max_segments and not self.segment:
            raise UsageError("--max-segments needs --segment")


@dataclass(frozen=True)
class MetricSettings(ScoreSettings):
    """Metrics"""

    window: int | None = option(
        None, "How many events the rolling metrics cover. Default: 1000, and more if a class is rare.", metavar="N"
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.window is not None and not 1 <= self.window <= MAX_WINDOW:
            raise UsageError(f"--window is {self.window}, not between 1 and {MAX_WINDOW}")

    @property
    def least_window(self) -> int:
        return self.window or USUAL_WINDOW


@dataclass(frozen=True)
class EvaluationSettings(ScoreSettings):
    """Scores of a saved model"""

    target: str | None = option(None, "The column of the labels, for a model that names none.", metavar="NAME")
