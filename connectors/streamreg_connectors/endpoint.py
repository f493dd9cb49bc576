"""What a job asks of a place that it reads or writes. Each connector answers for its own."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ClassVar

from streamreg_base.errors import UsageError, printable

if TYPE_CHECKING:  # They bring in pyarrow, which `--help` does without.
    import threading

    from streamreg_connectors.sink import Sink
    from streamreg_connectors.source import Source


class Endpoint(ABC):
    """An address as the user gave it, with its connector's settings. Making one opens nothing."""

    settings_type: ClassVar[type]
    """The dataclass of the connector's options."""
    needs_target = False
    """Its events never mark their own target, so a job without `--target` can be refused before any has come."""
    has_timestamps = False
    """Its records have times of their own."""
    takes_many_writers = False
    """As a sink, it can be written by all workers at once."""
    has_partitions = False
    """Its records lie in numbered partitions, so two such sources can be partitioned alike."""
    how_to_end: str | None = None
    """The option that makes an endless source end."""

    def __init__(self, address: str, settings: Any) -> None:
        self.address, self.settings = address, settings

    @classmethod
    def of(cls, address: str, settings_of: Callable[[type], Any]) -> "Endpoint":
        """`settings_of` gives the job's settings of any class."""
        return cls(address, settings_of(cls.settings_type))

    @staticmethod
    def start_options(settings: Any) -> dict[str, Any]:
        """The options that decide where a job begins. If they change before it has learned, it starts again."""
        return {}

    @property
    @abstractmethod
    def endless(self) -> bool: ...

    @property
    def is_live(self) -> bool:
        """Whether reading may have to wait for events."""
        return True

    @property
    def state_name(self) -> str | None:
        """What names the checkpoint folder of a job that is given none. None if such a job keeps no state."""
        return None

    @property
    def file(self) -> str | None:
        """The absolute path of a sink that is a file, and so can be cut back to a checkpoint's mark."""
        return None

    @abstractmethod
    def source(self, group: str | None = None, share: tuple[int, int] = (0, 1)) -> "Source":
        """`group` is the job's name towards a broker. `share=(i, n)` reads the i-th of n disjoint shares."""

    def sink(self, overwrite: bool, max_bytes: int | None = None) -> "Sink":
        """With `max_bytes`, it need keep only so much of the latest records."""
        raise UsageError(f"cannot write to {printable(self.address)}, which is only a source")

    def rehearse(self) -> None:  # noqa: B027
        """Run any compiled code of the connector's own on a made-up record, and open nothing."""

    def would_read(self, sink: "Endpoint") -> bool:
        """Whether what is written there would come back here as events."""
        return sink.file is not None and sink.address != "-" and self.source().would_read(sink.address)

    def check_shareable(self, workers: int) -> None:
        """Raise `UsageError` unless workers can each read a share, and read it again after a failure."""
        raise UsageError("--workers needs files or a topic, which can be shared out and read again; a pipe cannot")

    def partition_counts(self, stop: "threading.Event") -> dict[str, int]:
        """The number of partitions of each topic, if it `has_partitions`."""
        return {}

    def refuse_empty(self) -> None:  # noqa: B027
        """A new job's source has ended with no record. Raise `UsageError` if that shows it to be the wrong one."""
