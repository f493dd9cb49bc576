"""The HTTP routes."""

import time
import traceback
from collections.abc import Awaitable, Callable

import msgspec
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import HTMLResponse, PlainTextResponse, Response
from starlette.routing import Route

from streamreg.engine.snapshot import Snapshot
from streamreg.server.access import Access
from streamreg.server.admission import Bodies, WorkQueue
from streamreg.server.limits import SMALL_BODY_BYTES
from streamreg.server.page import document
from streamreg.server.page.overview import Overview
from streamreg.server.page.timeline import SPANS
from streamreg.server.predict import answer
from streamreg.server.prometheus import CONTENT_TYPE, Exporter
from streamreg.server.settings import ServerSettings
from streamreg.server.traffic import Traffic
from streamreg.server.view import View
from streamreg_base.errors import UsageError

_INLINE_BYTES, _INLINE_OBJECTS = 4096, 64
"""A smaller request is answered sooner than another thread could be woken."""
_JSON = "application/json"
_SPANS = {str(span): span for span in SPANS}

_Endpoint = Callable[[Request], Awaitable[Response]]


def make_app(view: View, settings: ServerSettings, host: str) -> Starlette:
    """`host` is the IP address that it is served on. Whoever serves it runs the sampling of `state.overview`."""
    access, bodies = Access(settings, host), Bodies()
    exporter = Exporter(lambda: view.measures(personal=access.on_loopback or settings.expose_values), view.traffic)
    # A reject's cause may quote any cell, which is more than --allow-anonymous gives away at /model.
    overview = Overview(view, quotes=access.on_loopback or access.has_token or settings.expose_values)
    small_requests, large_requests, descriptions, scrapes, polls = (WorkQueue() for _ in range(5))

    def latest() -> Snapshot:
        """Taken when a request's turn comes, or each that waits would keep its own copy of the model alive."""
        if view.snapshot is None:
            raise HTTPException(503, "the model is still loading")
        return view.snapshot

    async def predict(request: Request) -> Response:
        access.check_token(request)
        if "interval" in request.query_params:  # Ignored, it would give bounds of another coverage than was asked.
            raise HTTPException(400, "a request cannot choose the interval; answers have the job's --interval")
        explain, deviation = (
            request.query_params.get(name, "false").lower() not in ("false", "0", "no")
            for name in ("contributions", "deviation")
        )
        async with bodies.of(request) as body:
            if len(body) <= _INLINE_BYTES and body.count(b"{") <= _INLINE_OBJECTS and not (explain or deviation):
                return Response(answer(latest().model, bytes(body), explain), media_type=_JSON)
            queue = small_requests if len(body) <= SMALL_BODY_BYTES else large_requests
            found = await queue.run(
                request, lambda deadline: answer(latest().model, bytes(body), explain, deadline, deviation)
            )
        return Response(found, media_type=_JSON)

    async def model(request: Request) -> Response:
        access.check_token(request)
        key = request.query_params.get("key")
        try:
            found = await descriptions.run(request, lambda _: msgspec.json.encode(latest().description(key)))
        except UsageError as error:
            raise HTTPException(404, str(error)) from None
        return Response(found, media_type=_JSON)

    def refusal_of(request: Request) -> HTTPException | None:
        try:
            access.check_host(request)
            access.check_token(request)
        except HTTPException as refusal:
            return refusal
        return None

    async def page(request: Request) -> Response:
        """A browser cannot send a token for a page. So a refusal's body is the page too, which then asks for it."""
        code, headers = (refusal.status_code, refusal.headers) if (refusal := refusal_of(request)) else (200, None)
        return HTMLResponse(document.HTML, code, {**document.HEADERS, **(headers or {})})

    async def status(request: Request) -> Response:
        if refusal := refusal_of(request):
            said = msgspec.json.encode({"error": refusal.detail, "wants_token": access.has_token})
            return Response(said, refusal.status_code, refusal.headers, _JSON)
        if (seconds := _SPANS.get(request.query_params.get("seconds", "3600"))) is None:
            raise HTTPException(400, f"`seconds` must be one of {', '.join(_SPANS)}")
        found = await polls.run(request, lambda _: overview.status(time.monotonic(), seconds))
        return Response(found, headers=document.HEADERS, media_type=_JSON)

    async def metrics(request: Request) -> Response:
        return Response(await scrapes.run(request, lambda _: exporter.scrape()), media_type=CONTENT_TYPE)

    async def health(_: Request) -> Response:
        return PlainTextResponse("ok\n")

    async def readiness(request: Request) -> Response:
        waiting = view.not_ready(request.query_params.get("only") == "model")
        return PlainTextResponse(f"not ready: {', '.join(waiting)}\n", 503) if waiting else PlainTextResponse("ok\n")

    def checked(respond: _Endpoint) -> _Endpoint:
        async def endpoint(request: Request) -> Response:
            access.check_host(request)
            return await respond(request)

        return endpoint

    routes = [
        Route("/", page),
        Route("/status", status),
        Route("/predict", _counted(checked(predict), view.traffic), methods=["POST"]),
        Route("/model", checked(model)),
        Route("/metrics", checked(metrics)),
        Route("/healthz", checked(health)),
        Route("/readyz", checked(readiness)),
    ]
    app = Starlette(routes=routes, exception_handlers={HTTPException: _refusal, ClientDisconnect: _nobody_left})
    app.state.overview = overview
    return app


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
        except ClientDisconnect:
            code = 400
            raise
        finally:
            traffic.note(code, time.perf_counter() - began)

    return endpoint


async def _nobody_left(_: Request, __: Exception) -> Response:
    return Response(status_code=400)


async def _refusal(_: Request, error: Exception) -> Response:
    assert isinstance(error, HTTPException)
    traceback.clear_frames(error.__traceback__)  # They hold the request's arrays and a model, in a reference cycle.
    return Response(msgspec.json.encode({"error": error.detail}), error.status_code, error.headers, _JSON)
