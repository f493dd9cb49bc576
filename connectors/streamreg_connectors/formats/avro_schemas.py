"""Where an Avro value's schema comes from: a file, or a Confluent schema registry."""

import base64
import contextlib
import functools
import json
import ssl
from pathlib import Path
from typing import Any
from urllib.parse import quote

from streamreg_base.errors import UsageError, printable, quoted
from streamreg_connectors.formats.avro_types import for_reading
from streamreg_connectors.tls import TlsFiles

MAX_SCHEMA_BYTES = 4 << 20
MAX_REFERENCES = 200


class UnusableSchemaError(Exception):
    """Values that name this schema are rejected."""


class RegistryUnavailableError(Exception):
    """The registry did not say whether it has the schema, so the values wait and are not rejected."""


class SchemaFile:
    """One schema for every value, whichever id it names."""

    def __init__(self, path: str) -> None:
        _require_fastavro()
        try:
            self._schema = _parse([Path(path).read_bytes()])
        except OSError as error:
            raise UsageError(f"cannot read --avro-schema {quoted(path)}: {error.strerror}") from None
        except UnusableSchemaError as error:
            raise UsageError(f"--avro-schema {quoted(path)} {error}") from None

    def schema(self, id: int) -> Any:
        return self._schema


class SchemaRegistry:
    def __init__(self, url: str, login: str | None, tls: TlsFiles) -> None:
        _require_fastavro()
        self._url = url.rstrip("/")
        self._authorization = login and "Basic " + base64.b64encode(login.encode()).decode()
        self._tls = tls
        self._context = tls.context()
        self._has_answered = False
        self._cached = functools.lru_cache(1000)(self._fetch)

    def check(self) -> None:
        """Refuses wrong certificates or a wrong login now, if the registry is up, and not at the first event."""
        # Under TLS 1.3, a server that refuses the client often hangs up before its reason can be read.
        for _ in range(20):
            try:
                status, _body = self._request("/schemas/types")
            except RegistryUnavailableError as error:
                if isinstance(error.__cause__, ssl.SSLError | ConnectionResetError | BrokenPipeError):
                    continue
                return
            if status == 401 and not self._has_answered:
                raise self._refusal(status)
            return

    def schema(self, id: int) -> Any:
        """A refusal is not remembered, since the id may be registered later."""
        if id < 0:  # Not every registry answers such an id with its code for an unknown one.
            raise UnusableSchemaError("is not in the registry")
        return self._cached(id)

    def _fetch(self, id: int) -> Any:
        return _parse(self._texts(f"/schemas/ids/{id}", set()))

    def _texts(self, path: str, seen: set[str]) -> list[str]:
        """A schema, after those that it refers to."""
        if path in seen:
            return []
        seen.add(path)
        if len(seen) > MAX_REFERENCES:
            raise UnusableSchemaError(f"refers to more than {MAX_REFERENCES} others")
        answer = self._get(path)
        if answer.get("schemaType", "AVRO") != "AVRO":
            raise UnusableSchemaError(f"is {quoted(str(answer['schemaType']))}, not Avro")
        texts = []
        for reference in answer.get("references") or ():
            # A version that was soft-deleted still serves the schemas that refer to it.
            subject, version = quote(reference["subject"], ""), reference["version"]
            texts += self._texts(f"/subjects/{subject}/versions/{version}?deleted=true", seen)
        return [*texts, answer["schema"]]

    def _request(self, path: str) -> tuple[int, bytes]:
        import http.client
        import urllib.error
        import urllib.request

        request = urllib.request.Request(self._url + path)
        if self._authorization:
            request.add_unredirected_header("Authorization", self._authorization)
        with contextlib.suppress(UsageError):  # Picks up rotated certificates, unless they are half written.
            self._context = self._tls.context() if self._tls.ca or self._tls.cert else self._context
        try:
            with urllib.request.urlopen(request, timeout=5, context=self._context) as response:
                return response.status, response.read(MAX_SCHEMA_BYTES)
        except urllib.error.HTTPError as error:
            with error:
                return error.code, error.read(MAX_SCHEMA_BYTES)
        except (OSError, http.client.HTTPException) as error:
            reason = getattr(error, "reason", None)  # urllib wraps some errors in its own.
            cause = reason if isinstance(reason, Exception) else error
            failure = f"{self._url} ({printable(str(cause))})"
            if not self._has_answered and (advice := self._tls.advice(cause)):
                raise UsageError(f"cannot connect to the schema registry at {failure}; {advice}") from None
            raise RegistryUnavailableError(failure) from cause

    def _get(self, path: str) -> dict[str, Any]:
        status, body = self._request(path)
        if status == 200 and len(body) == MAX_SCHEMA_BYTES:
            raise UnusableSchemaError(f"is over {MAX_SCHEMA_BYTES >> 20} MiB")
        try:
            answer = dict(json.loads(body))
        except (ValueError, TypeError):
            answer = {}
        # Only the registry's own codes count: a proxy's bare 404 must not get sound events rejected.
        unknown = status == 404 and answer.get("error_code") in (40401, 40402, 40403)
        if unknown or (status == 200 and "schema" in answer):
            self._has_answered = True
            if unknown:
                raise UnusableSchemaError("is not in the registry")
            return answer
        if self._has_answered or status >= 500 or status in (408, 429):
            raise RegistryUnavailableError(f"{self._url} answers with HTTP {status}")
        raise self._refusal(status)

    def _refusal(self, status: int) -> UsageError:
        advice = "--schema-registry-login-file" if status in (401, 403) else "that it is a registry's address"
        return UsageError(f"--schema-registry {quoted(self._url)} gives no schema (HTTP {status}); check {advice}")


