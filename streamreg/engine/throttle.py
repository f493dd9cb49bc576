"""Spaces out what recurs: a costly task, or a warning."""

import math
import time


class Cooldown:
    """Lets each kind of warning through at most once in so many seconds."""

    def __init__(self, seconds: float) -> None:
        self._seconds, self._passed_at = seconds, dict[str, float]()

    def allows(self, kind: str) -> bool:
        if is_allowed := (now := time.monotonic()) >= self._passed_at.get(kind, -math.inf) + self._seconds:
            self._passed_at[kind] = now
        return is_allowed


class Throttle:
    """Keeps a task within its share of the time."""

    def __init__(self, least_seconds: float, share: float) -> None:
        self._least, self._share, self._last_cost = least_seconds, share, 0.0

    def period_after(self, cost: float) -> float:
        """The seconds until the task may run again, given those that it just took.

        It goes by the lesser of the last two costs, since a single run may be slow, as when it compiles.
        """
        earlier, self._last_cost = self._last_cost, cost
        return max(self._least, min(earlier, cost) / self._share)
