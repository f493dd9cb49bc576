"""What the options say of how one source's records become events."""

import re
from typing import NamedTuple, Self

from streamreg_base.errors import UsageError, quoted

_DERIVATION = re.compile(r'\s*(?:"([^"]+)"|([^="<>!()\s][^="<>!]*?))\s*=\s*(\S.*?)\s*', re.DOTALL)


class Derivation(NamedTuple):
    name: str
    text: str


class Shaping(NamedTuple):
    unwrap: str = ""
    where: str = ""
    derive: tuple[Derivation, ...] = ()
    prefix: str = "--"
    """Of the options' flags."""

    @classmethod
    def of(cls, unwrap: str | None, where: str | None, derive: tuple[str, ...], prefix: str = "--") -> Self:
        """An empty value is none, so that a flag can take back what a config file says."""
        path, found = (unwrap or "").strip(), list[Derivation]()
        if path and not all(path.split(".")):
            raise UsageError(f"write {prefix}unwrap {quoted(path)} as keys with dots between, such as payload.after")
        for text in filter(str.strip, derive):
            if not (match := _DERIVATION.fullmatch(text)):
                raise UsageError(f"write {prefix}derive {quoted(text, 200)} as NAME=EXPRESSION, such as size=ln(area)")
            name = match[1] or match[2]
            if name.casefold() in (own.name.casefold() for own in found):
                raise UsageError(f"{prefix}derive makes {quoted(name)} twice; give each column one expression")
            found.append(Derivation(name, match[3]))
        return cls(path, (where or "").strip(), tuple(found), prefix)

    def __bool__(self) -> bool:
        return bool(self.unwrap or self.where or self.derive)
