"""Notices a lasting rise in the loss, with river's ADWIN."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from streamreg.engine.blocks import Blocks
from streamreg_base.rows import Floats

PART, PARTS = 8, 7
"""A block is this many events, this many times over."""
MIN_RISE = 1.25
"""On a long window ADWIN is sure of rises too small to matter. They are reported once they add up to this factor."""
_MOST_LEVELS, _KEPT_LEVELS = 4096, 1024
_GAIN = 8.0
"""ADWIN's bound allows for values that stray by about 1, and levels stray far less."""
_LOG_LOSS_FLOOR, _FLOOR, _CEILING = 0.1, 1e-300, 1e300
"""The first is added to a log-loss, or one event of a rare class would be a steep rise from nearly nothing."""


class LossWatch:
    """ADWIN is fed the logarithm of each block's loss, its level, so the target's units do not matter.

    Its state is whatever replaying `_levels` makes it, which is how it lives through a checkpoint.
    """

    def __init__(self) -> None:
        from river.drift import ADWIN

        self._fresh: Callable[[], Any] = lambda: ADWIN(delta=1e-5, clock=2, min_window_length=1)
        self._parts, self._unfinished = Blocks(PART, 1), np.empty(0)
        self._lowest = math.inf
        """The level from which small rises are adding up."""
        self._replay([])

    def rises(self, losses: Floats, classifies: bool) -> list[float]:
        """The factor of each rise that these losses confirm."""
        with np.errstate(over="ignore"):
            parts = np.append(self._unfinished, self._parts.means(losses[:, None])[0])
        whole = len(parts) - len(parts) % PARTS
        blocks, self._unfinished = parts[:whole].reshape(-1, PARTS), parts[whole:]
        if not whole:
            return []
        # A median of means ignores outliers. It would ignore a rare class too, but log-loss is bounded and needs none.
        means = blocks.mean(axis=1) if classifies else np.sort(blocks)[:, PARTS // 2]
        rises, floor = [], _LOG_LOSS_FLOOR if classifies else _FLOOR
        for level in (_GAIN * np.log(np.fmin(means, _CEILING) + floor)).tolist():
            self._levels.append(level)
            self._adwin.update(level)
            if self._adwin.drift_detected:
                if rise := self._judge_change(floor):
                    rises.append(rise)
                self._replay([])
            elif len(self._levels) >= _MOST_LEVELS:
                self._replay(self._levels[-_KEPT_LEVELS:])
        return rises

    def state(self) -> dict[str, Any]:
        return {
            "losses": self._parts.unfinished,
            "parts": self._unfinished,
            "levels": np.array(self._levels, float),
            "lowest": np.array([self._lowest]),
        }

    def restore(self, state: dict[str, Any]) -> None:
        self._parts.unfinished, self._unfinished = state["losses"], state["parts"]
        self._lowest = float(state["lowest"][0])
        self._replay(state["levels"].tolist())

    def _replay(self, levels: list[float]) -> None:
        self._adwin, self._levels = self._fresh(), levels
        for level in levels:
            self._adwin.update(level)

    def _judge_change(self, floor: float) -> float | None:
        """ADWIN does not say which way the loss went, so compare the two sides of the split that parts them best."""
        sums, count = np.cumsum(self._levels) / _GAIN, len(self._levels)
        sizes = np.arange(1, count)
        before, after = sums[:-1] / sizes, (sums[-1] - sums[:-1]) / (count - sizes)
        split = np.argmax((after - before) ** 2 * sizes * (count - sizes))
        lowest, self._lowest = min(self._lowest, float(before[split])), math.inf
        if after[split] <= before[split]:
            return None
        rise = (math.exp(after[split]) - floor) / max(math.exp(lowest) - floor, _FLOOR)
        if rise < MIN_RISE:
            self._lowest = lowest
            return None
        return rise
