"""S3 through pyarrow, whose client is Amazon's own and so knows its profiles and roles."""

import errno
import re
from datetime import datetime
from pathlib import Path
from typing import Any

import pyarrow as pa
from pyarrow import fs

from streamreg_base.errors import UsageError, quoted
from streamreg_connectors.buckets.client import ObjectVersion, RefusedError, object_stamp
from streamreg_connectors.buckets.settings import TIMEOUT_SECONDS, BucketSettings
from streamreg_connectors.files.content import Stamp

_PASSING = re.compile(r"NETWORK_CONNECTION|SLOW_DOWN|THROTTLING|UNAVAILABLE|INTERNAL|TIMEOUT|HTTP status (5..|408|429)")
_UNTRUSTED = re.compile(r"curlCode: (60|77),")
_SAFE_PARTS = re.compile(
    r"(?<=AWS Error )\w+(?: \(HTTP status \d+\))?|curlCode: \d+, [\w ']+|the bucket is located in '[\w-]+'"
)


class S3Client:
    errors: tuple[type[Exception], ...] = OSError, pa.ArrowException
    advice = "the bucket's name, the credentials and their right to list it, --s3-region, --s3-endpoint and --s3-ca"

    def __init__(self, bucket: str, settings: BucketSettings) -> None:
        if settings.s3_ca and not Path(settings.s3_ca).is_file():
            raise UsageError(f"there is no --s3-ca {quoted(settings.s3_ca)}; check the path")
        scheme, _, host = (settings.endpoint() or "https://").partition("://")
        self._bucket = bucket
        self._files = fs.S3FileSystem(
            anonymous=settings.s3_anonymous,
            region=settings.s3_region,
            scheme=scheme,
            endpoint_override=host or None,
            tls_ca_file_path=settings.s3_ca,
            connect_timeout=TIMEOUT_SECONDS,
            request_timeout=TIMEOUT_SECONDS,
            retry_strategy=fs.AwsStandardS3RetryStrategy(max_attempts=1),
        )

    def stamp(self, key: str) -> Stamp | None:
        info = self._files.get_file_info(f"{self._bucket}/{key}")
        return _stamp(info) if info.is_file else None

    def listing(self, folder: str) -> dict[str, Stamp]:
        selector = fs.FileSelector(f"{self._bucket}/{folder}".rstrip("/"), allow_not_found=True, recursive=True)
        found = self._files.get_file_info(selector)
        if not found and self._lacks_bucket():
            raise RefusedError(errno.ENOENT, "there is no such bucket")
        return {info.path.partition("/")[2]: _stamp(info) for info in found if info.is_file}

    def open(self, key: str) -> ObjectVersion:
        file = self._files.open_input_file(f"{self._bucket}/{key}")
        tags = file.metadata()
        modified = tags.get("Last-Modified")
        seconds = int(datetime.fromisoformat(modified.decode()).timestamp()) if modified else 0
        return ObjectVersion(object_stamp(file.size(), seconds), (tags.get("ETag"), modified), file.read_at)

    def translated(self, error: Exception) -> OSError:
        text = str(error)
        if isinstance(error, FileNotFoundError) or "AWS Error NO_SUCH_KEY" in text:
            return FileNotFoundError(errno.ENOENT, "it is gone")
        if parts := _SAFE_PARTS.findall(text):
            passing = _PASSING.search(parts[0]) and not _UNTRUSTED.search(text)
            return (OSError if passing else RefusedError)(errno.EIO, ", ".join(parts))
        if isinstance(error, OSError):
            return OSError(errno.EIO, "no answer")
        return RefusedError(errno.EINVAL, "its name has an empty part, or is otherwise invalid")

    def _lacks_bucket(self) -> bool:
        try:
            return bool(self._files.get_file_info(self._bucket).type == fs.FileType.NotFound)
        except OSError:  # A policy that opens a folder need not open the bucket.
            return False


def _stamp(info: Any) -> Stamp:
    return object_stamp(info.size, (info.mtime_ns or 0) // 10**9)
