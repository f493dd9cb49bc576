"""Encodes the next delivery on a thread of its own, while the main thread learns this one."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Self

from streamreg.engine.encoding import EncodedDelivery
from streamreg.engine.feed import Delivery, Feed
from streamreg.engine.housekeeping import Housekeeping
from streamreg_base.errors import StreamregError

LEAST_VALUES = 50_000
"""A delivery with fewer numbers and terms is encoded in less time than it takes to hand it to another thread."""

Encode = Callable[[Delivery], EncodedDelivery]


class Lookahead:
    """While it `is_pending`, the encoder is ahead of the learners, and the model must not be saved or copied."""

    def __init__(self, feed: Feed, housekeeping: Housekeeping) -> None:
        self._feed, self._housekeeping, self._pool = feed, housekeeping, ThreadPoolExecutor(1, "encode")
        self._next: Future[EncodedDelivery | StreamregError | None] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._pool.shutdown()

    @property
    def is_pending(self) -> bool:
        return self._next is not None

    def start(self, current: EncodedDelivery, encode: Encode) -> None:
        """On the delivery after this one, unless a checkpoint or a snapshot is to come between the two."""
        events = current.events
        if events.numbers.size + len(events.terms.keys) < LEAST_VALUES or current.delivery.starts:
            return
        self._housekeeping.note_change()  # So that it counts the current delivery in what is due.
        if not self._housekeeping.is_due and current.queue.encode_all():
            self._next = self._pool.submit(self._encode_next, encode)

    def result(self) -> EncodedDelivery | StreamregError | None:
        """The next delivery if one was ready, or why the source failed. An error in encoding is raised."""
        pending, self._next = self._next, None
        return pending.result() if pending else None

    def _encode_next(self, encode: Encode) -> EncodedDelivery | StreamregError | None:
        try:
            delivery = self._feed.next(0)
        except StreamregError as error:
            return error
        if delivery is None:
            return None
        encoded = encode(delivery)
        encoded.queue.encode_all()
        return encoded
