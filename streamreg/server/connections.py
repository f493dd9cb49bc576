"""uvicorn, with limits on what clients can hold: open files, time and buffers.

uvicorn's own `limit_concurrency` accepts every connection and then refuses all requests, health checks too. Its one
timeout starts only after an answer.
"""

import asyncio
import logging
import math
import resource
import socket
import time
from typing import Any, cast

import h11
import uvicorn
from starlette.types import ASGIApp
from uvicorn.protocols.http.h11_impl import H11Protocol

from streamreg.server import limits

_ACCEPTED_AT_ONCE = 16
"""Each takes a file before it is counted."""
_QUIET_SECONDS = 60


class _OncePerMinute(logging.Filter):
    """Clients must not be able to fill the log."""

    def __init__(self) -> None:
        super().__init__()
        self._last: dict[int, float] = {}

    def filter(self, record: logging.LogRecord) -> bool:
        # Neither is a fault of the server: a request that stopped being HTTP halfway, or that outlasted the shutdown.
        if record.exc_info and isinstance(record.exc_info[1], h11.LocalProtocolError | asyncio.CancelledError):
            return False
        now = time.monotonic()
        if now < self._last.get(record.lineno, -math.inf) + _QUIET_SECONDS:
            return False
        self._last[record.lineno] = now
        return True


log = logging.getLogger(__name__)
log.addFilter(_OncePerMinute())
logging.getLogger("uvicorn.error").addFilter(_OncePerMinute())


class _Connection(H11Protocol):
    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        self.since = time.monotonic()
        """When it was opened, or last given an answer."""
        super().connection_made(transport)
        if len(self.connections) > (most := most_connections()):
            log.warning("The HTTP server is at its limit of %d connections, so each new one closes an old one.", most)
            self._make_room(most)

    def on_response_complete(self) -> None:
        self.since = time.monotonic()
        super().on_response_complete()

    @property
    def waits_for_client(self) -> bool:
        """For a request or the rest of one, or for an answer to be read."""
        cycle = self.cycle
        return cycle is None or cycle.more_body or cycle.response_complete or self.flow.write_paused

    @property
    def buffered_bytes(self) -> int:
        """Of answers that the client has not read, and of requests that it sent ahead."""
        ahead = len(self.conn.trailing_data[0]) if self.conn.their_state is h11.DONE else 0
        unread = self.transport.get_write_buffer_size()
        if self.flow.write_paused and not self.cycle.response_complete:
            unread += limits.MAX_ANSWER_BYTES  # The next answer waits outside the transport, and may be that large.
        return ahead + min(unread, limits.MAX_BUFFERED_BYTES)  # A large model's description alone must get through.

    def drop(self) -> None:
        self.connections.discard(self)
        self.transport.abort()  # `close` would wait for the client to read.

    def _make_room(self, most: int) -> None:
        everyone = cast(set[_Connection], self.connections)
        waiting = [connection for connection in everyone if connection.waits_for_client]
        # If few wait, the oldest of them may be a health check that has only just connected.
        min(waiting if len(waiting) > most // 2 else everyone, key=lambda connection: connection.since).drop()


class BoundedServer(uvicorn.Server):
    def __init__(self, app: ASGIApp) -> None:
        config = uvicorn.Config(
            app,
            loop="asyncio",
            http=_Connection,
            ws="none",
            lifespan="off",
            backlog=_ACCEPTED_AT_ONCE,
            log_config=None,
            log_level="error",
            access_log=False,
            timeout_graceful_shutdown=2,
        )
        super().__init__(config)

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        asyncio.get_running_loop().set_exception_handler(_log_error)
        await super().startup(sockets)
        for listener in sockets or ():
            listener.listen(socket.SOMAXCONN)  # `backlog` also shortened the kernel's queue, which takes no files.

    async def on_tick(self, counter: int) -> bool:
        """uvicorn calls this ten times a second."""
        connections = cast(set[_Connection], self.server_state.connections)
        overdue = time.monotonic() - limits.CLIENT_SECONDS
        for connection in [one for one in connections if one.since < overdue and one.waits_for_client]:
            connection.drop()
        buffered = 0
        for connection in sorted(connections, key=lambda one: -one.since):
            size = connection.buffered_bytes
            if size and buffered + size > limits.MAX_BUFFERED_BYTES:
                log.warning("HTTP clients are not reading their answers, so the oldest connections are closed.")
                connection.drop()
            else:
                buffered += size
        return await super().on_tick(counter)


def most_connections() -> int:
    """Sources, sinks and checkpoints keep three quarters of the files that the process may open."""
    files, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    return limits.MAX_CONNECTIONS if files == resource.RLIM_INFINITY else min(limits.MAX_CONNECTIONS, files // 4)


def _log_error(_: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
    log.error("The HTTP server: %s", context["message"], exc_info=context.get("exception"))
