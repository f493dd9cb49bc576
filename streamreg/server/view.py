"""What the server may see of a job."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from streamreg.engine.snapshot import Snapshot
from streamreg_connectors.source import Status


@dataclass
class View:
    snapshot: Snapshot | None = None
    """Replaced whole, so a request that takes it once sees one θ."""
    statuses: Callable[[], Sequence[tuple[str, Status]]] = tuple
    """Of each source and sink, by role."""

    def show(self, snapshot: Snapshot) -> None:
        self.snapshot = snapshot

    def not_ready(self) -> list[str]:
        waiting = [role for role, status in self.statuses() if not status.ready]
        return waiting if self.snapshot else ["model", *waiting]
