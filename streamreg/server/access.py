"""Who may ask what."""

import hmac
import ipaddress
import re

from starlette.exceptions import HTTPException
from starlette.requests import Request

from streamreg.server.settings import TOKEN_VARIABLE, ServerSettings
from streamreg_base.errors import quoted

_CHALLENGE = {"WWW-Authenticate": "Bearer"}
_HOST = re.compile(r"(?:\[(.+)\]|([^:]+?)\.?)(?::\d*)?")


class Access:
    def __init__(self, settings: ServerSettings, host: str) -> None:
        """`host` is the IP address that is listened on."""
        self.on_loopback, self._token = _is_loopback(host), settings.token()
        self._anonymous = self.on_loopback or settings.allow_anonymous
        self.has_token = self._token is not None
        listen, _ = settings.address(endless=True) or (host, 0)
        self._own_names = {"localhost", listen.lower()}

    def check_host(self, request: Request) -> None:
        """A web page can point its own name at 127.0.0.1 (DNS rebinding), but the browser still sends that name."""
        host = request.headers.get("host")
        if not self.on_loopback or not host or self._is_own(host):
            return
        if self._token is None:
            fix = f"ask for localhost, or start the job with --token-file or ${TOKEN_VARIABLE} and send the token"
            raise HTTPException(403, f"the job listens on loopback, and the request is for {quoted(host)}; {fix}")
        self.check_token(request)

    def check_token(self, request: Request) -> None:
        if self._token is None:
            if not self._anonymous:
                fix = f"start the job with --token-file, ${TOKEN_VARIABLE} or --allow-anonymous"
                raise HTTPException(401, f"off loopback this route needs a token, and none is set; {fix}", _CHALLENGE)
            return
        scheme, _, given = request.headers.get("authorization", "").partition(" ")
        if not (scheme.lower() == "bearer" and hmac.compare_digest(given.strip().encode(), self._token.encode())):
            raise HTTPException(401, "send the job's token as Authorization: Bearer TOKEN", _CHALLENGE)

    def _is_own(self, host: str) -> bool:
        match = _HOST.fullmatch(host.lower())
        name = (match[1] or match[2]) if match else ""
        return name in self._own_names or _is_loopback(name)


def _is_loopback(name: str) -> bool:
    try:
        address = ipaddress.ip_address(name)
    except ValueError:
        return False
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback
