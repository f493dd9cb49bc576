"""Runs the HTTP server on a thread."""

import contextlib
import ipaddress
import logging
import socket
import threading
from collections.abc import Iterator

import uvicorn

from streamreg.server.app import make_app
from streamreg.server.settings import TOKEN_VARIABLE, ServerSettings
from streamreg.server.view import View
from streamreg_connectors.errors import UsageError
from streamreg_connectors.kafka.settings import read_secret

log = logging.getLogger(__name__)


@contextlib.contextmanager
def listening(address: tuple[str, int], settings: ServerSettings, view: View) -> Iterator[None]:
    token = read_secret(settings.token_file, TOKEN_VARIABLE)
    if token is not None and not (token := token.strip()):
        raise UsageError("the token is empty; put one in --token-file, or leave the option out")
    with _bind(*address) as listener:
        host, port = listener.getsockname()[:2]
        local = ipaddress.ip_address(host).is_loopback
        app = make_app(view, token, local or settings.allow_anonymous, local or settings.expose_values)
        config = uvicorn.Config(
            app,
            log_config=None,
            log_level="error",
            access_log=False,
            lifespan="off",
            ws="none",
            timeout_graceful_shutdown=2,
        )
        server = uvicorn.Server(config)
        thread = threading.Thread(target=server.run, args=([listener],), name="http", daemon=True)
        thread.start()
        log.info("Metrics are at http://%s:%d/metrics", f"[{host}]" if ":" in host else host, port)
        try:
            yield
        finally:
            server.should_exit = True
            thread.join(3)


def _bind(host: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        cause = (error.strerror or str(error)).partition(" (")[0]
        raise UsageError(
            f"cannot listen on {host}:{port}: {cause}; choose another --listen HOST:PORT, or off"
        ) from None
    # Connections inherit this. Without it, a reply's body waits 40 ms behind its header.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
