from dataclasses import dataclass

from streamreg_base.errors import UsageError
from streamreg_base.options import option

MAX_WINDOW = 1_000_000


@dataclass(frozen=True)
class MetricSettings:
    """Metrics"""

    window: int = option(1000, "How many events the rolling metrics cover.", metavar="N")
    tolerance: float | None = option(
        None, "Also report the share of regression errors larger than this.", metavar="T", fixed=True
    )

    def __post_init__(self) -> None:
        if not 1 <= self.window <= MAX_WINDOW:
            raise UsageError(f"--window is {self.window}, not between 1 and {MAX_WINDOW}")
        if self.tolerance is not None and self.tolerance < 0:
            raise UsageError(f"--tolerance is {self.tolerance:g}; give 0 or more")
