"""How many requests /predict has had, and how long it took over them."""

import bisect
import itertools
import math

from streamreg_base.measures import Measure

BOUNDS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 10.0, math.inf)
"""Of the buckets, in seconds."""


class Traffic:
    """Written by the server's event loop alone."""

    def __init__(self) -> None:
        # A counter that first appears at 1 has no rate, so the commonest codes are there from the start.
        self.by_code = dict.fromkeys((200, 400, 500, 503), 0)
        self.seconds = 0.0
        self._counts = [0] * len(BOUNDS)

    def note(self, code: int, seconds: float) -> None:
        """Only answers are timed: refusals are quick, and would make a failing server look fast."""
        self.by_code[code] = self.by_code.get(code, 0) + 1
        if code == 200:
            self._counts[bisect.bisect_left(BOUNDS, seconds)] += 1
            self.seconds += seconds

    def buckets(self) -> list[tuple[float, int]]:
        """Each bound, and the answers that took no longer."""
        return list(zip(BOUNDS, itertools.accumulate(self._counts.copy()), strict=True))

    def measures(self) -> list[Measure]:
        return [
            Measure("predict_requests_total", "Requests to /predict, by status code.", count, (("code", str(code)),))
            for code, count in self.by_code.copy().items()
        ]
