"""The page as one HTML document. It holds no data, and loads nothing but `/status`."""

import base64
import hashlib
from importlib import resources


def _read(*names: str) -> str:
    return "".join(resources.files(__package__).joinpath(name).read_text("utf-8") for name in names)


def _hash(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"


_STYLE, _SCRIPT = _read("page.css"), _read("elements.js", "charts.js", "cards.js", "page.js")
HTML = _read("page.html").format(style=_STYLE, script=_SCRIPT).encode()

_POLICY = (
    "default-src 'none'",
    f"script-src {_hash(_SCRIPT)}",
    f"style-src {_hash(_STYLE)}",
    "connect-src 'self'",
    "img-src data:",  # The tab's icon.
    "base-uri 'none'",
    "form-action 'none'",
    "frame-ancestors 'none'",
    "require-trusted-types-for 'script'",  # The browser then refuses to parse any string as HTML.
    "trusted-types 'none'",
)
HEADERS = {
    "Content-Security-Policy": "; ".join(_POLICY),
    "Cache-Control": "no-store",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}
