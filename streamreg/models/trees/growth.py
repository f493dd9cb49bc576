"""The thread on which a forest grows. LightGBM releases the GIL, so the stream and the server go on meanwhile."""

import contextlib
import threading
import weakref
from collections.abc import Callable

from streamreg.learners.trees.forest import Forest

Work = Callable[[Callable[[], bool]], Forest | None]
"""Grows a forest, and gives up once the function that it is given returns False."""


class Growth:
    """It gives up when nothing refers to it any more, or when the main thread has ended, so that it delays no exit."""

    def __init__(self, work: Work) -> None:
        self._work, self._grown = work, list[Forest | None]()
        self._thread = threading.Thread(target=_grow, args=(work, weakref.ref(self), self._grown), name="trees")
        self._thread.start()

    def result(self) -> Forest | None:
        """If the thread gave up, failed, or was left behind by a fork, the work is done here, where errors show."""
        self._thread.join()
        return self._grown[0] if self._grown else self._work(lambda: True)


def _grow(work: Work, growth: "weakref.ref[Growth]", grown: list[Forest | None]) -> None:
    def is_wanted() -> bool:
        return growth() is not None and threading.main_thread().is_alive()

    with contextlib.suppress(Exception):
        forest = work(is_wanted)
        if is_wanted():
            grown.append(forest)
