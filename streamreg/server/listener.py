"""Runs the HTTP server on a thread."""

import contextlib
import logging
import socket
import threading
from collections.abc import Callable, Iterator

from streamreg.engine.snapshot import Snapshot
from streamreg.server.app import make_app
from streamreg.server.connections import BoundedServer
from streamreg.server.predict import rehearse
from streamreg.server.settings import ServerSettings
from streamreg.server.view import View
from streamreg_base.errors import UsageError

log = logging.getLogger(__name__)


@contextlib.contextmanager
def listening(
    address: tuple[str, int], settings: ServerSettings, view: View, endless: bool
) -> Iterator[Callable[[Snapshot], None]]:
    """Gives the function that hands it a snapshot to answer from."""

    def show(snapshot: Snapshot) -> None:
        if endless and view.snapshot is None:  # A job that ends should not wait for code that it may never use.
            rehearse(snapshot.model)
        view.show(snapshot)

    with _bind(*address) as listener:
        host, port = listener.getsockname()[:2]
        app, closing = make_app(view, settings, host), threading.Event()
        server = BoundedServer(app)
        thread = threading.Thread(target=server.run, args=([listener],), name="http", daemon=True)
        thread.start()
        threading.Thread(target=app.state.overview.keep_sampling, args=(closing,), name="sample", daemon=True).start()
        url = f"http://{f'[{host}]' if ':' in host else host}:{port}"
        log.info("The live page is at %s/ and metrics are at %s/metrics", url, url)
        try:
            yield show
        finally:
            closing.set()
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
