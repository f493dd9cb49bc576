"""The options for object storage, and its addresses."""

import os
import re
from dataclasses import dataclass
from typing import NamedTuple

from streamreg_base.errors import UsageError
from streamreg_base.options import Duration, option

_KEYS_ADVICE = "keys go in $AWS_ACCESS_KEY_ID and $AWS_SECRET_ACCESS_KEY"


@dataclass(frozen=True)
class BucketSettings:
    """Object storage"""

    s3_endpoint: str | None = option(
        None, "The address of a store other than Amazon's. Default: $AWS_ENDPOINT_URL.", metavar="URL"
    )
    s3_region: str | None = option(None, "The bucket's region. Default: as for AWS's own tools.", metavar="NAME")
    s3_ca: str | None = option(None, "PEM certificates to trust in place of the system's.", metavar="FILE")
    s3_anonymous: bool = option(False, "Read a public bucket, with no credentials.")
    list_every: Duration = option(Duration(5.0), "The pause between listings of a followed bucket.", metavar="TIME")

    def __post_init__(self) -> None:
        if self.s3_endpoint:
            self.endpoint()
        if self.list_every <= 0:
            raise UsageError("--list-every must be longer than 0s")

    def endpoint(self) -> str | None:
        url = self.s3_endpoint or os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL")
        if url and not re.fullmatch(r"https?://[^@?#\s/]+(/[^@?#\s]*)?", url):  # Not repeated: it may hold a key.
            raise UsageError(f"--s3-endpoint or $AWS_ENDPOINT_URL is just http[s]://HOST[:PORT]; {_KEYS_ADVICE}")
        return url.rstrip("/") if url else None


class BucketUrl(NamedTuple):
    bucket: str
    key: str
    """An object's, a folder's, or a glob."""

    def __str__(self) -> str:
        return f"s3://{self.bucket}/{self.key}"

    @classmethod
    def of(cls, address: str) -> "BucketUrl":
        match = re.fullmatch(r"s3a?://([\w.-]+)(?:/(.*))?", address, re.ASCII)
        if not match or re.search(r"\?.*=", address):  # Not repeated: it may hold a key.
            raise UsageError(f"an address in S3 is just s3://BUCKET/KEY, with no login, port or query; {_KEYS_ADVICE}")
        return cls(match[1], match[2] or "")
