"""Where an Avro value's schema comes from: a file, or a Confluent schema registry."""

import base64
import functools
import json
from pathlib import Path
from typing import Any
from urllib.parse import quote

from streamreg_base.errors import UsageError, printable, quoted

MAX_SCHEMA_BYTES = 4 << 20
MAX_REFERENCES = 200


class UnusableSchemaError(Exception):
    """Values that name this schema are rejected."""


class RegistryUnavailableError(Exception):
    """The registry gave no verdict, so the values must wait."""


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
    def __init__(self, url: str, login: str | None) -> None:
        _require_fastavro()
        self._url = url.rstrip("/")
        self._authorization = login and "Basic " + base64.b64encode(login.encode()).decode()
        self._has_answered = False
        self._cached = functools.lru_cache(1000)(self._fetch)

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
            texts += self._texts(f"/subjects/{quote(reference['subject'], '')}/versions/{reference['version']}", seen)
        return [*texts, answer["schema"]]

    def _get(self, path: str) -> dict[str, Any]:
        import http.client
        import urllib.error
        import urllib.request

        request = urllib.request.Request(self._url + path)
        if self._authorization:
            request.add_unredirected_header("Authorization", self._authorization)
        try:
            with urllib.request.urlopen(request, timeout=5) as response:
                status, body = response.status, response.read(MAX_SCHEMA_BYTES)
        except urllib.error.HTTPError as error:
            with error:
                status, body = error.code, error.read(MAX_SCHEMA_BYTES)
        except (OSError, http.client.HTTPException) as error:
            raise RegistryUnavailableError(f"{self._url}: {printable(str(error))}") from None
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
        advice = "--schema-registry-login-file" if status in (401, 403) else "that it is a registry's address"
        raise UsageError(f"--schema-registry {quoted(self._url)} gives no schema (HTTP {status}); check {advice}")


def _require_fastavro() -> None:
    try:
        import fastavro  # noqa: F401
    except ImportError:
        raise UsageError('Avro needs an extra package: pip install "streamreg[avro]"') from None


def _parse(texts: list[str] | list[bytes]) -> Any:
    """The last of the schemas, which may use the types that the others name."""
    import fastavro

    named: dict[str, Any] = {}
    try:
        *_, schema = [fastavro.parse_schema(json.loads(text), named) for text in texts]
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
