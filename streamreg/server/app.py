"""The HTTP routes."""

import hmac
import ipaddress

import msgspec
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Route

from streamreg.engine.snapshot import Snapshot
from streamreg.server.predict import answer
from streamreg.server.prometheus import CONTENT_TYPE, Exporter
from streamreg.server.settings import TOKEN_VARIABLE, ServerSettings
from streamreg.server.view import View
from streamreg_base.errors import UsageError

MAX_BODY_BYTES = 4 << 20
_INLINE_BYTES = 4096
"""A smaller request is answered sooner than another thread could be woken."""
_JSON = "application/json"


def make_app(view: View, settings: ServerSettings, host: str) -> Starlette:
    """`host` is the IP address that it is served on."""
    local, token = ipaddress.ip_address(host).is_loopback, settings.token()
    anonymous = local or settings.allow_anonymous
    exporter = Exporter(lambda: view.measures(personal=local or settings.expose_values))

    def authorised_snapshot(request: Request) -> Snapshot:
        scheme, _, given = request.headers.get("authorization", "").partition(" ")
        challenge = {"WWW-Authenticate": "Bearer"}
        if token is None and not anonymous:
            fix = f"start the job with --token-file, ${TOKEN_VARIABLE} or --allow-anonymous"
            raise HTTPException(401, f"off loopback this route needs a token, and none is set; {fix}", challenge)
        if token and not (scheme.lower() == "bearer" and hmac.compare_digest(given.strip().encode(), token.encode())):
            raise HTTPException(401, "send the job's token as Authorization: Bearer TOKEN", challenge)
        if view.snapshot is None:
            raise HTTPException(503, "the model is still loading")
        return view.snapshot

    async def predict(request: Request) -> Response:
        model = authorised_snapshot(request).model
        explain = request.query_params.get("contributions", "false").lower() not in ("false", "0", "no")
        body = await _body(request)
        if len(body) <= _INLINE_BYTES and not explain:
            return Response(answer(model, body, explain), media_type=_JSON)
        return Response(await run_in_threadpool(answer, model, body, explain), media_type=_JSON)

    def model(request: Request) -> Response:
        try:
            description = authorised_snapshot(request).description(request.query_params.get("key"))
        except UsageError as error:
            raise HTTPException(404, str(error)) from None
        return Response(msgspec.json.encode(description), media_type=_JSON)

    def metrics(_: Request) -> Response:
        return Response(exporter.scrape(), media_type=CONTENT_TYPE)

    async def health(_: Request) -> Response:
        return PlainTextResponse("ok\n")

    async def readiness(request: Request) -> Response:
        waiting = view.not_ready()
        if request.query_params.get("only") == "model":
            waiting = [part for part in waiting if part == "model"]
        return PlainTextResponse(f"not ready: {', '.join(waiting)}\n", 503) if waiting else PlainTextResponse("ok\n")

    routes = [
        Route("/predict", predict, methods=["POST"]),
        Route("/model", model),
        Route("/metrics", metrics),
        Route("/healthz", health),
        Route("/readyz", readiness),
    ]
    return Starlette(routes=routes, exception_handlers={HTTPException: _refusal})


async def _body(request: Request) -> bytes:
    too_large = HTTPException(413, f"the body is over the limit of {MAX_BODY_BYTES} bytes")
    if int(request.headers.get("content-length", 0)) > MAX_BODY_BYTES:
        raise too_large
    body = bytearray()
    try:
        async for piece in request.stream():
            body += piece
            if len(body) > MAX_BODY_BYTES:
                raise too_large
    except ClientDisconnect:
        raise HTTPException(400, "the body was cut short") from None
    return bytes(body)


async def _refusal(_: Request, error: Exception) -> Response:
    assert isinstance(error, HTTPException)
    return Response(msgspec.json.encode({"error": error.detail}), error.status_code, error.headers, _JSON)
