"""The HTTP routes."""

import time
import traceback
from collections.abc import Awaitable, Callable

import msgspec
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Route

from streamreg.engine.snapshot import Snapshot
from streamreg.server.access import Access
from streamreg.server.admission import Bodies, WorkQueue
from streamreg.server.limits import SMALL_BODY_BYTES
from streamreg.server.predict import answer
from streamreg.server.prometheus import CONTENT_TYPE, Exporter
from streamreg.server.settings import ServerSettings
from streamreg.server.traffic import Traffic
from streamreg.server.view import View
from streamreg_base.errors import UsageError

_INLINE_BYTES, _INLINE_OBJECTS = 4096, 64
"""A smaller request is answered sooner than another thread could be woken."""
_JSON = "application/json"

_Endpoint = Callable[[Request], Awaitable[Response]]


def make_app(view: View, settings: ServerSettings, host: str) -> Starlette:
    """`host` is the IP address that it is served on."""
    access, bodies = Access(settings, host), Bodies()
    exporter = Exporter(lambda: view.measures(personal=access.on_loopback or settings.expose_values), view.traffic)
    small_requests, large_requests, descriptions, scrapes = (WorkQueue() for _ in range(4))

    def latest() -> Snapshot:
        """Taken when a request's turn comes, or each that waits would keep its own copy of the model alive."""
        if view.snapshot is None:
            raise HTTPException(503, "the model is still loading")
        return view.snapshot

    async def predict(request: Request) -> Response:
        access.check_token(request)
        explain = request.query_params.get("contributions", "false").lower() not in ("false", "0", "no")
        async with bodies.of(request) as body:
            if len(body) <= _INLINE_BYTES and body.count(b"{") <= _INLINE_OBJECTS and not explain:
                return Response(answer(latest().model, bytes(body), explain), media_type=_JSON)
            queue = small_requests if len(body) <= SMALL_BODY_BYTES else large_requests
            found = await queue.run(request, lambda deadline: answer(latest().model, bytes(body), explain, deadline))
        return Response(found, media_type=_JSON)

    async def model(request: Request) -> Response:
        access.check_token(request)
        key = request.query_params.get("key")
        try:
            found = await descriptions.run(request, lambda _: msgspec.json.encode(latest().description(key)))
        except UsageError as error:
            raise HTTPException(404, str(error)) from None
        return Response(found, media_type=_JSON)

    async def metrics(request: Request) -> Response:
        return Response(await scrapes.run(request, lambda _: exporter.scrape()), media_type=CONTENT_TYPE)

    async def health(_: Request) -> Response:
        return PlainTextResponse("ok\n")

    async def readiness(request: Request) -> Response:
        waiting = view.not_ready(request.query_params.get("only") == "model")
        return PlainTextResponse(f"not ready: {', '.join(waiting)}\n", 503) if waiting else PlainTextResponse("ok\n")

    def checked(respond: _Endpoint) -> _Endpoint:
        async def endpoint(request: Request) -> Response:
            try:
                access.check_host(request)
                return await respond(request)
            except ClientDisconnect:
                return Response(status_code=400)  # Nobody is left to read it.

        return endpoint

    routes = [
        Route("/predict", _counted(checked(predict), view.traffic), methods=["POST"]),
        Route("/model", checked(model)),
        Route("/metrics", checked(metrics)),
        Route("/healthz", checked(health)),
        Route("/readyz", checked(readiness)),
    ]
    return Starlette(routes=routes, exception_handlers={HTTPException: _refusal})


def _counted(respond: _Endpoint, traffic: Traffic) -> _Endpoint:
    async def endpoint(request: Request) -> Response:
        began, code = time.perf_counter(), 500
        try:
            response = await respond(request)
            code = response.status_code
            return response
        except HTTPException as refusal:
            code = refusal.status_code
            raise
        finally:
            traffic.note(code, time.perf_counter() - began)

    return endpoint


async def _refusal(_: Request, error: Exception) -> Response:
    assert isinstance(error, HTTPException)
    traceback.clear_frames(error.__traceback__)  # They hold the request's arrays and a model, in a reference cycle.
    return Response(msgspec.json.encode({"error": error.detail}), error.status_code, error.headers, _JSON)
