"""Bounds the memory and the threads that requests take."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Callable

from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request

from streamreg.server import limits


def busy(cause: str) -> HTTPException:
    return HTTPException(503, f"the server is busy: {cause}", {"Retry-After": "1"})


class Bodies:
    """Counts bytes as they come, so a client that only announces a large body takes no room from others."""

    def __init__(self) -> None:
        self._held = 0

    @contextlib.asynccontextmanager
    async def of(self, request: Request) -> AsyncIterator[bytearray]:
        _check_size(int(request.headers.get("content-length", 0)))
        body = bytearray()
        try:
            async for piece in request.stream():
                body += piece
                self._held += len(piece)
                _check_size(len(body))
                if self._held > limits.MAX_HELD_BYTES and len(body) > limits.SMALL_BODY_BYTES:
                    raise busy(f"it holds its limit of {limits.MAX_HELD_BYTES} bytes of requests")
            yield body
        finally:
            self._held -= len(body)


class WorkQueue:
    """Works out one answer at a time, on a thread. More at once would only share the GIL, and multiply the memory."""

    def __init__(self) -> None:
        self._turn = asyncio.Lock()
        self._waiting = 0

    async def run(self, request: Request, work: Callable[[float], bytes]) -> bytes:
        """`work` is given its deadline, by `time.monotonic`."""
        deadline = time.monotonic() + limits.ANSWER_SECONDS
        if self._waiting >= limits.MAX_CONNECTIONS:  # Requests outlive their connections.
            raise busy(f"{self._waiting} requests are waiting")
        self._waiting += 1
        try:
            async with self._turn:
                if await request.is_disconnected():
                    raise ClientDisconnect
                check_time(deadline)
                return await run_in_threadpool(work, deadline)
        finally:
            self._waiting -= 1


def check_time(deadline: float) -> None:
    if time.monotonic() > deadline:
        raise busy(f"it found no answer within {limits.ANSWER_SECONDS:g} s; try later, or send fewer events")


def _check_size(size: int) -> None:
    if size > limits.MAX_BODY_BYTES:
        raise HTTPException(413, f"the body is over the limit of {limits.MAX_BODY_BYTES} bytes")
