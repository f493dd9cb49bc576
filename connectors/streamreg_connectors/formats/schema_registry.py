"""Avro and Protobuf schemas from a Confluent schema registry."""

import base64
import contextlib
import functools
import json
import ssl
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

from streamreg_base.errors import UsageError, printable, quoted
from streamreg_connectors.formats.avro import avro_reader
from streamreg_connectors.formats.schemas import (
    UNFRAMED,
    ReadValues,
    UnusableSchemaError,
    is_installed,
    rejecting,
    require,
)
from streamreg_connectors.tls import TlsFiles

if TYPE_CHECKING:
    from streamreg_connectors.formats.protobuf import ProtobufSchema

MAX_SCHEMA_BYTES = 4 << 20
MAX_REFERENCES = 200


class RegistryUnavailableError(Exception):
    """The registry did not say whether it has the schema, so the values wait and are not rejected."""


class SchemaRegistry:
    def __init__(self, url: str, login: str | None, tls: TlsFiles, subject: str | None, message: str | None) -> None:
        """Values without a frame are Protobuf of the `subject`'s latest schema. `message` is the one type to read."""
        if not is_installed("fastavro") and not is_installed("google.protobuf"):
            raise UsageError('--schema-registry needs pip install "streamreg[avro]" or "streamreg[protobuf]"')
        self._subject, self._message = subject, message
        self._url = url.rstrip("/")
        self._authorization = login and "Basic " + base64.b64encode(login.encode()).decode()
        self._tls = tls
        self._context = tls.context()
        self._has_answered = False
        self._cached = functools.lru_cache(1000)(self._fetch)
        self._bare = None if subject else rejecting(UNFRAMED)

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

    def reader(self, id: int | None) -> ReadValues:
        """A refusal is not remembered, since the id may be registered later."""
        if id is None:
            self._bare = self._bare or self._fetch_latest(self._subject or "")
            return self._bare
        if id < 0:  # Not every registry answers such an id with its code for an unknown one.
            raise UnusableSchemaError("is not in the registry")
        return self._cached(id)

    def _fetch(self, id: int) -> ReadValues:
        path = f"/schemas/ids/{id}"
        answer = self._get(path)
        kind = answer.get("schemaType", "AVRO")
        if kind == "PROTOBUF":
            return self._protobuf(path).read_framed
        if kind != "AVRO":
            raise UnusableSchemaError(f"is {quoted(str(kind))}, not Avro or Protobuf")
        return avro_reader([*self._references(answer, "", {}).values(), answer["schema"]])

    def _fetch_latest(self, subject: str) -> ReadValues:
        try:
            return self._protobuf(f"/subjects/{quote(subject, '')}/versions/latest").bare_reader()
        except UnusableSchemaError as error:
            raise UsageError(f"--protobuf-subject {quoted(subject)} {error}") from None

    def _protobuf(self, path: str) -> "ProtobufSchema":
        """The registry compiles the schemas, since the `protobuf` package cannot parse their text."""
        require("Protobuf", "google.protobuf", "google.type")
        from streamreg_connectors.formats.protobuf import ProtobufSchema

        answer = self._get(f"{path}?format=serialized")
        if answer.get("schemaType") != "PROTOBUF":
            raise UnusableSchemaError("is not Protobuf")
        texts = self._references(answer, "&format=serialized", {})
        try:
            files = [(name, base64.b64decode(text, validate=True)) for (name, _), text in texts.items()]
            files.append(("", base64.b64decode(answer["schema"], validate=True)))
        except ValueError:
            raise UsageError(
                f"--schema-registry {quoted(self._url)} gives Protobuf schemas only as text, not with "
                "format=serialized; use --protobuf-schema in its place"
            ) from None
        return ProtobufSchema.of_files(files, self._message)

    def _references(
        self, answer: dict[str, Any], query: str, texts: dict[tuple[str, str], str]
    ) -> dict[tuple[str, str], str]:
        """Add the schemas that one refers to, by name and path, each after those that it refers to in turn."""
        for reference in answer.get("references") or ():
            # A version that was soft-deleted still serves the schemas that refer to it.
            path = f"/subjects/{quote(reference['subject'], '')}/versions/{reference['version']}?deleted=true{query}"
            key = reference["name"] if query else "", path  # Only Protobuf imports by name.
            if key not in texts:
                if len(texts) == MAX_REFERENCES:
                    raise UnusableSchemaError(f"refers to more than {MAX_REFERENCES} others")
                texts[key] = ""
                referred = self._get(path)
                self._references(referred, query, texts)
                del texts[key]
                texts[key] = referred["schema"]
        return texts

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
