"""What is asked of one cloud's client."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

from streamreg_connectors.files.content import Stamp


class RefusedError(OSError):
    """The store answered, and the same request would fail again. `ENOTSUP` means that no lack of rights caused it."""


class ObjectVersion(NamedTuple):
    stamp: Stamp
    tag: object
    """Differs between any two versions of an object. Its `repr` is the same in every process."""
    read_at: Callable[[int, int], Any]
    """Takes a length and an offset. It may return a later version's bytes."""


class BucketClient(Protocol):
    """For one bucket. It makes each request once: `Store` retries. Any thread may call."""

    errors: tuple[type[Exception], ...]
    advice: str
    """What to check when a listing is refused."""

    def stamp(self, key: str) -> Stamp | None:
        """None if there is no such object."""

    def listing(self, folder: str) -> dict[str, Stamp]:
        """By key, subfolders included. Fails if there is no such bucket."""

    def open(self, key: str) -> ObjectVersion: ...

    def translated(self, error: Exception) -> OSError:
        """A `RefusedError`, a `FileNotFoundError`, or a plain `OSError` for a failure that may pass.

        The library's and the store's own words are left out, as they may quote a key or a signed request.
        """


def object_stamp(size: int, seconds: int) -> Stamp:
    """In whole seconds, since a listing may give a finer time than the object's own header does."""
    return Stamp(0, size, seconds * 10**9, 0)
