"""Options for learning with several workers."""

import re
from dataclasses import dataclass

from streamreg_base.errors import UsageError, quoted
from streamreg_base.options import Duration, option

MAX_WORKERS = 1024
MERGE_EVERY = Duration(1.0)


@dataclass(frozen=True)
class ClusterSettings:
    """Workers"""

    workers: int | None = option(
        None, "Share the partitions or files among this many Ray workers, which learn one model.", metavar="N"
    )
    ray: str | None = option(
        None, "Run them on this Ray cluster: HOST:PORT, or auto. Default: on this machine.", metavar="ADDRESS"
    )
    merge_every: Duration = option(MERGE_EVERY, "The longest that workers learn apart.", metavar="TIME")

    def __post_init__(self) -> None:
        if self.workers is None and (self.ray is not None or self.merge_every != MERGE_EVERY):
            raise UsageError(f"{'--merge-every' if self.ray is None else '--ray'} needs --workers N")
        if self.workers is not None and not 1 <= self.workers <= MAX_WORKERS:
            raise UsageError(f"--workers is {self.workers}, not between 1 and {MAX_WORKERS}")
        if self.ray is not None and not re.fullmatch(r"auto|(\[[\w:.%]+\]|[\w.-]+):\d{1,5}", self.ray):
            raise UsageError(
                f"--ray is {quoted(self.ray)}; give the head node's HOST:PORT, or auto, and run the job on a node"
            )
        if self.merge_every < 0.01:
            raise UsageError("--merge-every must be 10ms or more")
