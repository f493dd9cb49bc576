"""The options for object storage, and its addresses."""

import os
import re
from dataclasses import dataclass
from typing import NamedTuple

from streamreg_base.errors import UsageError
from streamreg_base.options import Duration, option

TIMEOUT_SECONDS = 10
"""A store that is silent for this long has failed."""
CLOUDS = {"s3": "s3", "s3a": "s3", "gs": "gs", "gcs": "gs"} | dict.fromkeys(
    ["az", "abfs", "abfss", "wasb", "wasbs"], "az"
)
"""Each way in which an address may begin, and the one that the checkpoint and the log use for it."""
KEYS_ADVICE = {
    "s3": "keys go in $AWS_ACCESS_KEY_ID and $AWS_SECRET_ACCESS_KEY",
    "gs": "$GOOGLE_APPLICATION_CREDENTIALS names a service account's key file",
    "az": "a key goes in $AZURE_STORAGE_ACCOUNT_KEY, or a SAS token in $AZURE_STORAGE_SAS_TOKEN",
}
_AZURE_BUCKET = r"(?P<bucket>\$?[a-z0-9-]+)(?:@(?P<account>[a-z0-9]+)(?:\.(?:blob|dfs)\.core\.windows\.net)?)?"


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
        return checked_endpoint(url, "--s3-endpoint or $AWS_ENDPOINT_URL", "s3") if url else None


def checked_endpoint(url: str, origin: str, scheme: str) -> str:
    if not re.fullmatch(r"https?://([\w.-]+|\[[\da-fA-F:]+\])(:\d{1,5})?(/[\w./~%-]*)?", url, re.ASCII):
        # Not repeated: it may hold a key.
        raise UsageError(f"{origin} is just http[s]://HOST[:PORT][/PATH]; {KEYS_ADVICE[scheme]}")
    return url.rstrip("/")


class BucketUrl(NamedTuple):
    scheme: str
    bucket: str
    """In Azure, CONTAINER@ACCOUNT."""
    key: str
    """An object's, a folder's, or a glob."""

    def __str__(self) -> str:
        return f"{self.scheme}://{self.bucket}/{self.key}"

    @classmethod
    def of(cls, address: str) -> "BucketUrl":
        start, _, rest = address.partition("://")
        scheme, (place, _, key) = CLOUDS[start], rest.partition("/")
        match = re.fullmatch(_AZURE_BUCKET if scheme == "az" else r"[\w.-]+", place, re.ASCII)
        if not match or re.search(r"\?.*=", key):  # Not repeated: it may hold a key.
            form = f"{start}://{'CONTAINER@ACCOUNT' if scheme == 'az' else 'BUCKET'}/KEY"
            raise UsageError(f"the address must be just {form}, with no login, port or query; {KEYS_ADVICE[scheme]}")
        if scheme == "az":
            account = match["account"] or os.environ.get("AZURE_STORAGE_ACCOUNT_NAME", "")
            if not re.fullmatch(r"[a-z0-9]+", account):
                raise UsageError(
                    f"name the storage account, as in {start}://{place}@ACCOUNT/KEY, or in $AZURE_STORAGE_ACCOUNT_NAME"
                )
            place = f"{match['bucket']}@{account}"
        return cls(scheme, place, key)
