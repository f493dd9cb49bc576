"""Options of the HTTP server."""

import re
from dataclasses import dataclass

from streamreg_base.errors import UsageError, quoted
from streamreg_base.options import option, read_secret

DEFAULT_ADDRESS = "127.0.0.1:9470"
TOKEN_VARIABLE = "STREAMREG_TOKEN"


@dataclass(frozen=True)
class ServerSettings:
    """Metrics and the HTTP API"""

    listen: str | None = option(
        None, f"Serve them here, or `off`. Default: {DEFAULT_ADDRESS} for an endless source.", metavar="HOST:PORT"
    )
    token_file: str | None = option(
        None, f"Holds the bearer token for /predict, /model and the page. Default: ${TOKEN_VARIABLE}.", metavar="FILE"
    )
    allow_anonymous: bool = option(False, "Off loopback, answer /predict, /model and the page without a token.")
    expose_values: bool = option(False, "Off loopback, show categories and keys in /metrics.")

    def __post_init__(self) -> None:
        self.address(endless=False)

    def token(self) -> str | None:
        token = read_secret(self.token_file, TOKEN_VARIABLE)
        if token is not None and not token.strip():
            raise UsageError("the token is empty; put one in --token-file, or leave the option out")
        return token and token.strip()

    def address(self, endless: bool) -> tuple[str, int] | None:
        listen = self.listen or (DEFAULT_ADDRESS if endless else "off")
        if listen == "off":
            return None
        match = re.fullmatch(r"(?:(?:\[([\w:.%]+)\]|([\w.-]*)):)?(\d{1,5})", listen)
        if not match or int(match[3]) > 65535:
            raise UsageError(f"--listen is {quoted(listen)}, not HOST:PORT such as {DEFAULT_ADDRESS}, or off")
        return match[1] or match[2] or "127.0.0.1", int(match[3])
