"""The run loop of one process."""

import math
from typing import TYPE_CHECKING

from streamreg.engine.feed import DECODERS, TICK, Feed
from streamreg.engine.housekeeping import Housekeeping
from streamreg.engine.intake import Intake
from streamreg.engine.lookahead import Lookahead
from streamreg.engine.startup_check import StartupCheck

if TYPE_CHECKING:
    from streamreg.engine.labels import LabelFeed


def run_loop(housekeeping: Housekeeping, feed: Feed, labels: "LabelFeed | None") -> None:
    """Until the sources end or are stopped. After a failure in learning or writing, nothing is committed."""
    trainer = housekeeping.trainer
    check = StartupCheck(trainer)
    with Lookahead(feed, housekeeping) as lookahead:
        ahead = lookahead if trainer.can_encode_ahead and DECODERS > 1 else None
        intake = Intake(trainer, check, housekeeping.outputs, housekeeping, feed, labels, ahead)
        housekeeping.run_due()
        while not intake.is_over:
            if failure := intake.take(TICK):
                housekeeping.finish()
                raise failure
            if not lookahead.is_pending:
                housekeeping.run_due()
    if feed.exhausted:
        if trainer.begin_end():
            intake.release(math.inf)
        check.check_end()
    housekeeping.finish()