def _require_fastavro() -> None:
    try:
        import fastavro  # noqa: F401
    except ImportError:
        raise UsageError('Avro needs an extra package: pip install "streamreg[avro]"') from None


def _parse(texts: list[str] | list[bytes]) -> Any:
    """A record whose one field, `datum`, has the last of the schemas. That may use the types that the others name."""
    import fastavro

    named: dict[str, Any] = {}
    try:
        *references, root = [for_reading(json.loads(text)) for text in texts]
        for reference in references:
            fastavro.parse_schema(reference, named)
        # A record adds no bytes, and fastavro remembers named types only for a record, not for a union.
        wrapper = {"type": "record", "name": "_StreamregDatum", "fields": [{"name": "datum", "type": root}]}
        schema = fastavro.parse_schema(wrapper, named)
        _takes_bytes(schema, named, {})
    except UnusableSchemaError:
        raise
    except Exception as error:  # fastavro raises many kinds.
        raise UnusableSchemaError(f"is not an Avro schema: {quoted(repr(error), 200)}") from None
    return schema


def _takes_bytes(schema: Any, named: dict[str, Any], records: dict[str, bool | None]) -> bool:
    """Whether each value takes up a byte. Refuses types by which a short value could exhaust the stack or memory."""
    if isinstance(schema, str):
        return _takes_bytes(named[schema], named, records) if schema in named else schema != "null"
    if isinstance(schema, list):
        for branch in schema:
            _takes_bytes(branch, named, records)
        return True
    kind = schema["type"]
    if kind in ("record", "error"):
        name = schema["name"]
        if name not in records:
            records[name] = None
            records[name] = sum(_takes_bytes(field["type"], named, records) for field in schema["fields"]) > 0
        if records[name] is None:
            raise UnusableSchemaError(f"has a record {quoted(name)} that contains itself, which is not supported")
        return bool(records[name])
    if kind == "array" and not _takes_bytes(schema["items"], named, records):
        raise UnusableSchemaError("has an array of items that are always empty, which is not supported")
    if kind == "map":
        _takes_bytes(schema["values"], named, records)
    return bool(kind != "null" and schema.get("size") != 0)
