"""What every command shares: logs, signals, and exit statuses."""

import contextlib
import gc
import logging
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from typing import NoReturn

import click

from streamreg.cli import logs
from streamreg.job.options import LogSettings, Options
from streamreg_base.errors import StreamregError, UsageError, printable

log = logging.getLogger(__name__)


@contextlib.contextmanager
def running(options: Options) -> Iterator[threading.Event]:
    """Yields an event that SIGTERM and SIGINT set. A second signal ends the process at once."""
    logs.set_up(options[LogSettings])
    stop = threading.Event()

    def ask_to_stop(*_: object) -> None:
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, signal.SIG_DFL)
        threading.Thread(target=stop.set).start()  # The interrupted code may hold the event's lock.

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, ask_to_stop)
    yield stop


def end_start_up(*_: object) -> None:
    """From here on, collections are small, and so are their pauses."""
    gc.freeze()
    gc.set_threshold(5000, 10, 10)


def exit_with(command: Callable[[], object]) -> NoReturn:
    # Importing numba makes a great many objects, all of which live on; collecting as it goes costs a tenth of a second.
    gc.set_threshold(200_000, 20, 20)
    # No product here is large enough for BLAS's threads, which would spin on the decoders' cores.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # A request or a decoded chunk would otherwise wait 5 ms for its turn, each time that it needs the GIL.
    sys.setswitchinterval(0.0005)
    logs.set_up(LogSettings())
    status = _status(command)
    with contextlib.suppress(OSError):
        sys.stdout.flush()
        sys.stderr.flush()
    # All is flushed and closed. Tearing the interpreter down is slow, and would wait on a thread that reads stdin.
    os._exit(status)


def _status(command: Callable[[], object]) -> int:
    try:
        status = command()
    except click.ClickException as error:
        error.show()
        return error.exit_code
    except (click.Abort, KeyboardInterrupt):
        return 0
    except (StreamregError, OSError) as error:
        _report(str(error))
        return 2 if isinstance(error, UsageError) else 1
    except Exception as error:
        if logging.getLogger("streamreg").isEnabledFor(logging.DEBUG):
            raise
        _report(f"an internal fault, which --log-level debug traces: {error!r}")
        return 1
    return status if isinstance(status, int) else 0


def _report(message: str) -> None:
    if logs.is_json():
        log.error("%s", message)
    else:
        print(f"streamreg: error: {printable(message)}", file=sys.stderr)
