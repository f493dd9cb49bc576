"""The rounds that are merged, but not yet settled.

A round is settled once the driver has all that it changed. Until the workers hand over their partitions' state, the
model is ahead of the driver's held events and keys. So nothing of a draft is saved, served or written by the driver,
and if a worker's state is lost, the whole draft is undone. A job without such state settles every round.
"""

import time
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from streamreg.cluster.rounds import Positions, Proof, Report
from streamreg.cluster.shares import Share, joined_position
from streamreg.engine import sharing
from streamreg.engine.handover import DriverPartitions
from streamreg.engine.housekeeping import Housekeeping

MAX_DUTY = 0.03
"""The share of the time that handovers may take, beside those that checkpoints need."""
MAX_OUTPUT_BYTES = 256 << 20


class _Settled(NamedTuple):
    handed: Mapping[int, dict[str, Any]]
    seconds: float
    lines: list[tuple[str, Any]]
    positions: Positions
    starts: Positions


class Draft:
    is_open: bool
    """Some round has been merged since the last was settled."""
    _undo: dict[str, Any] | None
    """The trainer's shared state before the draft, once that is needed."""

    def __init__(self, housekeeping: Housekeeping, partitions: DriverPartitions, shares: Sequence[Share]) -> None:
        self._housekeeping, self._trainer = housekeeping, housekeeping.trainer
        self._partitions, self._shares = partitions, shares
        self._start = dict(housekeeping.progress.positions)
        self._due_at, self.proof = 0.0, self._saved_proof()
        self._settled: _Settled | None = None
        self._close()

    @property
    def positions(self) -> Positions:
        """After the last merge."""
        roles = {*self._start, *(role for share in self._shares for role in share.positions)}
        return {role: joined_position(self._start, self._shares, role) for role in roles}

    @property
    def is_due(self) -> bool:
        if not any(share.owes_state for share in self._shares) or all(share.ended for share in self._shares):
            return True
        is_full = sum(lines.nbytes for _, lines in self._lines) >= MAX_OUTPUT_BYTES
        return is_full or bool(self._starts) or self._housekeeping.is_save_due or time.monotonic() >= self._due_at

    def add(self, reports: Sequence[tuple[Share, Report]]) -> bool:
        """Merge a round. If False, the workers numbered what was new in different ways, and it must be undone."""
        self.complete()
        changed = [share for share, report in reports if report.changed]
        if self._partitions.exists and changed and self._undo is None:
            self._undo = sharing.copy_of_shared(self._trainer)
        places = sharing.merge(self._trainer, [report.changes for _, report in reports])
        for share, report in reports:
            share.take(report)
            share.owes_state |= report.changed and self._partitions.exists
            self._lines += [(role, lines) for role, pieces in report.lines.items() for lines in pieces]
            for role, starts in report.starts.items():
                self._starts[role] = {**self._starts.get(role, {}), **starts}
        self.proof = self.proof.joined(*(report.proof for _, report in reports))
        if changed or any(report.positions for _, report in reports):
            self.is_open = True
            self._housekeeping.note_change()
        return self._partitions.fits(places)

    def settle(self, handed: Mapping[int, dict[str, Any]], seconds: float) -> None:
        """`handed` has the state of every share that owes it, and took so many seconds to come.

        The work is left to `complete`, so that it can be done while the workers learn again.
        """
        if self.is_open:
            self._settled = _Settled(handed, seconds, self._lines, self.positions, self._starts)
        self._close()

    def complete(self) -> None:
        """Bring the trainer, the sinks and the positions up to what was last settled."""
        if (settled := self._settled) is None:
            return
        began, self._settled = time.monotonic(), None
        if settled.handed:
            self._partitions.take_over(settled.handed)
            self._due_at = time.monotonic() + (settled.seconds + time.monotonic() - began) / MAX_DUTY
        for role, lines in settled.lines:
            self._housekeeping.outputs.sinks[role].write(lines)
        self._housekeeping.progress.positions.update(settled.positions)  # All first, as `advance` may commit.
        for role, position in settled.positions.items():
            self._housekeeping.advance(role, position, settled.starts.get(role, {}))

    def undo(self) -> None:
        """Every worker then starts afresh, from what was last settled."""
        self.complete()
        if self._undo is not None:
            sharing.go_back(self._trainer, self._undo)
        for share, (positions, ended) in zip(self._shares, self._before, strict=True):
            share.positions, share.ended, share.receipt = positions, ended, None
        self.proof = self._saved_proof()
        self._close()

    def _saved_proof(self) -> Proof:
        return Proof(self._trainer.has_learned, self._trainer.has_label)

    def _close(self) -> None:
        self.is_open = False
        self._undo = None
        self._lines: list[tuple[str, Any]] = []
        self._starts: Positions = {}
        self._before = [(share.positions, share.ended) for share in self._shares]
        for share in self._shares:
            share.owes_state = False
