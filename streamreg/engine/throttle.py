"""Spaces out a recurring task, so that it takes no more than its share of the time."""


class Throttle:
    def __init__(self, least_seconds: float, share: float) -> None:
        self._least, self._share, self._last_cost = least_seconds, share, 0.0

    def period_after(self, cost: float) -> float:
        """The seconds until the task may run again, given those that it just took.

        It goes by the lesser of the last two costs, since a single run may be slow, as when it compiles.
        """
        earlier, self._last_cost = self._last_cost, cost
        return max(self._least, min(earlier, cost) / self._share)
